#include "passes/quantized/packed_array.h"

#include <algorithm>
#include <bit>

#include "ir/block_product.h"
#include "ir/coordinates.h"

namespace onnxc {
namespace {

bool are_exact_halves(const Tensor& floats) {
  for (int64_t i = 0, size = floats.size(); i < size; ++i)
    if (narrow(floats.at(i), ElementType::Float16) != floats.at(i)) return false;
  return true;
}

/// Calls `use` with a function from an offset to the integer there. Codes are bytes and may number
/// billions, so those are read without `Tensor::at`.
template <typename Use>
auto with_integers(const Tensor& tensor, const Use& use) {
  const auto directly = [&](auto elements) {
    return use([elements](int64_t offset) { return int64_t{elements[offset]}; });
  };
  if (tensor.type().element == ElementType::Int8) return directly(tensor.elements<int8_t>());
  if (tensor.type().element == ElementType::UInt8) return directly(tensor.elements<uint8_t>());
  return use([&](int64_t offset) { return tensor.at(offset).integer(); });
}

/// Returns the least interval that holds the integers and 0.
Interval range_of_values(const Tensor& integers) {
  return with_integers(integers, [size = integers.size()](const auto& integer_at) {
    Interval range{0, 0};
    for (int64_t i = 0; i < size; ++i)
      range = {std::min(range.min, integer_at(i)), std::max(range.max, integer_at(i))};
    return range;
  });
}

}  // namespace

PackedArray::PackedArray(Source source, ElementType word, int bits, bool is_signed)
    : source_(std::move(source)), word_(word), bits_(bits), is_signed_(is_signed) {}

std::optional<PackedArray> PackedArray::plan(Source source) {
  using enum ElementType;
  const ElementType type = source.tensor.type().element;
  if (type == Float64 || type == UInt64) return std::nullopt;
  if (is_float(type)) {
    const ElementType word = are_exact_halves(source.tensor) ? Float16 : Float32;
    return PackedArray(std::move(source), word, 8 * byte_size(word), true);
  }
  const auto [least, most] = range_of_values(source.tensor);
  for (const int bits : {2, 4, 8, 16}) {
    const int64_t lowest = least < 0 ? -(1 << (bits - 1)) : 0;
    if (lowest <= least && most < lowest + (1 << bits))
      return PackedArray(std::move(source), Int32, bits, least < 0);
  }
  return std::nullopt;
}

PackedArray PackedArray::of_floats(Source source) {
  const auto is_bfloat16 = [](float value) {
    return (std::bit_cast<uint32_t>(value) & 0xFFFF) == 0;
  };
  if (std::ranges::all_of(source.tensor.elements<float>(), is_bfloat16))
    return {std::move(source), ElementType::UInt16, 16, false};
  return plan(std::move(source)).value();
}

TensorType PackedArray::stored_type() const {
  const FixedShape& shape = source_.shape;
  Shape stored(shape.begin(), shape.end() - 2);
  stored.insert(stored.end(), {ceil_div(shape.back(), kColumnsInGroup),
                               ceil_div(shape.end()[-2], entries_in_word()), kColumnsInGroup});
  return {word_, stored};
}

template <typename WordAt>
Tensor PackedArray::arrange(const WordAt& word_at) const {
  const FixedShape& shape = source_.shape;
  const FixedShape& strides = source_.strides;
  const size_t k_axis = shape.size() - 2;
  const int64_t entries = entries_in_word();
  const int64_t words = ceil_div(shape[k_axis], entries);
  const int64_t groups = ceil_div(shape.back(), kColumnsInGroup);

  // These describe the first column of the current line of words.
  int64_t from = 0;
  int64_t first_column = 0;
  int64_t count = 0;
  return Tensor::generate(stored_type(), [&](int64_t offset) {
    const int64_t lane = offset % kColumnsInGroup;
    if (const int64_t line = offset / kColumnsInGroup; lane == 0) {
      const int64_t k = line % words * entries;
      first_column = line / words % groups * kColumnsInGroup;
      count = std::min(entries, shape[k_axis] - k);
      from = source_.first + k * strides[k_axis] + first_column * strides.back();
      int64_t matrix = line / words / groups;
      for (size_t axis = k_axis; axis-- > 0; matrix /= shape[axis])
        from += matrix % shape[axis] * strides[axis];
    }
    return first_column + lane < shape.back() ? word_at(from + lane * strides.back(), count)
                                              : Scalar{};
  });
}

Tensor PackedArray::pack() const {
  if (has_upper_halves()) {
    return arrange([floats = source_.tensor.elements<float>()](int64_t from, int64_t) {
      return Scalar::from_integer(std::bit_cast<uint32_t>(floats[from]) >> 16);
    });
  }
  if (is_float(word_))
    return arrange([&](int64_t from, int64_t) { return source_.tensor.at(from); });
  const int64_t stride = source_.strides.end()[-2];
  return with_integers(source_.tensor, [&](const auto& integer_at) {
    return arrange([&](int64_t from, int64_t count) {
      int64_t word = 0;
      for (int64_t i = 0; i < count; ++i)
        word |= (integer_at(from + i * stride) & ((1 << bits_) - 1)) << (i * bits_);
      return narrow(Scalar::from_integer(word), word_);
    });
  });
}

Expr PackedArray::read(const GraphBuilder& b, ValueId stored, const Coordinates& at) const {
  Coordinates entry = at;
  entry.end()[-2] = block_number(at.end()[-2], source_.block);
  entry = broadcast_coordinates(entry, to_shape(source_.shape));
  const Expr& k = entry.end()[-2];
  const Expr& n = entry.back();
  const Expr word = b.read(stored, joined({entry.begin(), entry.end() - 2},
                                          {n / kColumnsInGroup, block_number(k, entries_in_word()),
                                           n % kColumnsInGroup}));
  if (has_upper_halves())
    return bitcast(cast(word, ElementType::Int32) << 16, ElementType::Float32);
  return is_float(word_) ? cast(word, ElementType::Float32)
                         : entry_of_word(word, k, bits_, is_signed_);
}

}  // namespace onnxc
