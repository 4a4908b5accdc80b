#pragma once

// These helpers take Quantize and Dequantize nodes apart. The primitives are defined in graph.h.

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace onnxc {

constexpr bool is_byte(ElementType type) {
  return type == ElementType::Int8 || type == ElementType::UInt8;
}

/// A Quantization holds the parameters of a Quantize or Dequantize node.
struct Quantization {
  std::optional<ValueId> scale;
  std::optional<ValueId> zero_point;
  int axis = 0;
  int64_t block = 1;
};
Quantization quantization_of(const Graph& graph, const Node& node);

/// Returns whether `node` dequantises an 8-bit tensor. Constant folding keeps such a node until the
/// quantisation passes have run, so that they still see the weights as bytes.
bool dequantizes_bytes(const Graph& graph, const Node& node);

/// A QuantizedElement is one element of a Quantize or Dequantize node's first input, together with
/// the parameters that apply to it.
struct QuantizedElement {
  Expr value;
  std::optional<Expr> scale;
  std::optional<Expr> zero_point;

  /// Returns the zero point converted to `type`, or 0 if there is none.
  Expr zero_as(ElementType type) const {
    return zero_point ? cast(*zero_point, type) : literal(type, 0);
  }
};

/// An ElementReader returns the expression that reads one element of a node's input.
using ElementReader = std::function<Expr(ValueId input, const Coordinates& at)>;

QuantizedElement quantized_element(const Graph& graph, ValueId value,
                                   const Quantization& quantization, const Coordinates& at,
                                   const ElementReader& read);
QuantizedElement quantized_element(const Graph& graph, const Node& node, const Coordinates& at,
                                   const ElementReader& read);

/// Returns the output element at `at` of a Quantize or Dequantize node, as arithmetic on its
/// inputs.
Expr quantization_formula(const Graph& graph, const Node& node, const Coordinates& at,
                          const ElementReader& read);

}  // namespace onnxc
