#include "ir/tensor.h"

#include <algorithm>
#include <type_traits>

namespace onnxc {
namespace {

struct Half {
  uint16_t bits;
};

/// Calls `function` with a zero of the C++ type that stores `type`.
template <typename Function>
decltype(auto) with_storage_type(ElementType type, Function function) {
  using enum ElementType;
  switch (type) {
    case Bool:
    case UInt8: return function(uint8_t{});
    case Int8: return function(int8_t{});
    case Int16: return function(int16_t{});
    case Int32: return function(int32_t{});
    case Int64: return function(int64_t{});
    case UInt16: return function(uint16_t{});
    case UInt32: return function(uint32_t{});
    case UInt64: return function(uint64_t{});
    case Float16: return function(Half{});
    case Float32: return function(float{});
    case Float64: return function(double{});
    case Index: break;
  }
  throw InternalError("a tensor cannot hold indices");
}

}  // namespace

Tensor::Tensor(TensorType type, Bytes bytes)
    : type_(std::move(type)),
      shape_(typical(type_.shape)),
      bytes_(std::make_shared<const Bytes>(std::move(bytes))) {
  check(std::ssize(*bytes_) == type_.bytes(), "a tensor's bytes match its type");
}

Scalar Tensor::at(int64_t offset) const {
  return with_storage_type(type_.element, [&]<typename T>(T value) {
    std::memcpy(&value, bytes_->data() + offset * sizeof(T), sizeof(T));
    if constexpr (std::is_same_v<T, Half>)
      return Scalar::from_float(from_half_bits(value.bits));
    else if constexpr (std::is_floating_point_v<T>)
      return Scalar::from_float(value);
    else
      return narrow(Scalar::from_integer(static_cast<int64_t>(value)), type_.element);
  });
}

double Tensor::float_at(int64_t offset) const {
  const Scalar value = at(offset);
  if (is_float(type_.element)) return value.floating();
  if (is_unsigned(type_.element))
    return static_cast<double>(static_cast<uint64_t>(value.integer()));
  return static_cast<double>(value.integer());
}

void Tensor::write(Bytes& bytes, ElementType type, int64_t offset, Scalar value) {
  with_storage_type(type, [&]<typename T>(T stored) {
    if constexpr (std::is_same_v<T, Half>)
      stored.bits = to_half_bits(value.floating());
    else if constexpr (std::is_floating_point_v<T>)
      stored = static_cast<T>(value.floating());
    else
      stored = static_cast<T>(value.integer());
    std::memcpy(bytes.data() + offset * sizeof(T), &stored, sizeof(T));
  });
}

Tensor Tensor::reshaped(Shape shape) const {
  check(element_count(shape) == size(), "a reshape keeps the size");
  Tensor result = *this;
  result.shape_ = typical(shape);
  result.type_.shape = std::move(shape);
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  return type_ == other.type_ && (bytes_ == other.bytes_ || *bytes_ == *other.bytes_);
}

Tensor to_layout(const Tensor& tensor, Layout layout) {
  if (!layout.is_blocked()) return tensor;
  const TensorType stored = stored_type(tensor.type(), layout);
  const int64_t block = layout.channel_block;
  const int64_t images = tensor.shape()[0];
  const int64_t channels = tensor.shape()[kChannelAxis];
  const int64_t blocks = ceil_div(channels, block);
  const int64_t pixels = element_count(std::span(tensor.shape()).subspan(kFirstSpatialAxis));
  return Tensor::generate(stored, [&](int64_t offset) {
    const int64_t pixel = offset / block % pixels;
    const int64_t plane = offset / block / pixels;
    const int64_t image = layout.has_batch_inside ? plane % images : plane / blocks;
    const int64_t channel =
        (layout.has_batch_inside ? plane / images : plane % blocks) * block + offset % block;
    if (channel >= channels) return Scalar();
    return tensor.at((image * channels + channel) * pixels + pixel);
  });
}

Tensor from_layout(const Tensor& stored, const TensorType& type, Layout layout) {
  if (!layout.is_blocked()) return stored;
  const int64_t block = layout.channel_block;
  const int64_t images = type.shape[0].fixed();
  const int64_t channels = type.shape[kChannelAxis].fixed();
  const int64_t pixels = element_count(std::span(type.shape).subspan(kFirstSpatialAxis)).fixed();
  return Tensor::generate(type, [&](int64_t offset) {
    const int64_t image = offset / pixels / channels;
    const int64_t channel = offset / pixels % channels;
    const int64_t plane = layout.has_batch_inside
                              ? channel / block * images + image
                              : image * ceil_div(channels, block) + channel / block;
    return stored.at((plane * pixels + offset % pixels) * block + channel % block);
  });
}

}  // namespace onnxc
