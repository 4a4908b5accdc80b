#include "passes/quantized/fold_scales.h"

#include <algorithm>
#include <cmath>

#include "passes/quantized/patterns.h"
#include "passes/quantized/rewriter.h"

namespace onnxc {
namespace {

/// A clipped sum of a biased product and a residual is this deep.
constexpr int kDeepestFormula = 5;

/// For a node that does the work of `origin`, and before it that of `passed`, which are latest
/// first.
Origin merged_origin(const std::vector<Origin>& passed, const Origin& origin) {
  std::vector<Origin> all(passed.rbegin(), passed.rend());
  all.push_back(origin);
  Origin merged;
  for (const Origin& part : all) {
    // That a layer is quantised shows in its types, and would only crowd its name.
    if (!part.label.empty() && part.label.find("quantize") == std::string::npos &&
        !merged.label.ends_with(part.label))
      merged.label += (merged.label.empty() ? "" : "_") + part.label;
    for (const std::string& name : part.onnx_nodes)
      if (std::ranges::count(merged.onnx_nodes, name) == 0) merged.onnx_nodes.push_back(name);
  }
  return merged;
}

class ScaleFolder {
 public:
  explicit ScaleFolder(Graph& graph) : r_(graph) {}

  void run() {
    r_.run([&](const Node& node) { return node.is<Map>() ? fold(node) : std::nullopt; });
  }

 private:
  std::optional<ValueId> fold(const Node& node) {
    const std::optional<Quantizer> quantizer = as_quantizer(r_.formula(node));
    if (!quantizer) return with_stored_parameter(node);
    const Expr divisor = quantizer->divisor.value_or(literal(ElementType::Float32, 1));
    passed_.clear();
    std::optional<Expr> steps;
    if (r_.is_always(divisor, is_usual_scale))
      steps = divided(quantizer->real, divisor, kDeepestFormula);
    if (steps)
      r_.b.set_origin(merged_origin(passed_, node.origin));
    else
      steps = quantizer->divisor ? quantizer->real / r_.precomputed(divisor) : quantizer->real;

    const Shape shape = r_.b.shape(node.output());
    const ElementType type = r_.b.type(node.output()).element;
    if (const std::optional<Expr> integer = unscaled_integer(*steps);
        integer && quantizer->zero.is(Op::Cast) && is_byte(quantizer->zero.operand(0).element())) {
      const Expr shifted =
          *integer + r_.precomputed(cast(quantizer->zero.operand(0), ElementType::Int32));
      const int lowest = type == ElementType::Int8 ? INT8_MIN : 0;
      return r_.materialize(shape, cast(clamp(shifted, lowest, lowest + UINT8_MAX), type));
    }
    Expr shifted = round(*steps);
    if (!is_zero(quantizer->zero)) shifted = shifted + r_.precomputed(quantizer->zero);
    return r_.materialize(shape, cast(shifted, type));
  }

  /// A half of a dequantiser, reading its zero point or scale from a constant. As literals they
  /// would be part of its task's key, and calibrating anew would lose its tuning records.
  std::optional<ValueId> with_stored_parameter(const Node& node) {
    const Expr formula = r_.formula(node);
    if ((!as_centred(formula) && !as_scaled(formula)) || r_.is_known(formula)) return std::nullopt;
    const Expr& parameter = formula.operand(1);
    if (parameter.as<Element>() != nullptr || !r_.is_known(parameter)) return std::nullopt;
    return r_.materialize(r_.b.shape(node.output()),
                          with_operands(formula, {formula.operand(0), r_.precomputed(parameter)}));
  }

  /// The small integer that `steps` is, where a tensor is quantised again at its own scale.
  std::optional<Expr> unscaled_integer(const Expr& steps) const {
    const std::optional<Scaled> scaled = as_scaled(steps);
    if (!scaled || !r_.is_always(scaled->scale, [](double scale) { return scale == 1; }))
      return std::nullopt;
    const Expr& widened =
        scaled->integer.is(Op::Sub) ? scaled->integer.operand(0) : scaled->integer;
    return widened.is(Op::Cast) && is_quantized(widened.operand(0).element())
               ? std::optional(scaled->integer)
               : std::nullopt;
  }

  /// Larger factors could make infinities of two terms, whose sum would be NaN.
  bool is_moderate(const Expr& factor) const {
    return r_.is_always(factor, [](double value) { return std::abs(value) < 0x1p64; });
  }

  bool is_zero(const Expr& formula) const {
    return r_.is_always(formula, [](double value) { return value == 0; });
  }

  /// `real / divisor` without a division at run time, if it has such a form.
  std::optional<Expr> divided(const Expr& real, const Expr& divisor, int depth) {
    if (r_.is_known(real))
      return is_zero(real) ? literal(ElementType::Float32, 0) : r_.precomputed(real / divisor);
    const bool is_shared = real.as<Element>() != nullptr && r_.is_shared(source_of(real));
    const Expr formula = r_.unfolded(real, passed_);
    if (const std::optional<Scaled> scaled = as_scaled(formula);
        scaled && r_.is_known(scaled->scale)) {
      const std::optional<Expr> narrow = from_narrow_tensor(scaled->integer);
      // Reals that are stored anyway are as cheap to read as the Int32 behind them.
      if ((is_shared && !narrow) || !is_moderate(scaled->scale / divisor)) return std::nullopt;
      return cast(narrow.value_or(scaled->integer), ElementType::Float32) *
             r_.precomputed(scaled->scale / divisor);
    }
    if (is_shared || depth == 0 ||
        !(formula.is(Op::Add) || formula.is(Op::Min) || formula.is(Op::Max)))
      return std::nullopt;
    const std::optional<Expr> a = divided(formula.operand(0), divisor, depth - 1);
    const std::optional<Expr> b =
        a ? divided(formula.operand(1), divisor, depth - 1) : std::nullopt;
    if (!b) return std::nullopt;
    if (formula.is(Op::Add) && a->is(Op::Mul)) return mul_add(a->operand(0), a->operand(1), *b);
    return with_operands(formula, {*a, *b});
  }

  /// How `integer` is made of an element of a narrow tensor, if it is.
  std::optional<Expr> from_narrow_tensor(const Expr& integer) {
    std::vector<Origin> passed;
    Expr formula = r_.unfolded(integer, passed);
    if (const std::optional<Centred> centred = as_centred(formula)) {
      const Expr widened = cast(centred->stored, ElementType::Int32);
      return is_zero(centred->zero) ? widened : widened - r_.precomputed(centred->zero);
    }
    if (formula.is(Op::Cast) && formula.operand(0).element() == ElementType::Int16) return formula;
    return std::nullopt;
  }

  Rewriter r_;
  /// The nodes that the current quantiser has taken in.
  std::vector<Origin> passed_;
};

}  // namespace

void fold_scales(Graph& graph) { ScaleFolder(graph).run(); }

}  // namespace onnxc
