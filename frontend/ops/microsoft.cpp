// ONNX Runtime's quantisers write these operators. Products are summed exactly, in int32. The other
// operators dequantise, compute in float32 and quantise again.

#include "frontend/ops/activations.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/pooling.h"
#include "frontend/ops/products.h"
#include "frontend/ops/quantization.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

/// Dequantises input `first` with the scale and zero point in the next two inputs.
ValueId read_floats(OpContext& op, int first) {
  const ValueId q = op.input(first, Types::Integer);
  const ValueId floats =
      dequantized(op.b, q, read_quantization(op, first + 1, op.b.type(q).element));
  return converted(op.b, floats, ElementType::Float32);
}

/// Quantises a result with the scale at input `position`. Without a zero point, the output has the
/// type of input `like`.
ValueId quantized_output(OpContext& op, ValueId floats, int position, int like = 0) {
  return quantized(
      op.b, floats,
      read_quantization(op, position, op.b.type(op.input(like, Types::Integer)).element));
}

template <Op Operation>
Results quantized_binary(OpContext& op) {
  const ValueId lhs = read_floats(op, 0);
  return quantized_output(op, binary(op.b, lhs, read_floats(op, 3), Operation), 6);
}

Results quantized_sigmoid(OpContext& op) {
  return quantized_output(
      op, unary(op.b, read_floats(op, 0), [](const Expr& x) { return activations::sigmoid(x); }),
      3);
}

Results quantized_leaky_relu(OpContext& op) {
  const float slope = op.floating("alpha", 0.01F);
  return quantized_output(op,
                          unary(op.b, read_floats(op, 0),
                                [&](const Expr& x) { return activations::leaky_relu(x, slope); }),
                          3);
}

Results quantized_softmax(OpContext& op) {
  const ValueId x = read_floats(op, 0);
  const int rank = op.b.type(x).rank();
  const int axis = resolve_axis(op.integer("axis", -1), rank);
  const bool flattens = op.attribute<int64_t>("opset") < 13;
  return quantized_output(op, softmax_of(op.b, x, axes_between(axis, flattens ? rank : axis + 1)),
                          3);
}

Results quantized_where(OpContext& op) {
  const ValueId condition = op.input(0, Types::Bool);
  const ValueId first = read_floats(op, 1);
  const ValueId floats = selected(op.b, condition, first, read_floats(op, 4));
  return quantized_output(op, floats, 7, 1);
}

Results quantized_concat(OpContext& op) {
  std::vector<ValueId> parts;
  for (int first = 2; first < op.input_count(); first += 3)
    parts.push_back(quantized_output(op, read_floats(op, first), 0, 2));
  return concatenated(op.b, parts, op.attribute<int64_t>("axis"));
}

ValueId read_float_image(OpContext& op) {
  if (op.flag("channels_last")) throw Unsupported("channels_last is not supported");
  op.image(0, Types::Integer);
  return read_floats(op, 0);
}

Results quantized_average_pool(OpContext& op) {
  return quantized_output(op, average_pooled(op, read_float_image(op)), 3);
}

Results quantized_global_average_pool(OpContext& op) {
  const ValueId image = read_float_image(op);
  return quantized_output(
      op, mean_of(op.b, image, {axes_between(kFirstSpatialAxis, op.b.type(image).rank())}), 3);
}

ValueId sums_as_floats(OpBuilder& b, ValueId sums, ValueId unit) {
  return dequantized(b, sums, {.scale = b.broadcastable(unit, b.shape(sums), "scales")});
}

/// QGemm gives floats unless its output has a scale.
Results quantized_gemm(OpContext& op) {
  OpBuilder& b = op.b;
  b.set_label("matmul_integer");
  const QuantizedOperand lhs = read_quantized_operand(op, 0, 0);
  const QuantizedOperand rhs = read_quantized_operand(op, 3, op.flag("transB") ? 0 : 1);
  b.equate(b.type(lhs.scale).size(), 1, {"the left factor must have one scale"});
  const ValueId rows = gemm_factor(op, lhs.centred, "transA");
  ValueId sums = matrix_product(b, rows, gemm_factor(op, rhs.centred, "transB"));
  if (op.has_input(6))
    sums = binary(b, sums, b.broadcastable(op.input_like(6, sums), b.shape(sums), "bias"), Op::Add);
  const float alpha = op.floating("alpha", 1);
  const ValueId unit =
      binary(b, lhs.scale, b.reshape(rhs.scale, {b.type(rhs.scale).size()}),
             [&](const Expr& left, const Expr& right) { return left * alpha * right; });
  if (!op.has_input(7)) return sums_as_floats(b, sums, unit);
  return requantized(b, sums, unit, read_quantization(op, 7, b.type(op.input(0)).element));
}

/// Returns an integer product as floats. The right factor is input 1, and the arguments give the
/// positions of its scale, its zero point and the bias.
ValueId product_as_floats(OpContext& op, ValueId centred, ValueId scale, int scale_position,
                          int zero_position, int bias_position) {
  OpBuilder& b = op.b;
  b.set_label("matmul_integer");
  const ValueId weights = op.input(1, Types::Integer);
  const TensorType type = b.type(weights);
  const ValueId zero_point = read_zero_point(op, zero_position, type.element, {type.rank(), -1});
  const ValueId sums = matrix_product(b, centred, centred_integers(b, weights, zero_point));
  const ValueId floats =
      sums_as_floats(b, sums, binary(b, scale, op.input_like(scale_position, scale), Op::Mul));
  if (!op.has_input(bias_position)) return floats;
  return binary(b, floats, op.input_like(bias_position, floats), Op::Add);
}

Results matmul_integer_to_float(OpContext& op) {
  const ValueId lhs = op.input(0, Types::Integer);
  const ValueId centred =
      centred_integers(op.b, lhs, read_zero_point(op, 4, op.b.type(lhs).element));
  return product_as_floats(op, centred, op.input(2, Types::Float), 3, 5, 6);
}

Results dynamic_quantize_matmul(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  const Quantization fitted = fitted_quantization(op.b, x);
  const ValueId centred = centred_integers(op.b, quantized(op.b, x, fitted), *fitted.zero_point);
  return product_as_floats(op, centred, *fitted.scale, 2, 3, 4);
}

/// QuickGelu is a float operator. ONNX Runtime's optimiser writes it, also for SiLU.
Results quick_gelu(OpContext& op) {
  const float alpha = op.floating("alpha", 1.702F);
  return unary(op.b, op.input(0, Types::Float),
               [&](const Expr& x) { return x * activations::sigmoid(x * alpha); });
}

}  // namespace

OperatorFamily microsoft_operators() {
  return {"Quantisation, in the domain `com.microsoft`",
          {
              {"DequantizeLinear", 1, dequantize_linear},
              {"DynamicQuantizeMatMul", 1, dynamic_quantize_matmul},
              {"MatMulIntegerToFloat", 1, matmul_integer_to_float},
              {"QGemm", 1, quantized_gemm},
              {"QLinearAdd", 1, quantized_binary<Op::Add>},
              {"QLinearAveragePool", 1, quantized_average_pool, "No `channels_last`"},
              {"QLinearConcat", 1, quantized_concat},
              {"QLinearGlobalAveragePool", 1, quantized_global_average_pool, "No `channels_last`"},
              {"QLinearLeakyRelu", 1, quantized_leaky_relu},
              {"QLinearMul", 1, quantized_binary<Op::Mul>},
              {"QLinearSigmoid", 1, quantized_sigmoid},
              {"QLinearSoftmax", 1, quantized_softmax},
              {"QLinearWhere", 1, quantized_where},
              {"QuantizeLinear", 1, quantize_linear},
              {"QuickGelu", 1, quick_gelu},
          },
          "com.microsoft"};
}

}  // namespace onnxc
