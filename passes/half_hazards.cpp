#include "passes/half_hazards.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "ir/work.h"

namespace onnxc {
namespace {

/// A factor of this size leaves activations of 16 no room, and a term of it no fractions.
constexpr double kHugeMagnitude = 0x1p12;
/// A factor below this makes activations of a quarter subnormal.
constexpr double kTinyMagnitude = 0x1p-12;

/// What numbers to expect. When two kinds meet in an operation, the later one wins.
enum class Kind {
  Constant,
  Delicate,  ///< Sums, squares, counts: their range or their last digits matter.
  Ordinary,  ///< Activations.
  Huge,
};

struct Range {
  Kind kind = Kind::Ordinary;
  double largest = 0;  ///< Of a Constant: its greatest finite magnitude.

  static Range of_constant(double largest) {
    return {Kind::Constant, std::isfinite(largest) ? largest : 0};
  }
  bool is_constant() const { return kind == Kind::Constant; }
  bool is_huge() const { return kind == Kind::Huge || largest >= kHugeMagnitude; }
  bool is_tiny() const { return largest > 0 && largest < kTinyMagnitude; }
};

Range meet(const Range& a, const Range& b) {
  if (a.is_constant() && b.is_constant()) return Range::of_constant(std::max(a.largest, b.largest));
  return {a.is_huge() || b.is_huge() ? Kind::Huge : std::max(a.kind, b.kind)};
}

Range delicate_or_huge(const Range& range) {
  return {range.is_huge() ? Kind::Huge : Kind::Delicate};
}

Range range_of_product(const Range& a, const Range& b) {
  const Range both = meet(a, b);
  return !both.is_constant() && (a.is_tiny() || b.is_tiny()) ? delicate_or_huge(both) : both;
}

/// Whether `sum` is the `1 + exp(x)` of a sigmoid.
bool adds_exponential(const Expr& sum) {
  return sum.is(Op::Add) && (sum.operand(0).is(Op::Exp) || sum.operand(1).is(Op::Exp));
}

Range range_of_quotient(const Expr& quotient, const Range& dividend, const Range& divisor) {
  if (divisor.is_constant())
    return range_of_product(dividend, Range::of_constant(1 / divisor.largest));
  // Such as a softmax's, whose two sides grow together.
  const bool is_ratio = dividend.kind == divisor.kind || adds_exponential(quotient.operand(1));
  if (is_ratio && !dividend.is_huge()) return {Kind::Ordinary};
  return is_ratio && divisor.is_huge() ? Range{} : meet(dividend, {Kind::Delicate});
}

/// `x` are the ranges of the operands.
Range range_of_operation(const Expr& expr, const std::vector<Range>& x) {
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
    case Op::Max:  // A limit such as FLT_MAX makes nothing larger.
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
  Range all = x[0];
  for (const Range& operand : x) all = meet(all, operand);
  return all;
}

Range range_of_body(const Node& node, const PerValue<Range>& ranges) {
  std::unordered_map<Expr, Range> known;
  for (const Expr& expr : post_order(*node.body())) {
    Range range;
    if (const auto* read = expr.as<Element>()) {
      range = ranges[node.inputs[read->input]];
    } else if (is_float(expr.element()) && expr.constant()) {
      range = Range::of_constant(std::abs(expr.constant()->floating()));
    } else if (is_float(expr.element()) && expr.as<Operation>() != nullptr) {
      std::vector<Range> operands;
      for (const Expr& operand : expr.operands()) operands.push_back(known.at(operand));
      range = range_of_operation(expr, operands);
    }
    known.emplace(expr, range);
  }
  return known.at(*node.body());
}

Range range_of_result(const Node& node, const PerValue<Range>& ranges) {
  if (node.is<Map>()) return range_of_body(node, ranges);
  if (node.is<Reduce>()) return delicate_or_huge(range_of_body(node, ranges));
  const Range& first = ranges[node.inputs.front()];
  if (is_product(node))
    return range_of_product(meet(first, {Kind::Ordinary}), ranges[node.inputs.back()]);
  Range all = first;
  for (ValueId input : node.inputs) all = meet(all, ranges[input]);
  return node.is<Scan>() ? delicate_or_huge(all) : all;
}

PerValue<Range> find_ranges(const Graph& graph) {
  PerValue<Range> ranges(graph.values.size());
  for (ValueId id : graph.value_ids())
    if (graph.values[id].constant && graph.type(id).element == ElementType::Float32)
      ranges[id] = Range::of_constant(HalfFit(*graph.values[id].constant).largest);
  for (const Node& node : graph.nodes) ranges[node.output()] = range_of_result(node, ranges);
  return ranges;
}

/// How much of a value's precision its readers need. A later one includes the earlier.
enum class Need {
  None,
  /// It is an exponent, as scores are, so an overflow would end as NaN.
  Range,
  /// It must not be rounded itself, or values that differ would become equal.
  OwnDigits,
  /// It must be right to its last digits, so the factors that it is made of must not be rounded.
  Accuracy,
  /// The same for an angle. Its absolute error counts, which no averaging or activation makes
  /// harmless.
  Phase,
};

/// What `expr` needs of operand number `position`, so as not to change out of all proportion.
Need need_of_operand(const Expr& expr, int position) {
  // With one operand on both sides it is a test for NaN.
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

/// Whether `expr` has the same need of its operands as its readers have of it. The functions within
/// activations pass on only an angle's, or every sigmoid would keep its input in Float32.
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

/// What a node needs of its inputs when its result has the need `need`. A sum of few terms is
/// geometry, such as a homography, and is followed further. A long one is a layer of a network,
/// where the need must end before it has taken in all the layers.
Need need_of_inputs(const Graph& graph, const Node& node, Need need) {
  constexpr double kMostTermsOfGeometry = 16;
  if (node.is<Sort>()) return Need::OwnDigits;
  if (node.is<Map>() || node.is_view()) return need;
  if (need < Need::Accuracy || node.is<Recurrence>()) return Need::None;
  const double terms =
      iteration_count(graph, node) / static_cast<double>(graph.type(node.output()).size());
  if (terms <= kMostTermsOfGeometry) return need;
  if (is_product(node)) return Need::OwnDigits;
  // A norm divides by a long sum, and must not keep the whole network in Float32.
  return need == Need::Phase ? need : Need::None;
}

/// True for what is made from an input of the model with no product between. Nothing is known of
/// its range, and it may be a mask of -1e9.
PerValue<bool> find_what_holds_an_input(const Graph& graph) {
  PerValue<bool> holds_input(graph.values.size());
  for (const Port& input : graph.inputs)
    holds_input[input.value] = is_float(graph.type(input.value).element);
  for (const Node& node : graph.nodes)
    holds_input[node.output()] =
        !is_product(node) &&
        std::ranges::any_of(node.inputs, [&](ValueId input) { return holds_input[input]; });
  return holds_input;
}

PerValue<Need> find_needs(const Graph& graph) {
  PerValue<Need> needs(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Need need = need_of_inputs(graph, *node, needs[node->output()]);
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

bool HalfFit::underflows() const { return Range::of_constant(largest).is_tiny(); }

PerValue<bool> find_half_hazards(const Graph& graph) {
  const PerValue<Range> ranges = find_ranges(graph);
  const PerValue<Need> needs = find_needs(graph);
  PerValue<bool> hazards(graph.values.size());
  const PerValue<bool> holds_input = find_what_holds_an_input(graph);
  for (ValueId id : graph.value_ids())
    hazards[id] = needs[id] > Need::Range || (needs[id] == Need::Range && holds_input[id]);
  for (const Node& node : graph.nodes) {
    const Range& range = ranges[node.output()];
    if (range.kind == Kind::Delicate || range.is_huge() || range.is_tiny())
      hazards[node.output()] = true;
    // Products of two halves may be summed in Float16, where these would overflow.
    if (is_product(node) && range.is_huge())
      for (ValueId factor : node.inputs) hazards[factor] |= !graph.values[factor].constant;
  }
  return hazards;
}

}  // namespace onnxc
