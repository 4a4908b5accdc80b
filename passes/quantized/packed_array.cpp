#include "passes/quantized/packed_array.h"

#include <algorithm>

#include "ir/coordinates.h"

namespace onnxc {
namespace {

/// This is the widest vector of any target, and 16 words are a cache line.
constexpr int64_t kColumnsInGroup = 16;

bool are_exact_halves(const Tensor& floats) {
  for (int64_t i = 0, size = floats.size(); i < size; ++i)
    if (narrow(floats.at(i), ElementType::Float16) != floats.at(i)) return false;
  return true;
}

Interval range_of_values(const Tensor& integers) {
  Interval range{0, 0};
  for (int64_t i = 0, size = integers.size(); i < size; ++i) {
    const int64_t value = integers.at(i).integer();
    range = {std::min(range.min, value), std::max(range.max, value)};
  }
  return range;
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

TensorType PackedArray::stored_type() const {
  const FixedShape& shape = source_.shape;
  Shape stored(shape.begin(), shape.end() - 2);
  stored.insert(stored.end(), {ceil_div(shape.back(), kColumnsInGroup),
                               ceil_div(shape.end()[-2], entries_in_word()), kColumnsInGroup});
  return {word_, stored};
}

Tensor PackedArray::pack() const {
  const TensorType type = stored_type();
  const FixedShape stored = fixed(type.shape);
  const auto& [tensor, shape, strides, first, block] = source_;
  const size_t k_axis = shape.size() - 2;
  const int64_t words = stored[k_axis + 1];
  const int64_t groups = stored[k_axis];
  const int64_t entries = entries_in_word();

  return Tensor::generate(type, [&](int64_t offset) {
    const int64_t line = offset / kColumnsInGroup;
    const int64_t n = line / words % groups * kColumnsInGroup + offset % kColumnsInGroup;
    const int64_t k = line % words * entries;
    if (n >= shape.back()) return Scalar{};
    int64_t from = first + k * strides[k_axis] + n * strides.back();
    int64_t matrix = line / words / groups;
    for (size_t axis = k_axis; axis-- > 0; matrix /= shape[axis])
      from += matrix % shape[axis] * strides[axis];
    if (is_float(word_)) return tensor.at(from);

    int64_t word = 0;
    for (int64_t i = 0; i < std::min(entries, shape[k_axis] - k); ++i)
      word |= (tensor.at(from + i * strides[k_axis]).integer() & ((1 << bits_) - 1)) << (i * bits_);
    return narrow(Scalar::from_integer(word), word_);
  });
}

Expr PackedArray::read(const GraphBuilder& b, ValueId stored, const Coordinates& at) const {
  Coordinates entry = at;
  entry.end()[-2] = at.end()[-2] / source_.block;
  entry = broadcast_coordinates(entry, to_shape(source_.shape));
  const Expr& k = entry.end()[-2];
  const Expr& n = entry.back();
  const Expr word =
      b.read(stored, joined({entry.begin(), entry.end() - 2},
                            {n / kColumnsInGroup, k / entries_in_word(), n % kColumnsInGroup}));
  if (is_float(word_)) return cast(word, ElementType::Float32);
  const Expr below = k % entries_in_word() * bits_;
  if (is_signed_) return (word << cast(32 - bits_ - below, word_)) >> (32 - bits_);
  return (word >> cast(below, word_)) & ((1 << bits_) - 1);
}

}  // namespace onnxc
