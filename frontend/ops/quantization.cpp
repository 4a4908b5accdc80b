#include "frontend/ops/quantization.h"

#include "frontend/ops/conversions.h"
#include "frontend/ops/convolution.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/products.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

/// Shapes a scale or zero point for broadcasting. A single value becomes a scalar, a list is laid
/// along its axis, and anything else stays as it is.
ValueId spread_parameter(OpBuilder& b, ValueId parameter, Spread spread) {
  const TensorType type = b.type(parameter);
  if (type.size() == 1 || type.rank() > spread.rank) {
    b.equate(type.size(), 1, {"a scale or zero point must not have the shape {}", type.shape});
    return b.reshape(parameter, {});
  }
  if (type.rank() > 1) return parameter;
  Shape shape(spread.rank - resolve_axis(spread.axis, spread.rank), 1);
  shape[0] = type.size();
  return b.reshape(parameter, shape);
}

/// Reads parameters that apply per tensor, per axis or per block, as the attributes say.
Quantization read_granular_quantization(OpContext& op, ValueId x, ElementType otherwise) {
  const Shape shape = op.b.shape(x);
  const Spread spread{static_cast<int>(shape.size()), op.integer("axis", 1)};
  Quantization result = read_quantization(op, 1, otherwise, spread);
  const int64_t block = op.integer("block_size", 0);
  require(block >= 0, "block_size must not be negative");
  Shape blocks = shape;
  if (block > 0) {
    result.axis = resolve_axis(spread.axis, spread.rank);
    result.block = std::min(block, std::max<int64_t>(shape[result.axis].bounds().max, 1));
    blocks[result.axis] = ceil_div(shape[result.axis], result.block);
  }
  for (ValueId* parameter : {&*result.scale, &*result.zero_point}) {
    if (block > 0 && op.b.type(*parameter).size() != 1)
      *parameter = op.b.conform(*parameter, blocks,
                                {"the scales and zero points must have the shape {}", blocks});
    *parameter = op.b.broadcastable(*parameter, blocks, "scale or zero point");
  }
  return result;
}

/// Reads the attribute `output_dtype`. Without it, the output has the type of input `like`.
std::optional<ModelType> read_output_type(OpContext& op, int like) {
  if (const int64_t code = op.integer("output_dtype", 0); code != 0) return ModelType(code);
  return op.has_input(like) ? std::optional(ModelType(op.b, op.input(like))) : std::nullopt;
}

/// Applies `formula` to each element with its scale and its zero point, all as Float32. This serves
/// narrow floats, which the primitives Quantize and Dequantize do not take.
ValueId with_parameters(OpBuilder& b, ValueId x, const Quantization& quantization,
                        const std::function<Expr(Expr x, Expr scale, Expr zero)>& formula) {
  const ElementReader as_float = [&](ValueId value, const Coordinates& at) {
    return cast(b.read(value, at), ElementType::Float32);
  };
  return b.map(b.shape(x), [&](const Coordinates& at) {
    const QuantizedElement q = quantized_element(b.graph(), x, quantization, at, as_float);
    return formula(q.value, q.scale.value(), q.zero_as(ElementType::Float32));
  });
}

void require_matching_zero_point(const OpBuilder& b, ValueId q, ValueId zero_point) {
  require(b.type(q).element == b.type(zero_point).element,
          "the zero point must hold {}, but holds {}", to_string(b.type(q).element),
          to_string(b.type(zero_point).element));
}

Quantization with_float32_scale(OpBuilder& b, Quantization quantization) {
  quantization.scale = converted(b, quantization.scale.value(), ElementType::Float32);
  return quantization;
}

Results dynamic_quantize_linear(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  const Quantization fitted = fitted_quantization(op.b, x);
  return std::vector{quantized(op.b, x, fitted), *fitted.scale, *fitted.zero_point};
}

/// Returns input `position` minus the zero point at input `position + 2`.
ValueId read_centred(OpContext& op, int position, int64_t axis) {
  const ValueId q = op.input(position, Types::Integer);
  const TensorType type = op.b.type(q);
  return centred_integers(op.b, q,
                          read_zero_point(op, position + 2, type.element, {type.rank(), axis}));
}

Results conv_integer(OpContext& op) {
  op.image(0, Types::Integer);
  const ValueId image = read_centred(op, 0, kChannelAxis);
  return convolved(op, image, read_centred(op, 1, 0));
}

Results matmul_integer(OpContext& op) {
  op.b.set_label("matmul_integer");
  const ValueId lhs = read_centred(op, 0, -2);
  return matrix_product(op.b, lhs, read_centred(op, 1, -1));
}

Results quantized_matmul(OpContext& op) {
  OpBuilder& b = op.b;
  b.set_label("matmul_integer");
  const QuantizedOperand lhs = read_quantized_operand(op, 0, -2);
  const QuantizedOperand rhs = read_quantized_operand(op, 3, -1);
  const ValueId sums = matrix_product(b, lhs.centred, rhs.centred);
  b.set_label("requantize");
  return requantized(b, sums, binary(b, lhs.scale, rhs.scale, Op::Mul),
                     read_quantization(op, 6, b.type(op.input(0)).element));
}

}  // namespace

ValueId read_zero_point(OpContext& op, int position, ElementType otherwise, Spread spread) {
  if (op.has_input(position))
    return spread_parameter(
        op.b, op.input(position, is_float(otherwise) ? Types::Float : Types::Integer), spread);
  return op.b.constant(Tensor({otherwise, {}}, Bytes(byte_size(otherwise))));
}

Quantization read_quantization(OpContext& op, int position, ElementType otherwise, Spread spread) {
  return {spread_parameter(op.b, op.input(position, Types::Float), spread),
          read_zero_point(op, position + 1, otherwise, spread)};
}

ValueId centred_integers(OpBuilder& b, ValueId q, ValueId zero_point) {
  require_matching_zero_point(b, q, zero_point);
  zero_point = b.broadcastable(zero_point, b.shape(q), "zero point");
  return b.dequantize(q, {.zero_point = zero_point});
}

ValueId dequantized_to_float32(OpBuilder& b, ValueId q, const Quantization& quantization) {
  const std::optional<ValueId> zero_point = quantization.zero_point;
  if (!is_float(b.type(q).element) && !(zero_point && is_float(b.type(*zero_point).element)))
    return b.dequantize(q, with_float32_scale(b, quantization));
  return with_parameters(b, q, quantization,
                         [](const Expr& x, const Expr& scale, const Expr& zero) {
                           return (zero.constant() == Scalar{} ? x : x - zero) * scale;
                         });
}

ValueId dequantized(OpBuilder& b, ValueId q, const Quantization& quantization) {
  if (quantization.zero_point) require_matching_zero_point(b, q, *quantization.zero_point);
  return converted(b, dequantized_to_float32(b, q, quantization),
                   b.type(quantization.scale.value()).element);
}

ValueId quantized(OpBuilder& b, ValueId x, const Quantization& quantization) {
  const ValueId floats = converted(b, x, ElementType::Float32);
  return b.quantize(floats, with_float32_scale(b, quantization));
}

ValueId requantized(OpBuilder& b, ValueId sums, ValueId unit, const Quantization& output) {
  unit = b.broadcastable(unit, b.shape(sums), "scales");
  const ValueId ratio = binary(b, unit, *with_float32_scale(b, output).scale, Op::Div);
  return b.quantize(b.dequantize(sums, {.scale = ratio}), {.zero_point = output.zero_point});
}

Quantization fitted_quantization(OpBuilder& b, ValueId x) {
  const Reduction all{axes_between(0, b.type(x).rank()), false};
  const ValueId low =
      unary(b, reduced(b, Combiner::Min, x, all), [](const Expr& least) { return min(least, 0); });
  const ValueId high =
      unary(b, reduced(b, Combiner::Max, x, all), [](const Expr& most) { return max(most, 0); });
  const ValueId scale = binary(b, low, high, [](const Expr& least, const Expr& most) {
    return select(equal(least, most), 1, (most - least) / UINT8_MAX);
  });
  return {scale, binary(b, low, scale, [](const Expr& least, const Expr& step) {
            return cast(round(-least / step), ElementType::UInt8);
          })};
}

QuantizedOperand read_quantized_operand(OpContext& op, int first, int64_t axis) {
  const ValueId q = op.input(first, Types::Integer);
  const TensorType type = op.b.type(q);
  Quantization given = read_quantization(op, first + 1, type.element, {type.rank(), axis});
  given.scale = op.b.broadcastable(*given.scale, type.shape, "scale");
  return {centred_integers(op.b, q, *given.zero_point), *with_float32_scale(op.b, given).scale};
}

Results quantized_conv(OpContext& op) {
  OpBuilder& b = op.b;
  const ElementType type = b.type(op.image(0, Types::Integer)).element;
  b.set_label("");
  const QuantizedOperand image = read_quantized_operand(op, 0, kChannelAxis);
  const QuantizedOperand weights = read_quantized_operand(op, 3, 0);
  b.equate(b.type(image.scale).size(), 1, {"the image must have one scale"});
  ValueId sums = convolved(op, image.centred, weights.centred);
  b.set_label("requantize");
  if (op.has_input(8))
    sums = binary(b, sums, per_channel(b, op.input_like(8, sums), sums, "bias"), Op::Add);
  const ValueId scales =
      spread_parameter(b, b.reshape(weights.scale, {b.type(weights.scale).size()}),
                       {b.type(sums).rank(), kChannelAxis});
  return requantized(b, sums, binary(b, image.scale, scales, Op::Mul),
                     read_quantization(op, 6, type));
}

Results quantize_linear(OpContext& op) {
  constexpr int64_t kUInt8 = 2;
  OpBuilder& b = op.b;
  op.ignore_attribute("precision");  // The division always runs in float32 or wider.
  const NarrowRounding rounding{op.flag("saturate", true)};
  const ValueId x = op.input(0, Types::Number);
  const auto [narrow, type] = read_output_type(op, 2).value_or(ModelType(kUInt8));
  require(narrow != nullptr || (!is_float(type) && type != ElementType::Bool),
          "the output must hold integers or narrow floats, not {}", to_string(type));
  op.set_narrow_result(narrow);
  const Quantization quantization = read_granular_quantization(op, x, type);
  if (is_float(type))
    return with_parameters(b, x, quantization,
                           [&](const Expr& number, const Expr& scale, const Expr& zero) {
                             return narrowed(*narrow, number / scale + zero, rounding);
                           });
  const ValueId integers = quantized(b, x, quantization);
  if (narrow == nullptr) return integers;
  const Interval range = range_of(*narrow);
  return unary(b, integers, [&](const Expr& q) { return clamp(q, range.min, range.max); });
}

Results dequantize_linear(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId q = op.input(0, b.narrow_type(op.input(0)) ? Types::Number : Types::Integer);
  const Quantization quantization = read_granular_quantization(op, q, b.type(q).element);
  require_matching_zero_point(b, q, *quantization.zero_point);
  const ValueId floats = dequantized_to_float32(b, q, quantization);
  // A result of bfloat16 is not rounded, as that of any arithmetic in it.
  const ModelType type = read_output_type(op, 1).value();
  op.set_narrow_result(type.narrow);
  return converted(b, floats, type.element);
}

OperatorFamily quantized_operators() {
  return {"Quantisation",
          {
              {"ConvInteger", 10, conv_integer, "1 to 3 spatial axes"},
              {"DequantizeLinear", 10, dequantize_linear},
              {"DynamicQuantizeLinear", 11, dynamic_quantize_linear},
              {"MatMulInteger", 10, matmul_integer},
              {"QLinearConv", 10, quantized_conv, "1 to 3 spatial axes"},
              {"QLinearMatMul", 10, quantized_matmul},
              {"QuantizeLinear", 10, quantize_linear},
          }};
}

}  // namespace onnxc
