#include "passes/error_margins.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "ir/scalar_evaluator.h"

namespace onnxc {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();
constexpr double kAtJump = -1;

using PerExpr = std::unordered_map<Expr, double>;

std::optional<double> float_constant(const Expr& expr) {
  if (!is_float(expr.element()) || !expr.constant()) return std::nullopt;
  return expr.constant()->floating();
}

bool is_square(const Expr& expr) {
  return (expr.is(Op::Mul) && expr.operand(0) == expr.operand(1)) ||
         (expr.is(Op::Pow) && float_constant(expr.operand(1)) == 2);
}

bool mixes_values(const Node& node) {
  return node.is<Conv>() || node.is<MatMul>() || node.is<Recurrence>();
}

// The functions below go forwards, and find a lower bound of each value that holds whatever the
// error in a product is.

double least_of_operation(const Expr& expr, const PerExpr& least) {
  const auto x = [&](int position) { return least.at(expr.operand(position)); };
  if (is_square(expr)) return 0;
  switch (expr.as<Operation>()->op) {
    case Op::Add: return x(0) + x(1);
    case Op::Max: return std::max(x(0), x(1));
    case Op::Min: return std::min(x(0), x(1));
    case Op::Select: return std::min(x(1), x(2));
    case Op::Cast: return x(0);
    case Op::Abs: return std::max(x(0), 0.0);
    case Op::Sqrt: return std::sqrt(std::max(x(0), 0.0));
    case Op::Exp: return 0;
    case Op::Mul: return x(0) >= 0 && x(1) >= 0 ? x(0) * x(1) : -kUnlimited;
    case Op::Div: return x(0) >= 0 && x(1) >= 0 ? 0 : -kUnlimited;
    default: return -kUnlimited;
  }
}

PerExpr least_within(const Node& node, const PerValue<double>& of_values) {
  PerExpr least;
  for (const Expr& expr : post_order(*node.body())) {
    double bound = float_constant(expr).value_or(-kUnlimited);
    if (const auto* read = expr.as<Element>()) bound = of_values[node.inputs[read->input]];
    if (is_float(expr.element()) && expr.as<Operation>() != nullptr)
      bound = least_of_operation(expr, least);
    least.emplace(expr, std::isnan(bound) ? -kUnlimited : bound);
  }
  return least;
}

double least_element(const Tensor& tensor) {
  double least = kUnlimited;
  for (int64_t i = 0, size = tensor.size(); i < size; ++i)
    least = std::min(least, tensor.float_at(i));
  return least;
}

PerValue<double> find_lower_bounds(const Graph& graph) {
  constexpr int64_t kLargestScannedConstant = 4096;
  PerValue<double> least(graph.values.size(), -kUnlimited);
  for (ValueId id : graph.value_ids())
    if (graph.values[id].constant && graph.values[id].constant->size() <= kLargestScannedConstant)
      least[id] = least_element(*graph.values[id].constant);
  for (const Node& node : graph.nodes) {
    if (mixes_values(node) || node.is_control()) continue;
    double bound = kUnlimited;
    for (ValueId input : node.inputs) bound = std::min(bound, least[input]);
    if (node.body() != nullptr) bound = least_within(node, least).at(*node.body());
    // For a node that combines many elements, only the sign of the result is known.
    const bool combines = !node.is<Map>() && !node.is_view();
    if (combines) bound = bound >= 0 ? 0 : -kUnlimited;
    for (ValueId output : node.outputs) least[output] = bound;
  }
  return least;
}

// The functions below go backwards, and find the margins.

/// Evaluates `formula` with `value` for `variable`, and an arbitrary number for all else it reads.
double probe(const Expr& formula, const Expr& variable, const Expr& value) {
  const Expr closed =
      rewrite(formula, [&](const Expr& expr, const std::vector<Expr>&) -> std::optional<Expr> {
        if (expr == variable) return value;
        if (expr.as<Element>() == nullptr && expr.as<Symbol>() == nullptr) return std::nullopt;
        return is_float(expr.element()) ? literal(expr.element(), 0.7) : literal(expr.element(), 1);
      });
  return ScalarEvaluator(closed, {})({}).floating();
}

/// Returns whether a Select's two sides meet where its condition changes, as in LeakyRelu and Elu.
bool is_continuous(const Expr& choice) {
  const Expr& condition = choice.operand(0);
  if (!is_float(choice.element()) || !(condition.is(Op::Less) || condition.is(Op::LessEqual)))
    return false;
  const int limit = float_constant(condition.operand(0)) ? 0 : 1;
  if (!float_constant(condition.operand(limit))) return false;
  const auto at_limit = [&](int side) {
    return probe(choice.operand(side), condition.operand(1 - limit), condition.operand(limit));
  };
  return at_limit(1) == at_limit(2);
}

bool jumps(const Expr& expr) {
  if (expr.is(Op::Less) || expr.is(Op::LessEqual) || expr.is(Op::Equal)) {
    // No rounding error changes the outcome of a test for NaN or infinity.
    return expr.operand(0) != expr.operand(1) &&
           std::ranges::all_of(expr.operands(), [](const Expr& side) {
             return std::isfinite(float_constant(side).value_or(0));
           });
  }
  if (expr.is(Op::Cast)) return !is_float(expr.element());
  return expr.is(Op::Floor) || expr.is(Op::Round) || expr.is(Op::Rem) || expr.is(Op::Bitcast);
}

/// Returns whether `expr` or its slope is infinite where operand number `position` is zero.
bool has_pole(const Expr& expr, int position) {
  if (expr.is(Op::Pow) && position == 0) {
    const double exponent = float_constant(expr.operand(1)).value_or(-1);
    return exponent < 0 || exponent != std::floor(exponent);
  }
  return (expr.is(Op::Div) && position == 1) || expr.is(Op::Sqrt) || expr.is(Op::Log);
}

/// Returns the margin of operand number `position`, given that `expr` has the margin `margin`.
double margin_of_operand(const Expr& expr, int position, double margin, const PerExpr& least) {
  if (margin < 0 || jumps(expr)) return kAtJump;
  // An exponential turns an absolute error into a relative one, which no pole magnifies.
  if (expr.is(Op::Exp)) return kUnlimited;
  if (is_square(expr)) return std::sqrt(margin);
  if (expr.is(Op::Sqrt)) margin *= margin;
  return has_pole(expr, position) ? std::clamp(least.at(expr.operand(position)), 0.0, margin)
                                  : margin;
}

void narrow_margins_of_reads(const Node& node, const PerValue<double>& lower_bounds,
                             PerValue<double>& margins) {
  const PerExpr least = least_within(node, lower_bounds);
  // This map holds only the subexpressions that matter, so not the condition of a continuous
  // Select.
  PerExpr within{{*node.body(), margins[node.output()]}};
  const std::vector<Expr> order = post_order(*node.body());
  for (auto expr = order.rbegin(); expr != order.rend(); ++expr) {
    if (!within.contains(*expr)) continue;
    const double margin = within.at(*expr);
    if (const auto* read = expr->as<Element>()) {
      double& of_input = margins[node.inputs[read->input]];
      of_input = std::min(of_input, margin);
    }
    const int first = expr->is(Op::Select) && is_continuous(*expr) ? 1 : 0;
    for (int position = first; position < std::ssize(expr->operands()); ++position) {
      const Expr& operand = expr->operand(position);
      double& known = within.try_emplace(operand, kUnlimited).first->second;
      if (is_float(operand.element()))
        known = std::min(known, margin_of_operand(*expr, position, margin, least));
    }
  }
}

}  // namespace

PerValue<double> find_error_margins(const Graph& graph, ResultsGo results) {
  const PerValue<double> lower_bounds = find_lower_bounds(graph);
  PerValue<double> margins(graph.values.size(), kUnlimited);
  if (results == ResultsGo::ToOuterGraph)
    for (const Port& output : graph.outputs) margins[output.value] = kAtJump;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->body() != nullptr) {
      narrow_margins_of_reads(*node, lower_bounds, margins);
    } else if (!mixes_values(*node)) {
      const double margin = node->is<Sort>() || node->is<Suppress>() || node->is_control()
                                ? kAtJump
                                : margins[node->output()];
      for (ValueId input : node->inputs) margins[input] = std::min(margins[input], margin);
    }
  }
  return margins;
}

}  // namespace onnxc
