// These operators take weights of a few bits, with a scale for each block. The codes are unpacked
// to a byte each here, and `keep_weights_packed` packs them again in the order that kernels want.

#include <array>
#include <ranges>

#include "frontend/ops/conversions.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"
#include "frontend/ops/products.h"
#include "frontend/ops/quantization.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

int read_bits(OpContext& op) {
  const int64_t bits = op.integer("bits", 4);
  require(2 <= bits && bits <= 8, "bits must lie between 2 and 8, but is {}", bits);
  return static_cast<int>(bits);
}

int64_t read_positive(OpContext& op, std::string_view name) {
  const auto number = op.attribute<int64_t>(name);
  require(0 < number && number <= kLargestRunTimeIndex, "{} must lie between 1 and 2^30, but is {}",
          name, number);
  return number;
}

Tensor read_bytes(OpContext& op, int position, int64_t count) {
  Tensor bytes = op.known_input(position, Types::Integer);
  require(bytes.type().element == ElementType::UInt8 && bytes.size() == count,
          "input {} must hold {} uint8, but is {}", position, count, to_string(bytes.type()));
  return bytes;
}

/// Reads fields of the given shape. Each row along the last axis starts at a whole byte.
ValueId read_fields(OpContext& op, int position, int bits, FixedShape shape) {
  const int64_t length = shape.back();
  const int64_t row_bytes = ceil_div(length * bits, 8);
  const int64_t rows = element_count(std::span(shape).first(shape.size() - 1));
  const Tensor packed = read_bytes(op, position, element_count(FixedShape{rows, row_bytes}));
  const TensorType type{ElementType::UInt8, to_shape(shape)};
  if (length * bits % 8 == 0)
    return op.region().add_stored(unpack_bits(packed.bytes(), bits, type));
  Bytes fields;
  fields.reserve(element_count(shape));
  for (int64_t row = 0; row < rows; ++row) {
    const Tensor line = unpack_bits(packed.bytes().subspan(row * row_bytes, row_bytes), bits,
                                    {ElementType::UInt8, {length}});
    fields.insert(fields.end(), line.bytes().begin(), line.bytes().end());
  }
  return op.region().add_stored({type, std::move(fields)});
}

ValueId middle_code(OpBuilder& b, int bits) {
  return b.constant(
      Tensor::from({ElementType::UInt8, {}}, std::vector<uint8_t>(1, 1 << (bits - 1))));
}

/// Older files flatten the parameters.
ValueId read_parameters(OpContext& op, int position, const Shape& shape) {
  const ValueId given = op.input(position, Types::Float);
  op.b.equate(op.b.type(given).size(), element_count(shape),
              {"the scales and zero points must have the shape {}", shape});
  return op.b.reshape(given, shape);
}

/// Multiplies input 0 by `weights`, which are Float32 [K, N]. To round those for a float16 input
/// would cost both time and digits.
ValueId times_weights(OpContext& op, ValueId weights,
                      FactorRounding rounding = FactorRounding::None) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Float);
  const ValueId rows = converted(b, x, ElementType::Float32);
  b.set_label("matmul");
  const ValueId product = matrix_product(b, rows, weights, rounding);
  b.set_label("");
  return converted(b, product, b.type(x).element);
}

/// Gives each of K the parameters of the block that `g_idx` names for it.
void regroup(OpContext& op, Quantization& quantization, const Shape& codes, int64_t depth) {
  OpBuilder& b = op.b;
  const ValueId groups = op.input(4, Types::Integer);
  require(b.type(groups).rank() == 1 && always_at_most(depth, b.shape(groups)[0]),
          "g_idx must list a block for each of K");
  const Extent blocks = codes[1] / quantization.block;
  if (const std::optional<Tensor> known = op.if_known(groups)) {
    const auto is_in_order = [&](int64_t k) {
      return known->at(k).integer() == k / quantization.block;
    };
    if (std::ranges::all_of(std::views::iota(int64_t{0}, depth), is_in_order)) return;
  }
  op.check_indices(groups, {"g_idx", {0, blocks - 1}});
  for (ValueId* parameter : {&*quantization.scale, &*quantization.zero_point}) {
    if (b.type(*parameter).rank() == 0) continue;
    *parameter = b.map(codes, [&](const Coordinates& at) {
      return b.read(*parameter, {at[0], coordinate_of(b.read(groups, {at[1]}), blocks)});
    });
  }
  quantization.block = 1;
}

Results matmul_n_bits(OpContext& op) {
  OpBuilder& b = op.b;
  b.set_label("");
  // A level only permits a less exact product. Those below 4 name types that would gain no speed.
  const FactorRounding rounding =
      op.integer("accuracy_level", 0) == 4 ? FactorRounding::Int8Blocks : FactorRounding::None;
  if (op.flag("weight_prepacked")) throw Unsupported("weight_prepacked is not supported");
  const int64_t depth = read_positive(op, "K");
  const int64_t columns = read_positive(op, "N");
  const int64_t block = read_positive(op, "block_size");
  const int64_t blocks = ceil_div(depth, block);
  const int bits = read_bits(op);

  const ValueId codes = read_fields(op, 1, bits, {columns, blocks * block});
  Quantization quantization{read_parameters(op, 2, {columns, blocks}), middle_code(b, bits), 1,
                            block};
  if (op.has_input(3))
    quantization.zero_point = is_float(b.type(op.input(3)).element)
                                  ? read_parameters(op, 3, {columns, blocks})
                                  : read_fields(op, 3, bits, {columns, blocks});
  if (op.has_input(4)) regroup(op, quantization, b.shape(codes), depth);
  const ValueId rows =
      sliced(b, dequantized_to_float32(b, codes, quantization), 1, {.count = depth});
  const ValueId product = times_weights(op, transposed(b, rows, {1, 0}), rounding);
  if (!op.has_input(5)) return product;
  return binary(b, product, b.broadcastable(op.input_like(5, product), b.shape(product), "bias"),
                Op::Add);
}

/// These are the 16 numbers of bitsandbytes' two types, FP4 and NF4.
constexpr std::array<std::array<float, 16>, 2> kBnbCodebooks{
    {{0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F, -0.0F, -1 / 192.0F, -2 / 3.0F,
      -1, -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F},
     {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
      0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1}}};

/// Picks a number by the code's bits, since most targets would read a table lane by lane.
Expr codeword(std::span<const float> numbers, const Expr& code) {
  if (numbers.size() == 1) return literal(ElementType::Float32, numbers[0]);
  const size_t half = numbers.size() / 2;
  return select(equal(code & half, 0), codeword(numbers.first(half), code),
                codeword(numbers.last(half), code));
}

/// The blocks run on from one row of the weights into the next.
Results matmul_bnb4(OpContext& op) {
  OpBuilder& b = op.b;
  b.set_label("");
  op.ignore_attribute("training_mode");
  const int64_t depth = read_positive(op, "K");
  const int64_t columns = read_positive(op, "N");
  const int64_t block = read_positive(op, "block_size");
  const auto type = op.attribute<int64_t>("quant_type");
  require(type == 0 || type == 1, "quant_type must be 0 or 1, but is {}", type);
  const TensorType matrix{ElementType::UInt8, {columns, depth}};
  const int64_t count = matrix.size().fixed();

  // The earlier code lies in the upper half of a byte.
  const Tensor stored = read_bytes(op, 1, ceil_div(count, 2));
  Bytes swapped(stored.bytes().begin(), stored.bytes().end());
  for (std::byte& pair : swapped) pair = (pair >> 4) | (pair << 4);
  const ValueId codes = op.region().add_stored(unpack_bits(swapped, 4, matrix));
  const ValueId scales = read_parameters(op, 2, {ceil_div(count, block)});
  const ValueId rows = b.map(matrix.shape, [&](const Coordinates& at) {
    return codeword(kBnbCodebooks.at(type), cast(b.read(codes, at), ElementType::Int32)) *
           cast(b.read(scales, {flatten(at, matrix.shape) / block}), ElementType::Float32);
  });
  return times_weights(op, op.flag("transB", true) ? transposed(b, rows, {1, 0}) : rows);
}

/// Unlike Gather, this gives zeros for an index out of range.
Results gather_block_quantized(OpContext& op) {
  OpBuilder& b = op.b;
  b.set_label("gather");
  ValueId codes = op.input(0, Types::Number);
  const NarrowType* narrow = b.narrow_type(codes);
  const int bits = read_bits(op);
  FixedShape shape = fixed(b.shape(codes));
  require(!shape.empty(), "the data must have an axis");
  if (narrow == nullptr) {
    require(8 % bits == 0, "bits must be 2, 4 or 8, but is {}", bits);
    shape.back() *= 8 / bits;
    codes = read_fields(op, 0, bits, shape);
  }

  Quantization quantization{.axis =
                                resolve_axis(op.integer("quantize_axis", 1), std::ssize(shape))};
  int64_t& blocks = shape[quantization.axis];
  quantization.block = op.integer("block_size", 128);
  require(quantization.block >= 0, "block_size must not be negative");
  if (quantization.block == 0 || quantization.block > blocks)
    quantization.block = std::max<int64_t>(blocks, 1);
  blocks = ceil_div(blocks, quantization.block);
  quantization.scale = b.broadcastable(op.input(2, Types::Float), to_shape(shape), "scales");
  if (narrow == nullptr) {
    quantization.zero_point =
        op.has_input(3) ? read_fields(op, 3, bits, shape) : middle_code(b, bits);
  } else if (op.has_input(3)) {
    quantization.zero_point =
        b.broadcastable(op.input_like(3, codes), to_shape(shape), "zero points");
  }

  const ModelType type(b, op.input(2));
  op.set_narrow_result(type.narrow);
  const ValueId table = dequantized_to_float32(b, codes, quantization);
  const int axis = resolve_axis(op.integer("gather_axis", 0), std::ssize(shape));
  return converted(b, gathered(b, table, op.input(1, Types::Integer), axis), type.element);
}

}  // namespace

OperatorFamily microsoft_block_operators() {
  return {"Weights in blocks, in the domain `com.microsoft`",
          {
              {"GatherBlockQuantized", 1, gather_block_quantized},
              {"MatMulBnb4", 1, matmul_bnb4},
              {"MatMulNBits", 1, matmul_n_bits, "No `weight_prepacked`"},
          },
          kMicrosoftDomain};
}

}  // namespace onnxc
