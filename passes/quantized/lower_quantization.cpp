#include "passes/quantized/lower_quantization.h"

#include "passes/quantized/rewriter.h"

namespace onnxc {
namespace {

using enum ElementType;

ValueId lower_quantize(Rewriter& r, const Node& node) {
  const QuantizedElement x = r.quantized_element(node);
  Expr rounded = round(x.scale ? x.value / r.precomputed(*x.scale) : x.value);
  if (!r.is_zero(x.zero_as(Float32))) rounded = rounded + r.precomputed(x.zero_as(Float32));
  const TensorType type = r.b.type(node.output());
  return r.materialize(type.shape, cast(rounded, type.element));
}

ValueId lower_dequantize(Rewriter& r, const Node& node) {
  const QuantizedElement q = r.quantized_element(node);
  const Shape shape = r.b.shape(node.output());
  Expr integer = cast(q.value, Int32);
  if (q.zero_point) integer = integer - r.precomputed(q.zero_as(Int32));
  const ValueId centred = r.materialize(shape, integer);
  if (!q.scale) return centred;
  return r.materialize(shape, cast(r.read(centred), Float32) * r.precomputed(*q.scale));
}

}  // namespace

void lower_quantization(Graph& graph) {
  Rewriter r(graph);
  r.run([&](const Node& node) -> std::optional<ValueId> {
    if (!node.is_quantization()) return std::nullopt;
    return node.is<Quantize>() ? lower_quantize(r, node) : lower_dequantize(r, node);
  });
}

}  // namespace onnxc
