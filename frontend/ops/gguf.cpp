// GGUF stores a tensor as blocks of bytes. In every format, an element is a small integer code
// times a scale, and perhaps plus an offset. A group of neighbours shares those two.

#include "frontend/ops/gguf.h"

#include <algorithm>
#include <array>

#include "frontend/ops/conversions.h"
#include "frontend/ops/elementwise.h"

namespace onnxc {
namespace {

/// A PackedBlock reads the fields of one block, by the position of their first byte. Integers come
/// as Int32, and floats as Float32.
class PackedBlock {
 public:
  /// `blocks` has a row of bytes for each block.
  PackedBlock(OpBuilder& b, ValueId blocks, Expr row)
      : b_(b), blocks_(blocks), row_(std::move(row)) {}

  Expr byte(const Expr& at) const { return cast(stored(at), ElementType::Int32); }
  Expr signed_byte(const Expr& at) const { return (byte(at) ^ 128) - 128; }
  Expr half(int at) const {
    return cast(bitcast(cast(pair(at), ElementType::UInt16), ElementType::Float16),
                ElementType::Float32);
  }
  Expr single(int at) const {
    return bitcast(pair(at) | (pair(at + 2) << 16), ElementType::Float32);
  }

  /// Reads entry `i` of a list of narrow fields. The fields fill the lowest bits of `run` bytes,
  /// then the next bits of the same bytes, and move on to the next bytes once those are full.
  Expr field(int first, int bits, int run, const Expr& i) const {
    const int planes = 8 / bits;
    const Expr shift = number_of(i / run % planes * bits, ElementType::Int32);
    return (byte(first + i / (run * planes) * run + i % run) >> shift) & ((1 << bits) - 1);
  }

  Expr look_up(const std::vector<int8_t>& table, const Expr& entry) const {
    const ValueId stored = b_.constant(Tensor::from({ElementType::Int8, {table.size()}}, table));
    return cast(b_.read(stored, {cast(entry, ElementType::Index)}), ElementType::Int32);
  }

 private:
  Expr stored(const Expr& at) const { return b_.read(blocks_, {row_, at}); }
  Expr pair(int at) const { return byte(at) | (byte(at + 1) << 8); }

  OpBuilder& b_;
  ValueId blocks_;
  Expr row_;
};

/// An element is `code * scale + offset`. The code fits an Int8.
struct CodedElement {
  Expr code;
  Expr scale;
  std::optional<Expr> offset = std::nullopt;
};

Expr as_float32(const Expr& integer) { return cast(integer, ElementType::Float32); }

// Each of the next functions decodes element `i` of a block.

CodedElement q1_0(const PackedBlock& x, const Expr& i) {
  return {x.field(2, 1, 1, i) * 2 - 1, x.half(0)};
}
CodedElement q2_0(const PackedBlock& x, const Expr& i) {
  return {x.field(2, 2, 1, i) - 1, x.half(0)};
}
CodedElement q4_0(const PackedBlock& x, const Expr& i) {
  return {x.field(2, 4, 16, i) - 8, x.half(0)};
}
CodedElement q4_1(const PackedBlock& x, const Expr& i) {
  return {x.field(4, 4, 16, i), x.half(0), x.half(2)};
}
CodedElement q5_0(const PackedBlock& x, const Expr& i) {
  return {x.field(6, 4, 16, i) + x.field(2, 1, 1, i) * 16 - 16, x.half(0)};
}
CodedElement q5_1(const PackedBlock& x, const Expr& i) {
  return {x.field(8, 4, 16, i) + x.field(4, 1, 1, i) * 16, x.half(0), x.half(2)};
}
CodedElement q8_0(const PackedBlock& x, const Expr& i) { return {x.signed_byte(2 + i), x.half(0)}; }
CodedElement q8_1(const PackedBlock& x, const Expr& i) { return {x.signed_byte(4 + i), x.half(0)}; }

// In the K formats, each group multiplies the block's scale and offset by small integers.

CodedElement q2_k(const PackedBlock& x, const Expr& i) {
  const Expr factors = x.byte(i / 16);
  return {x.field(16, 2, 32, i), x.half(80) * as_float32(factors & 15),
          -x.half(82) * as_float32(factors >> 4)};
}
CodedElement q3_k(const PackedBlock& x, const Expr& i) {
  const Expr factor = x.field(96, 4, 8, i / 16) + x.field(104, 2, 4, i / 16) * 16 - 32;
  return {x.field(32, 2, 32, i) + x.field(0, 1, 32, i) * 4 - 4, x.half(108) * as_float32(factor)};
}
CodedElement with_six_bit_factors(const PackedBlock& x, const Expr& i, const Expr& code) {
  // The first four groups have a byte each, whose top bits complete the nibbles of the last four.
  const auto factor = [&](int first, int nibble) {
    const Expr own = x.byte(first + i / 32 % 4);
    const Expr low = (x.byte(12 + i / 32 % 4) >> (4 * nibble)) & 15;
    return as_float32(select(i < 128, own & 63, low + (own >> 6) * 16));
  };
  return {code, x.half(0) * factor(4, 0), -x.half(2) * factor(8, 1)};
}
CodedElement q4_k(const PackedBlock& x, const Expr& i) {
  return with_six_bit_factors(x, i, x.field(16, 4, 32, i));
}
CodedElement q5_k(const PackedBlock& x, const Expr& i) {
  return with_six_bit_factors(x, i, x.field(48, 4, 32, i) + x.field(16, 1, 32, i) * 16);
}
CodedElement q6_k(const PackedBlock& x, const Expr& i) {
  return {x.field(0, 4, 64, i) + x.field(128, 2, 32, i) * 16 - 32,
          x.half(208) * as_float32(x.signed_byte(192 + i / 16))};
}
CodedElement q8_k(const PackedBlock& x, const Expr& i) {
  return {x.signed_byte(4 + i), x.single(0)};
}

/// A byte holds up to five ternary digits as a fraction of 256, in runs of 32, 16 and 4 bytes.
CodedElement tq1_0(const PackedBlock& x, const Expr& i) {
  const Expr at = select(i < 160, i % 32, select(i < 240, 32 + i % 16, 48 + i % 4));
  const Expr digit = select(i < 160, i / 32, select(i < 240, i / 16 - 10, i / 4 - 60));
  const Expr fraction = (x.byte(at) * x.look_up({1, 3, 9, 27, 81}, digit)) & 255;
  return {((fraction * 3) >> 8) - 1, x.half(52)};
}
CodedElement tq2_0(const PackedBlock& x, const Expr& i) {
  return {x.field(0, 2, 32, i) - 1, x.half(64)};
}

Expr nonlinear_code(const PackedBlock& x, const Expr& nibble) {
  return x.look_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                   nibble);
}
CodedElement iq4_nl(const PackedBlock& x, const Expr& i) {
  return {nonlinear_code(x, x.field(2, 4, 16, i)), x.half(0)};
}
CodedElement iq4_xs(const PackedBlock& x, const Expr& i) {
  const Expr factor = x.field(4, 4, 1, i / 32) + x.field(2, 2, 1, i / 32) * 16 - 32;
  return {nonlinear_code(x, x.field(8, 4, 16, i)), x.half(0) * as_float32(factor)};
}

/// The code is twice the 4-bit float, which makes it whole. The scales are halved to match.
Expr doubled_float4(const PackedBlock& x, const Expr& nibble) {
  return x.look_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, nibble);
}
CodedElement mxfp4(const PackedBlock& x, const Expr& i) {
  // The scale is 2 to the power of `exponent - 128`, which is subnormal for the lowest two.
  const Expr exponent = x.byte(0);
  const Expr bits = select(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23);
  return {doubled_float4(x, x.field(1, 4, 16, i)), bitcast(bits, ElementType::Float32)};
}
CodedElement nvfp4(const PackedBlock& x, const Expr& i) {
  // The scale is an unsigned float of 4 exponent bits and 3 mantissa bits. Its NaN counts as 0.
  const Expr bits = x.byte(i / 16);
  const Expr exponent = (bits >> 3) & 15;
  const Expr units = ((bits & 7) + min(exponent, 1) * 8) << max(exponent - 1, 0);
  return {doubled_float4(x, x.field(4, 4, 8, i)),
          as_float32(select(equal(bits, 127), 0, units)) * 0x1p-10};
}

struct BlockFormat {
  std::string_view name;
  int64_t elements;  ///< A block decodes to this many elements.
  int64_t bytes;
  int64_t group;  ///< This many neighbours share a scale and an offset.
  CodedElement (*decode)(const PackedBlock& x, const Expr& i);
};

constexpr auto kBlockFormats = std::to_array<BlockFormat>({
    {"gguf:q1_0", 128, 18, 128, q1_0},   {"gguf:q2_0", 64, 18, 64, q2_0},
    {"gguf:q4_0", 32, 18, 32, q4_0},     {"gguf:q4_1", 32, 20, 32, q4_1},
    {"gguf:q5_0", 32, 22, 32, q5_0},     {"gguf:q5_1", 32, 24, 32, q5_1},
    {"gguf:q8_0", 32, 34, 32, q8_0},     {"gguf:q8_1", 32, 36, 32, q8_1},
    {"gguf:q2_k", 256, 84, 16, q2_k},    {"gguf:q3_k", 256, 110, 16, q3_k},
    {"gguf:q4_k", 256, 144, 32, q4_k},   {"gguf:q5_k", 256, 176, 32, q5_k},
    {"gguf:q6_k", 256, 210, 16, q6_k},   {"gguf:q8_k", 256, 292, 256, q8_k},
    {"gguf:tq1_0", 256, 54, 256, tq1_0}, {"gguf:tq2_0", 256, 66, 256, tq2_0},
    {"gguf:iq4_nl", 32, 18, 32, iq4_nl}, {"gguf:iq4_xs", 256, 136, 32, iq4_xs},
    {"gguf:mxfp4", 32, 17, 32, mxfp4},   {"gguf:nvfp4", 64, 36, 16, nvfp4},
});

const BlockFormat& read_block_format(OpContext& op) {
  const auto name = op.attribute<std::string>("format");
  std::vector<std::string> names;
  for (const BlockFormat& format : kBlockFormats) {
    if (format.name == name) return format;
    names.emplace_back(format.name);
  }
  throw Unsupported("format is {}, and only these are supported: {}", quote(name),
                    quote_list(names));
}

}  // namespace

Results dequantize_packed(OpContext& op) {
  OpBuilder& b = op.b;
  const BlockFormat& format = read_block_format(op);
  const Shape shape = b.valid(to_shape(op.attribute<Integers>("shape")));
  require(!shape.empty() && shape.back().is_multiple_of(format.elements),
          "the last extent of the shape {} must be a multiple of the block's {} elements",
          to_string(shape), format.elements);
  const ModelType type(op.integer("output_dtype", 1));
  require(is_float(type.element), "output_dtype must be a floating-point type");
  const ValueId bytes = op.input(0);
  require(b.type(bytes).element == ElementType::UInt8, "the input must hold uint8");
  const Extent count = element_count(shape) / format.elements;
  const ValueId blocks =
      b.reshape(b.conform(bytes, {count * format.bytes},
                          {"the shape {} takes a list of {} bytes", shape, count * format.bytes}),
                {count, format.bytes});

  // Maps a part of each `step`th element of every row.
  const auto decoded = [&](int64_t step, const std::function<Expr(const CodedElement&)>& part) {
    Shape parts = shape;
    parts.back() = shape.back() / step;
    const int64_t per_block = format.elements / step;
    const ValueId by_block = b.map({count, per_block}, [&](const Coordinates& at) {
      return part(format.decode({b, blocks, at[0]}, at[1] * step));
    });
    return b.reshape(by_block, parts);
  };
  const ValueId codes =
      decoded(1, [](const CodedElement& x) { return cast(x.code, ElementType::Int8); });
  const ValueId scales = decoded(format.group, &CodedElement::scale);
  const int last = static_cast<int>(shape.size()) - 1;
  const ValueId scaled =
      b.dequantize(codes, {.scale = scales, .axis = last, .block = format.group});
  if (!format.decode({b, blocks, 0}, 0).offset) return converted_result(op, scaled, type);

  const ValueId offsets = decoded(format.group, [](const CodedElement& x) { return *x.offset; });
  const ValueId sums = b.map(shape, [&](Coordinates at) {
    const Expr product = b.read(scaled, at);
    at.back() = at.back() / format.group;
    return product + b.read(offsets, at);
  });
  return converted_result(op, sums, type);
}

}  // namespace onnxc
