#include "passes/half_hazards.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "ir/scalar_evaluator.h"
#include "ir/work.h"

namespace onnxc {
namespace {

/// In Float16, a factor this large overflows an activation of 16, and an addend drops its fraction.
constexpr double kHugeMagnitude = 0x1p12;
/// In Float16, a factor below this makes an activation of 0.25 subnormal.
constexpr double kTinyMagnitude = 0x1p-12;

/// A Kind classifies the numbers in a tensor. When two kinds meet in an operation, the one that is
/// listed later wins.
enum class Kind {
  Constant,
  Delicate,  ///< The range or the last digits matter, as in sums, squares and counts.
  Ordinary,  ///< The numbers are ordinary activations.
  Huge,
};

/// A Spread says how widely the numbers in a tensor may range.
struct Spread {
  Kind kind = Kind::Ordinary;
  double largest = 0;  ///< For a Constant, this is its greatest finite magnitude.

  static Spread of_constant(double largest) {
    return {Kind::Constant, std::isfinite(largest) ? largest : 0};
  }
  bool is_constant() const { return kind == Kind::Constant; }
  bool is_huge() const { return kind == Kind::Huge || largest >= kHugeMagnitude; }
  bool is_tiny() const { return largest > 0 && largest < kTinyMagnitude; }
};

Spread meet(const Spread& a, const Spread& b) {
  if (a.is_constant() && b.is_constant())
    return Spread::of_constant(std::max(a.largest, b.largest));
  return {a.is_huge() || b.is_huge() ? Kind::Huge : std::max(a.kind, b.kind)};
}

Spread delicate_or_huge(const Spread& range) {
  return {range.is_huge() ? Kind::Huge : Kind::Delicate};
}

Spread range_of_product(const Spread& a, const Spread& b) {
  const Spread both = meet(a, b);
  return !both.is_constant() && (a.is_tiny() || b.is_tiny()) ? delicate_or_huge(both) : both;
}

/// Returns whether `sum` is the `1 + exp(x)` of a sigmoid.
bool adds_exponential(const Expr& sum) {
  return sum.is(Op::Add) && (sum.operand(0).is(Op::Exp) || sum.operand(1).is(Op::Exp));
}

Spread range_of_quotient(const Expr& quotient, const Spread& dividend, const Spread& divisor) {
  if (divisor.is_constant())
    return range_of_product(dividend, Spread::of_constant(1 / divisor.largest));
  // The two sides of a ratio, such as a softmax's, grow together.
  const bool is_ratio = dividend.kind == divisor.kind || adds_exponential(quotient.operand(1));
  if (is_ratio && !dividend.is_huge()) return {Kind::Ordinary};
  return is_ratio && divisor.is_huge() ? Spread{} : meet(dividend, {Kind::Delicate});
}

/// Returns the range of an operation whose operands have the ranges `x`.
Spread range_of_operation(const Expr& expr, const std::vector<Spread>& x) {
  switch (expr.as<Operation>()->op) {
    case Op::Exp: return {Kind::Delicate};
    case Op::Log:
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos:
    case Op::Atan: return {Kind::Ordinary};
    case Op::Pow: return delicate_or_huge(x[0]);
    case Op::Select: return meet(x[1], x[2]);
    case Op::Min:
    case Op::Max:  // Clamping to a limit such as FLT_MAX makes nothing larger.
      if (x[0].is_constant() != x[1].is_constant()) return x[0].is_constant() ? x[1] : x[0];
      break;
    case Op::Mul:
      return expr.operand(0) == expr.operand(1) ? delicate_or_huge(x[0])
                                                : range_of_product(x[0], x[1]);
    case Op::Div: return range_of_quotient(expr, x[0], x[1]);
    case Op::Bitcast: return {Kind::Delicate};
    case Op::Cast:
      if (is_float(expr.operand(0).element())) return x[0];
      if (expr.operand(0).element() == ElementType::Index) return {Kind::Delicate};
      return {byte_size(expr.operand(0).element()) == 1 ? Kind::Ordinary : Kind::Delicate};
    default: break;
  }
  Spread all = x[0];
  for (const Spread& operand : x) all = meet(all, operand);
  return all;
}

Spread range_of_body(const Node& node, const PerValue<Spread>& ranges) {
  std::unordered_map<Expr, Spread> known;
  for (const Expr& expr : post_order(*node.body())) {
    Spread range;
    if (const auto* read = expr.as<Element>()) {
      range = ranges[node.inputs[read->input]];
    } else if (is_float(expr.element()) && expr.constant()) {
      range = Spread::of_constant(std::abs(expr.constant()->floating()));
    } else if (is_float(expr.element()) && expr.as<Operation>() != nullptr) {
      std::vector<Spread> operands;
      for (const Expr& operand : expr.operands()) operands.push_back(known.at(operand));
      range = range_of_operation(expr, operands);
    }
    known.emplace(expr, range);
  }
  return known.at(*node.body());
}

Spread range_of_result(const Node& node, const PerValue<Spread>& ranges) {
  if (node.is_control()) return {};
  if (node.is<Map>()) return range_of_body(node, ranges);
  if (node.is<Reduce>()) return delicate_or_huge(range_of_body(node, ranges));
  const Spread& first = ranges[node.inputs.front()];
  if (is_product(node))
    return range_of_product(meet(first, {Kind::Ordinary}), ranges[node.inputs.back()]);
  Spread all = first;
  for (ValueId input : node.inputs) all = meet(all, ranges[input]);
  return node.is<Scan>() ? delicate_or_huge(all) : all;
}

/// To decode all of a language model's weights would take long, so this takes an even sample.
Spread range_of_decoder(const Graph& graph, const Node& decoder) {
  constexpr int64_t kMostSamples = 1 << 14;
  std::vector<Tensor> constants;
  constants.reserve(decoder.inputs.size());
  for (ValueId input : decoder.inputs) constants.push_back(graph.values[input].constant.value());
  ScalarEvaluator weight_at(*decoder.body(), constants);
  const FixedShape shape = fixed(graph.shape(decoder.output()));
  const int64_t count = element_count(shape);
  int64_t step = ceil_div(count, kMostSamples);
  while (std::gcd(step, count) > 1) ++step;  // This makes the sample meet every column.

  double largest = 0;
  FixedShape point(shape.size());
  for (int64_t offset = 0; offset < count; offset += step) {
    int64_t rest = offset;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      point[axis] = rest % shape[axis];
    if (const double weight = weight_at(point).floating(); std::isfinite(weight))
      largest = std::max(largest, std::abs(weight));
  }
  return Spread::of_constant(largest);
}

PerValue<Spread> find_ranges(const Graph& graph) {
  PerValue<Spread> ranges(graph.values.size());
  for (ValueId id : graph.value_ids())
    if (graph.values[id].constant && graph.type(id).element == ElementType::Float32)
      ranges[id] = Spread::of_constant(HalfFit(*graph.values[id].constant).largest);
  for (const Node& node : graph.nodes)
    for (ValueId output : node.outputs)
      ranges[output] =
          is_decoder(graph, node) ? range_of_decoder(graph, node) : range_of_result(node, ranges);
  return ranges;
}

/// A Need says how much of a value's precision its readers need. Each includes the earlier ones.
enum class Need {
  None,
  /// The value is an exponent, as attention scores are, so an overflow would end as NaN.
  Range,
  /// The value itself must not be rounded, or values that differ would become equal.
  OwnDigits,
  /// The value must be right to its last digits, so its factors must not be rounded either.
  Accuracy,
  /// The value is an angle. Its absolute error counts, and no averaging or activation hides that.
  Phase,
};

/// Returns the precision that operand number `position` needs, so that `expr` does not change out
/// of all proportion.
Need need_of_operand(const Expr& expr, int position) {
  // An Equal with the same operand on both sides is only a test for NaN.
  if (expr.is(Op::Equal)) return expr.operand(0) != expr.operand(1) ? Need::OwnDigits : Need::None;
  if (expr.is(Op::Sin) || expr.is(Op::Cos)) return Need::Phase;
  if (expr.is(Op::Exp)) return Need::Range;
  const auto may_be_negative = [](const Expr& x) {
    return !x.constant() || x.constant()->floating() < 0;
  };
  const bool magnifies =
      (expr.is(Op::Div) && position == 1) || (expr.is(Op::Cast) && !is_float(expr.element())) ||
      (expr.is(Op::Pow) && position == 0 && may_be_negative(expr.operand(1))) ||
      std::ranges::any_of(std::array{Op::Floor, Op::Round, Op::Rem, Op::Log, Op::Bitcast},
                          [&](Op op) { return expr.is(op); });
  return magnifies ? Need::Accuracy : Need::None;
}

/// Returns whether `expr` passes its readers' need on to its operands. The functions inside
/// activations pass on only an angle's need, or every sigmoid would keep its input in Float32.
bool passes_on(const Expr& expr, Need need) {
  return need == Need::Phase || (!expr.is(Op::Exp) && !expr.is(Op::Tanh) && !expr.is(Op::Erf));
}

void mark_needs_of_reads(const Node& node, Need of_body, PerValue<Need>& needs) {
  std::unordered_map<Expr, Need> within{{*node.body(), of_body}};
  const std::vector<Expr> order = post_order(*node.body());
  for (auto expr = order.rbegin(); expr != order.rend(); ++expr) {
    const Need need = is_float(expr->element()) ? within[*expr] : Need::None;
    if (const auto* read = expr->as<Element>())
      needs[node.inputs[read->input]] = std::max(needs[node.inputs[read->input]], need);
    for (int position = 0; const Expr& operand : expr->operands())
      within[operand] = std::max({within[operand], need_of_operand(*expr, position++),
                                  passes_on(*expr, need) ? need : Need::None});
  }
}

/// Returns what a node needs of its inputs when its result has the need `need`. A sum with a short
/// K is geometry, such as a homography, and passes the need on. A long one is a layer of a network,
/// where the need must stop or it would spread to all layers.
Need need_of_inputs(const Graph& graph, const Node& node, Need need) {
  constexpr double kLargestKOfGeometry = 16;
  if (node.is<Sort>() || node.is<Suppress>()) return std::max(need, Need::OwnDigits);
  if (node.is<Map>() || node.is_view() || node.is_control()) return need;
  if (need < Need::Accuracy || node.is<Recurrence>()) return Need::None;
  const double k_extent = iteration_count(graph, node) /
                          static_cast<double>(graph.type(node.output()).size().typical());
  if (k_extent <= kLargestKOfGeometry) return need;
  if (is_product(node)) return Need::OwnDigits;
  // A norm divides by a long sum, and must not keep the whole network in Float32.
  return need == Need::Phase ? need : Need::None;
}

/// Marks the values that derive from an input of the model with no product in between. Their range
/// is unknown, and they may hold a mask of -1e9.
PerValue<bool> find_what_holds_an_input(const Graph& graph) {
  PerValue<bool> holds_input(graph.values.size());
  for (const Port& input : graph.inputs)
    holds_input[input.value] = is_float(graph.type(input.value).element);
  for (const Node& node : graph.nodes)
    for (ValueId output : node.outputs)
      holds_input[output] =
          !is_product(node) &&
          std::ranges::any_of(node.inputs, [&](ValueId input) { return holds_input[input]; });
  return holds_input;
}

PerValue<Need> find_needs(const Graph& graph) {
  PerValue<Need> needs(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    Need of_outputs = Need::None;
    for (ValueId output : node->outputs) of_outputs = std::max(of_outputs, needs[output]);
    const Need need = need_of_inputs(graph, *node, of_outputs);
    if (node->body() != nullptr) {
      mark_needs_of_reads(*node, need, needs);
    } else {
      for (ValueId input : node->inputs) needs[input] = std::max(needs[input], need);
    }
  }
  return needs;
}

}  // namespace

HalfFit::HalfFit(const Tensor& constant) {
  float most = 0;
  for (const float element : constant.elements<float>())
    if (std::isfinite(element)) most = std::max(most, std::abs(element));
  largest = most;
}

bool HalfFit::underflows() const { return Spread::of_constant(largest).is_tiny(); }

PerValue<bool> find_half_hazards(const Graph& graph) {
  const PerValue<Spread> ranges = find_ranges(graph);
  const PerValue<Need> needs = find_needs(graph);
  PerValue<bool> hazards(graph.values.size());
  const PerValue<bool> holds_input = find_what_holds_an_input(graph);
  for (ValueId id : graph.value_ids())
    hazards[id] = needs[id] > Need::Range || (needs[id] == Need::Range && holds_input[id]);
  for (const Node& node : graph.nodes) {
    const Spread& range = ranges[node.outputs.front()];
    if (range.kind == Kind::Delicate || range.is_huge() || range.is_tiny())
      for (ValueId output : node.outputs) hazards[output] = true;
    // Products of two halves may be accumulated in Float16, where huge factors would overflow.
    if (is_product(node) && range.is_huge())
      for (ValueId factor : node.inputs) hazards[factor] |= !graph.values[factor].constant;
  }
  return hazards;
}

}  // namespace onnxc
