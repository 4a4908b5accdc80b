#include "passes/quantized/merge_affine_maps.h"

#include <algorithm>

#include "passes/quantized/rewriter.h"

namespace onnxc {
namespace {

Expr float_of(double value) { return literal(ElementType::Float32, value); }

/// An AffineSum is `offset + base * factor + ...`, in the coordinates of a Map's output. The offset
/// and the factors are known.
struct AffineSum {
  struct Addend {
    Expr base;
    Expr factor;
  };
  std::vector<Addend> addends;
  Expr offset = float_of(0);
  /// The sum has taken in the Maps with these origins, the latest first.
  std::vector<Origin> passed;
};

AffineSum scaled_sum(AffineSum sum, Op op, const Expr& by) {
  for (AffineSum::Addend& addend : sum.addends) addend.factor = operate(op, {addend.factor, by});
  sum.offset = operate(op, {sum.offset, by});
  return sum;
}

AffineSum added_sums(AffineSum sum, const AffineSum& other) {
  sum.addends.insert(sum.addends.end(), other.addends.begin(), other.addends.end());
  sum.offset = sum.offset + other.offset;
  sum.passed.insert(sum.passed.end(), other.passed.begin(), other.passed.end());
  return sum;
}

class AffineMerger {
 public:
  explicit AffineMerger(Graph& graph) : graph_(graph), r_(graph) {}

  void run() {
    r_.run([&](const Node& node) -> std::optional<ValueId> {
      const auto is_activation = [&](ValueId input) { return activations_.contains(input); };
      if (!node.is<Conv>() && !node.is<MatMul>() &&
          std::ranges::none_of(node.inputs, is_activation))
        return std::nullopt;
      const std::optional<ValueId> result = node.is<Map>() ? merge(node) : std::nullopt;
      activations_.insert(node.outputs.begin(), node.outputs.end());
      if (result) activations_.insert(*result);
      return result;
    });
  }

 private:
  /// Longer sums of tensors are left in several Maps, so that the work here stays linear.
  static constexpr size_t kMostAddends = 4;

  std::optional<ValueId> merge(const Node& node) {
    shape_ = graph_.shape(node.output());
    const Expr formula = r_.formula(node);
    if (formula.is(Op::Cast) && is_quantized(formula.element()))
      return merge_zero_point(node, formula);
    if (formula.element() != ElementType::Float32 || node.is_move()) return std::nullopt;

    AffineSum sum = sum_of(formula);
    if (sum.addends.size() > kMostAddends || !is_moderate(sum)) return std::nullopt;
    const bool is_one_operation = sum.passed.empty() && !has_division(formula);
    std::optional<ValueId> result;
    if (!is_one_operation) {
      r_.b.set_origin(merged_origin(sum.passed, node.origin));
      result = r_.materialize(shape_, formula_of(sum));
    }
    sum.passed.insert(sum.passed.begin(), node.origin);
    // A Map that is not affine stays one, and is the base of later sums.
    if (sum.addends.size() != 1 || sum.addends.front().base != formula)
      sums_.emplace(result.value_or(node.output()), std::move(sum));
    return result;
  }

  std::optional<ValueId> merge_zero_point(const Node& node, const Expr& quantized) {
    const Expr& shifted = quantized.operand(0);
    if (!shifted.is(Op::Add) || !shifted.operand(0).is(Op::Round) ||
        shifted.element() != ElementType::Float32 ||
        !r_.is_always(shifted.operand(1), [](double zero) { return zero == std::round(zero); }))
      return std::nullopt;
    const AffineSum sum = sum_of(shifted.operand(0).operand(0) + shifted.operand(1));
    if (!is_moderate(sum)) return std::nullopt;
    Origin origin = merged_origin(sum.passed, node.origin);
    // The Map may be all that its layer does.
    if (origin.label.empty()) origin.label = node.origin.label;
    r_.b.set_origin(origin);
    return r_.materialize(shape_, cast(round(formula_of(sum)), quantized.element()));
  }

  static bool has_division(const Expr& formula) {
    return formula.is(Op::Div) && formula.operand(1).constant().has_value();
  }

  /// Coefficients are scalars or have one axis, as those of channels do.
  bool is_coefficient(const Expr& expr) const {
    return r_.is_known(expr) && axes_of(expr).size() <= 1;
  }

  AffineSum sum_of(const Expr& expr) const {
    if (is_coefficient(expr)) return {.offset = expr};
    if (expr.as<Element>() != nullptr) {
      const ValueId source = source_of(expr);
      const auto known = sums_.find(source);
      if (known != sums_.end() && !r_.is_shared(source) && graph_.shape(source) == shape_ &&
          expr == r_.read(source))
        return known->second;
    }
    const std::vector<Expr>& x = expr.operands();
    if (expr.is(Op::Add)) return added_sums(sum_of(x[0]), sum_of(x[1]));
    if (expr.is(Op::Sub))
      return added_sums(sum_of(x[0]), scaled_sum(sum_of(x[1]), Op::Mul, float_of(-1)));
    if (expr.is(Op::MulAdd) && is_coefficient(x[1]))
      return added_sums(sum_of(x[0] * x[1]), sum_of(x[2]));
    if (expr.is(Op::Div) && is_coefficient(x[1])) return scaled_sum(sum_of(x[0]), Op::Div, x[1]);
    for (int side = 0; side < 2 && expr.is(Op::Mul); ++side)
      if (is_coefficient(x[side])) return scaled_sum(sum_of(x[1 - side]), Op::Mul, x[side]);
    return {.addends = {{expr, float_of(1)}}};
  }

  /// Returns whether all coefficients are still such, and far from overflowing. The offset must be
  /// smaller yet, since a term may cancel it after other terms have lost their digits to it. An
  /// attention's mask does that, in `scores + (1 - mask) * -1e7`.
  bool is_moderate(const AffineSum& sum) const {
    const auto is_below = [&](const Expr& coefficient, double limit) {
      return is_coefficient(coefficient) &&
             r_.is_always(coefficient, [&](double value) { return std::abs(value) < limit; });
    };
    return is_below(sum.offset, 0x1p16) &&
           std::ranges::all_of(sum.addends, [&](const AffineSum::Addend& addend) {
             return is_below(addend.factor, 0x1p24);
           });
  }

  Expr formula_of(const AffineSum& sum) {
    std::optional<Expr> total;
    if (!r_.is_zero(sum.offset) || sum.addends.empty()) total = r_.precomputed(sum.offset);
    for (const auto& [base, factor] : sum.addends) {
      if (r_.is_always(factor, [](double value) { return value == 1; })) {
        total = total ? base + *total : base;
      } else {
        const Expr known = r_.precomputed(factor);
        total = total ? mul_add(base, known, *total) : base * known;
      }
    }
    return total.value();
  }

  Graph& graph_;
  Rewriter r_;
  /// These values depend on a Conv or a MatMul.
  std::set<ValueId> activations_;
  std::map<ValueId, AffineSum> sums_;
  Shape shape_;  ///< The Map that is being merged has this shape.
};

}  // namespace

void merge_affine_maps(Graph& graph) { AffineMerger(graph).run(); }

}  // namespace onnxc
