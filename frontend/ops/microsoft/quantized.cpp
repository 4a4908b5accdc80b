// ONNX Runtime's quantisers write these operators. Products are summed exactly, in int32. The other
// operators dequantise, compute in float32 and quantise again.

#include "frontend/ops/activations.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/microsoft/integer_products.h"
#include "frontend/ops/pooling.h"
#include "frontend/ops/products.h"
#include "frontend/ops/quantization.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/recurrent.h"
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

/// Lowers an operator on an image whose channels come last, in its input and in its result.
Results on_channels_last(OpContext& op, Results (*lower)(OpContext&)) {
  op.replace_input(0, with_channels_first(op.b, op.image(0, Types::Number)));
  return with_channels_last(op.b, std::get<ValueId>(lower(op).values.front()));
}

template <Results (*Lower)(OpContext&)>
Results in_either_layout(OpContext& op) {
  return op.flag("channels_last") ? on_channels_last(op, Lower) : Lower(op);
}

Results channels_last_max_pool(OpContext& op) {
  return on_channels_last(op, find_operator("", "MaxPool")->lower);
}

ValueId read_float_image(OpContext& op) {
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

/// Returns an integer product as floats. The left factor is given, and the right one is input 1.
ValueId product_as_floats(OpContext& op, ValueId centred, ValueId scale,
                          const ProductInputs& inputs) {
  OpBuilder& b = op.b;
  b.set_label("matmul_integer");
  const ValueId weights = op.input(1, Types::Integer);
  const TensorType type = b.type(weights);
  const ValueId zero_point =
      read_zero_point(op, inputs.right_zero, type.element, {type.rank(), -1});
  const ValueId sums = matrix_product(b, centred, centred_integers(b, weights, zero_point));
  const ValueId floats =
      sums_as_floats(b, sums, binary(b, scale, op.input_like(inputs.right_scale, scale), Op::Mul));
  if (!op.has_input(inputs.bias)) return floats;
  return binary(b, floats, op.input_like(inputs.bias, floats), Op::Add);
}

Results matmul_integer_to_float(OpContext& op) {
  return integer_product_as_floats(
      op, {.left_scale = 2, .left_zero = 4, .right_scale = 3, .right_zero = 5, .bias = 6});
}

Results dynamic_quantize_matmul(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  const Quantization fitted = fitted_quantization(op.b, x);
  const ValueId centred = centred_integers(op.b, quantized(op.b, x, fitted), *fitted.zero_point);
  return product_as_floats(op, centred, *fitted.scale,
                           {.right_scale = 2, .right_zero = 3, .bias = 4});
}

/// The weights W and R are transposed, and each has a scale and a zero point for each direction or
/// each column. The activations stay floats, which is more exact than the name promises.
Results dynamic_quantize_lstm(OpContext& op) {
  OpBuilder& b = op.b;
  const auto read_weights = [&](int position, int scale_position) {
    const ValueId q = op.input(position, Types::Integer);
    const Shape shape = b.shape(q);
    require(shape.size() == 3, "W and R must have 3 axes");
    const auto read_parameter = [&](int at, Types types) {
      const ValueId given = op.input(at, types);
      const Shape wanted{shape[0], 1, b.type(given).rank() == 2 ? shape[2] : 1};
      b.equate(b.type(given).size(), element_count(wanted),
               {"the scales and zero points must be one for each direction or each column"});
      return b.reshape(given, wanted);
    };
    const Quantization quantization{read_parameter(scale_position, Types::Float),
                                    read_parameter(scale_position + 1, Types::Integer)};
    return transposed(b, dequantized(b, q, quantization), {0, 2, 1});
  };
  b.set_label("lstm");
  return lstm_with(op, {read_weights(1, 8), read_weights(2, 10)});
}

}  // namespace

ValueId integer_product_as_floats(OpContext& op, const ProductInputs& inputs) {
  const ValueId lhs = op.input(0, Types::Integer);
  const ValueId zero_point = read_zero_point(op, inputs.left_zero, op.b.type(lhs).element);
  return product_as_floats(op, centred_integers(op.b, lhs, zero_point),
                           op.input(inputs.left_scale, Types::Float), inputs);
}

OperatorFamily microsoft_quantized_operators() {
  return {"Quantisation, in the domain `com.microsoft`",
          {
              {"DequantizeLinear", 1, dequantize_linear},
              {"DynamicQuantizeLSTM", 1, dynamic_quantize_lstm},
              {"DynamicQuantizeMatMul", 1, dynamic_quantize_matmul},
              {"MatMulIntegerToFloat", 1, matmul_integer_to_float},
              {"NhwcMaxPool", 1, channels_last_max_pool},
              {"QGemm", 1, quantized_gemm},
              {"QLinearAdd", 1, quantized_binary<Op::Add>},
              {"QLinearAveragePool", 1, in_either_layout<quantized_average_pool>},
              {"QLinearConcat", 1, quantized_concat},
              {"QLinearConv", 1, in_either_layout<quantized_conv>, "1 to 3 spatial axes"},
              {"QLinearGlobalAveragePool", 1, in_either_layout<quantized_global_average_pool>},
              {"QLinearLeakyRelu", 1, quantized_leaky_relu},
              {"QLinearMul", 1, quantized_binary<Op::Mul>},
              {"QLinearSigmoid", 1, quantized_sigmoid},
              {"QLinearSoftmax", 1, quantized_softmax},
              {"QLinearWhere", 1, quantized_where},
              {"QuantizeLinear", 1, quantize_linear},
          },
          kMicrosoftDomain};
}

}  // namespace onnxc
