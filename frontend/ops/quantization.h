#pragma once

// A quantised integer `q` stands for the real number `(q - zero_point) * scale`.

#include "frontend/ops/elementwise.h"

namespace onnxc {

/// Both broadcast over the tensor that they describe.
struct Quantization {
  ValueId scale{};
  ValueId zero_point{};  ///< Has the integers' type.
};

/// Where a list of scales or zero points runs.
struct Spread {
  int rank = 0;  ///< Of the tensor that they describe. With 0, they must be single.
  int64_t axis = 0;
};

/// The zero point at input `position`; 0 of the type `otherwise` if that is omitted.
ValueId read_zero_point(OpContext& op, int position, ElementType otherwise, Spread spread = {});
/// The scale at input `position`, and the zero point after it.
Quantization read_quantization(OpContext& op, int position, ElementType otherwise,
                               Spread spread = {});

/// `q - zero_point`, in int32.
ValueId centred_integers(GraphBuilder& b, ValueId q, ValueId zero_point);
/// Reals of the scale's type.
ValueId dequantized(GraphBuilder& b, ValueId q, const Quantization& quantization);
/// Rounds ties to even, and saturates.
ValueId quantized(GraphBuilder& b, ValueId x, const Quantization& quantization);
/// Quantises exact int32 sums of products, in which 1 stands for `unit`.
ValueId requantized(GraphBuilder& b, ValueId sums, ValueId unit, const Quantization& output);
/// The uint8 quantisation that just covers `x` and 0.
Quantization fitted_quantization(GraphBuilder& b, ValueId x);

/// Inputs `first` to `first + 2` as a quantised tensor, its scale and its zero point.
struct QuantizedOperand {
  ValueId centred;  ///< In int32.
  ValueId scale;    ///< In float32.
};
/// A list of scales runs along `axis`.
QuantizedOperand read_quantized_operand(OpContext& op, int first, int64_t axis);

// Two domains have these.
Results quantize_linear(OpContext& op);
Results dequantize_linear(OpContext& op);

}  // namespace onnxc
