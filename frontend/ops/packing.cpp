// Pack and Unpack treat each line along an axis as a stream of bits, with the lowest bit first.
// Codes are the digits of a group's number, and the numbers lie end to end in the stream's words.

#include <bit>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/gguf.h"

namespace onnxc {
namespace {

struct CodeGroups {
  int64_t radix = 2;
  std::vector<int64_t> powers;  ///< Each code of a group is multiplied by one of these.
  int bits = 1;                 ///< A group's number takes this many bits.

  int64_t size() const { return std::ssize(powers); }
  ElementType number_type() const { return bits <= 32 ? ElementType::UInt32 : ElementType::UInt64; }
  Expr power(OpBuilder& b, const Expr& digit) const {
    if (size() == 1) return literal(number_type(), 1);
    const auto power_at = [&](int64_t i) { return Scalar::from_integer(powers[i]); };
    return b.read(b.constant(Tensor::generate({number_type(), {size()}}, power_at)), {digit});
  }
};

CodeGroups read_code_groups(OpContext& op) {
  const std::optional<int64_t> bits = op.optional_attribute<int64_t>("bits");
  const std::optional<int64_t> radix = op.optional_attribute<int64_t>("radix");
  const std::optional<int64_t> size = op.optional_attribute<int64_t>("group_size");
  require(bits ? !radix && !size : radix && size,
          "either bits must be given, or both radix and group_size");
  require(bits ? 1 <= *bits && *bits <= 8 : 2 <= *radix && *radix <= 256 && *size > 0,
          "bits must be 1 to 8, radix 2 to 256, and group_size positive");
  CodeGroups groups{bits ? int64_t{1} << *bits : *radix};
  int64_t power = 1;
  for (; groups.size() < size.value_or(1); power *= groups.radix) {
    require(power <= INT64_MAX / groups.radix,
            "radix to the power of group_size must fit an int64");
    groups.powers.push_back(power);
  }
  groups.bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(power - 1)));
  return groups;
}

int word_bits(ElementType type) {
  require(type == ElementType::UInt8 || type == ElementType::UInt32,
          "the words must be uint8 or uint32, but are {}", to_string(type));
  return 8 * byte_size(type);
}

/// Takes a stream that `x` holds along `axis` in pieces of `from` bits. Returns the piece at `at`
/// of the same stream, cut into pieces of `to` bits. `type` must hold either kind of piece.
Expr recut_piece(const OpBuilder& b, ValueId x, Coordinates at, int axis, int from, int to,
                 ElementType type) {
  // `from` new pieces span `to` old ones. Counting bits only within such a span avoids overflow.
  const Expr start = at[axis] % from * to;
  const Expr first = at[axis] / from * to + start / from;
  const Expr skipped = start % from;
  const auto old_piece = [&](int i) {
    at[axis] = first + i;
    return cast(b.read(x, at), type);
  };
  Expr piece = old_piece(0) >> number_of(skipped, type);
  for (int i = 1; i * from - skipped.bounds().max < to; ++i) {
    const Expr shift = i * from - skipped;
    piece = piece | select(shift < to, old_piece(i) << number_of(min(shift, to - 1), type), 0);
  }
  return piece & static_cast<int64_t>(UINT64_MAX >> (64 - to));
}

Results pack_codes(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId codes = op.input(0);
  require(b.type(codes).element == ElementType::UInt8, "the codes must be uint8");
  const CodeGroups groups = read_code_groups(op);
  const ElementType word = element_type_of(op.integer("output_type", 2));
  const int width = word_bits(word);
  Shape shape = b.shape(codes);
  const int axis = resolve_axis(op.integer("axis", -1), std::ssize(shape));

  // The digits and the bits past the end of a line read as zeros.
  shape[axis] = ceil_div(shape[axis], groups.size());
  const auto term = [&](Coordinates at, const Coordinates& digit) {
    at[axis] = at[axis] * groups.size() + digit[0];
    return cast(b.read(codes, at), groups.number_type()) * groups.power(b, digit[0]);
  };
  const ValueId numbers =
      groups.size() == 1 ? codes : b.reduce(Combiner::Sum, shape, {groups.size()}, term);
  shape[axis] = ceil_div(shape[axis] * groups.bits, width);
  return b.map(shape, [&](const Coordinates& at) {
    return cast(recut_piece(b, numbers, at, axis, groups.bits, width, groups.number_type()), word);
  });
}

Results unpack_codes(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId words = op.input(0);
  const int width = word_bits(b.type(words).element);
  const CodeGroups groups = read_code_groups(op);
  Shape shape = b.shape(words);
  const int axis = resolve_axis(op.integer("axis", -1), std::ssize(shape));
  const Extent count = b.valid({b.size_of(op.entry(1), {"count"})})[0];
  const Extent needed = ceil_div(ceil_div(count, groups.size()) * groups.bits, width);
  b.equate(shape[axis], needed,
           {"{} codes take {} words, but there are {}", count, needed, shape[axis]});

  shape[axis] = count;
  return b.map(shape, [&](Coordinates at) {
    const Expr digit = at[axis] % groups.size();
    at[axis] = at[axis] / groups.size();
    const Expr number = recut_piece(b, words, at, axis, width, groups.bits, groups.number_type());
    return cast(number / groups.power(b, digit) % groups.radix, ElementType::UInt8);
  });
}

}  // namespace

OperatorFamily packing_operators() {
  return {"Packed bits",
          {
              {"DequantizePacked", 29, dequantize_packed, "Not the formats IQ1, IQ2 and IQ3"},
              {"Pack", 29, pack_codes},
              {"Unpack", 29, unpack_codes},
          }};
}

}  // namespace onnxc
