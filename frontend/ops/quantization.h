#pragma once

// A quantised integer `q` stands for the number `(q - zero_point) * scale`.

#include "frontend/ops/elementwise.h"

namespace onnxc {

/// A Spread says along which axis of a tensor a list of scales or zero points runs.
struct Spread {
  int rank = 0;  ///< This is the tensor's rank. If it is 0, only a single value is allowed.
  int64_t axis = 0;
};

/// Reads the zero point at input `position`. If that is omitted, returns 0 of the type `otherwise`.
ValueId read_zero_point(OpContext& op, int position, ElementType otherwise, Spread spread = {});
/// Reads the scale at input `position`, and the zero point in the input after it.
Quantization read_quantization(OpContext& op, int position, ElementType otherwise,
                               Spread spread = {});

/// Computes `q - zero_point` in int32.
ValueId centred_integers(OpBuilder& b, ValueId q, ValueId zero_point);
/// Dequantises `q`. Unlike the primitive, this also takes codes and zero points that are floats.
ValueId dequantized_to_float32(OpBuilder& b, ValueId q, const Quantization& quantization);
/// Dequantises `q` to floats of the scale's type.
ValueId dequantized(OpBuilder& b, ValueId q, const Quantization& quantization);
/// Quantises `x`, rounding ties to even and saturating.
ValueId quantized(OpBuilder& b, ValueId x, const Quantization& quantization);
/// Quantises exact int32 accumulators, in which 1 stands for `unit`.
ValueId requantized(OpBuilder& b, ValueId sums, ValueId unit, const Quantization& output);
/// Returns the uint8 quantisation whose range just covers the elements of `x` and 0.
Quantization fitted_quantization(OpBuilder& b, ValueId x);

/// A QuantizedOperand comes from three consecutive inputs: a tensor, its scale and its zero point.
struct QuantizedOperand {
  ValueId centred;  ///< This int32 tensor has had the zero point subtracted.
  ValueId scale;    ///< The scale is a float32 tensor.
};
/// Reads the operand that starts at input `first`. A list of scales runs along `axis`.
QuantizedOperand read_quantized_operand(OpContext& op, int first, int64_t axis);

// ONNX's own domain and com.microsoft share these operators.
Results quantized_conv(OpContext& op);
Results quantize_linear(OpContext& op);
Results dequantize_linear(OpContext& op);

}  // namespace onnxc
