#include "ir/quantization.h"

#include "ir/coordinates.h"

namespace onnxc {

Quantization quantization_of(const Graph& graph, const Node& node) {
  const auto blocks_of = [](const auto& primitive) {
    return Quantization{.axis = primitive.axis, .block = primitive.block};
  };
  Quantization quantization =
      node.is<Quantize>() ? blocks_of(*node.as<Quantize>()) : blocks_of(*node.as<Dequantize>());
  for (ValueId parameter : std::span(node.inputs).subspan(1))
    (is_float(graph.type(parameter).element) ? quantization.scale : quantization.zero_point) =
        parameter;
  return quantization;
}

bool dequantizes_bytes(const Graph& graph, const Node& node) {
  return node.is<Dequantize>() && is_byte(graph.type(node.inputs[0]).element);
}

QuantizedElement quantized_element(const Graph& graph, ValueId value,
                                   const Quantization& quantization, const Coordinates& at,
                                   const ElementReader& read) {
  Coordinates block = at;
  if (quantization.block > 1) block[quantization.axis] = at[quantization.axis] / quantization.block;
  const auto read_parameter = [&](std::optional<ValueId> parameter) -> std::optional<Expr> {
    if (!parameter) return std::nullopt;
    return read(*parameter, broadcast_coordinates(block, graph.shape(*parameter)));
  };
  return {read(value, at), read_parameter(quantization.scale),
          read_parameter(quantization.zero_point)};
}

QuantizedElement quantized_element(const Graph& graph, const Node& node, const Coordinates& at,
                                   const ElementReader& read) {
  return quantized_element(graph, node.inputs[0], quantization_of(graph, node), at, read);
}

Expr quantization_formula(const Graph& graph, const Node& node, const Coordinates& at,
                          const ElementReader& read) {
  using enum ElementType;
  const QuantizedElement x = quantized_element(graph, node, at, read);
  if (node.is<Quantize>()) {
    const Expr scaled = x.scale ? x.value / *x.scale : x.value;
    return cast(round(scaled) + x.zero_as(Float32), graph.type(node.output()).element);
  }
  const Expr centred = cast(x.value, Int32) - x.zero_as(Int32);
  return x.scale ? cast(centred, Float32) * *x.scale : centred;
}

}  // namespace onnxc
