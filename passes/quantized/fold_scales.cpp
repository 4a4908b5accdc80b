#include "passes/quantized/fold_scales.h"

#include <algorithm>
#include <cmath>

#include "passes/quantized/rewriter.h"

namespace onnxc {
namespace {

/// This depth covers a scaled, clipped sum of a biased product and a residual with an offset.
constexpr int kDeepestFormula = 7;

class ScaleFolder {
 public:
  explicit ScaleFolder(Graph& graph) : r_(graph) {}

  void run() {
    r_.run([&](const Node& node) { return node.is<Quantize>() ? fold(node) : std::nullopt; });
  }

 private:
  std::optional<ValueId> fold(const Node& node) {
    const TensorType type = r_.b.type(node.output());
    const QuantizedElement x = r_.quantized_element(node);
    const Expr divisor = x.scale.value_or(literal(ElementType::Float32, 1));
    if (!is_byte(type.element) || !r_.is_always(divisor, is_usual_scale)) return std::nullopt;

    passed_.clear();
    const std::optional<QuantizedElement> source =
        r_.dequantized(r_.unfolded(x.value, passed_), passed_);
    // A tensor that is quantised again at its own scale needs no floating point.
    if (source && is_quantized(source->value.element()) &&
        r_.is_always(*source->scale / divisor, [](double ratio) { return ratio == 1; })) {
      r_.b.set_origin(merged_origin(passed_, node.origin));
      const Expr shifted = centred(*source) + r_.precomputed(x.zero_as(ElementType::Int32));
      const int lowest = type.element == ElementType::Int8 ? INT8_MIN : 0;
      return r_.materialize(type.shape,
                            cast(clamp(shifted, lowest, lowest + UINT8_MAX), type.element));
    }

    passed_.clear();
    const std::optional<Expr> quotient = divided(x.value, divisor, kDeepestFormula);
    if (!quotient) return std::nullopt;
    Quantization without_scale = quantization_of(r_.b.graph(), node);
    without_scale.scale.reset();
    r_.b.set_origin(merged_origin(passed_, node.origin));
    return r_.b.quantize(r_.materialize(type.shape, *quotient), without_scale);
  }

  /// Larger factors could turn two addends into opposite infinities, whose sum is NaN.
  bool is_moderate(const Expr& factor) const {
    return r_.is_always(factor, [](double value) { return std::abs(value) < 0x1p64; });
  }

  /// Returns `dividend / divisor` in a form that needs no division at run time, if there is one.
  std::optional<Expr> divided(const Expr& dividend, const Expr& divisor, int depth) {
    if (r_.is_known(dividend))
      return r_.is_zero(dividend) ? literal(ElementType::Float32, 0)
                                  : r_.precomputed(dividend / divisor);
    const bool is_shared = dividend.as<Element>() != nullptr && r_.is_shared(source_of(dividend));
    const Expr formula = r_.unfolded(dividend, passed_);
    if (const std::optional<QuantizedElement> q = r_.dequantized(formula, passed_)) {
      // Floats that are stored anyway are as cheap to read as the Int32 values behind them.
      if ((is_shared && !is_quantized(q->value.element())) || !is_moderate(*q->scale / divisor))
        return std::nullopt;
      return cast(centred(*q), ElementType::Float32) * r_.precomputed(*q->scale / divisor);
    }
    if (is_shared || depth == 0) return std::nullopt;
    if (formula.is(Op::Mul) && r_.is_always(formula.operand(1), is_usual_scale) &&
        r_.is_always(divisor / formula.operand(1), is_usual_scale))
      return divided(formula.operand(0), divisor / formula.operand(1), depth - 1);
    if (!(formula.is(Op::Add) || formula.is(Op::Min) || formula.is(Op::Max))) return std::nullopt;
    const std::optional<Expr> a = divided(formula.operand(0), divisor, depth - 1);
    const std::optional<Expr> b =
        a ? divided(formula.operand(1), divisor, depth - 1) : std::nullopt;
    if (!b) return std::nullopt;
    if (formula.is(Op::Add) && a->is(Op::Mul)) return mul_add(a->operand(0), a->operand(1), *b);
    return with_operands(formula, {*a, *b});
  }

  /// Returns the Int32 difference between `q` and its zero point.
  Expr centred(const QuantizedElement& q) {
    const Expr widened = cast(q.value, ElementType::Int32);
    const Expr zero = q.zero_as(ElementType::Int32);
    return r_.is_zero(zero) ? widened : widened - r_.precomputed(zero);
  }

  Rewriter r_;
  /// The current Quantize has absorbed the nodes with these origins.
  std::vector<Origin> passed_;
};

}  // namespace

void fold_scales(Graph& graph) { ScaleFolder(graph).run(); }

}  // namespace onnxc
