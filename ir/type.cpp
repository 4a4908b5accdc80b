#include "ir/type.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/error.h"

namespace onnxc {

int byte_size(ElementType type) {
  using enum ElementType;
  switch (type) {
    case Bool:
    case Int8:
    case UInt8: return 1;
    case Int16:
    case UInt16:
    case Float16: return 2;
    case Int32:
    case UInt32:
    case Float32: return 4;
    case Int64:
    case UInt64:
    case Float64: return 8;
    case Index: break;
  }
  throw InternalError("an index has no size in memory");
}

std::string_view to_string(ElementType type) {
  using enum ElementType;
  switch (type) {
    case Bool: return "bool";
    case Int8: return "int8";
    case Int16: return "int16";
    case Int32: return "int32";
    case Int64: return "int64";
    case UInt8: return "uint8";
    case UInt16: return "uint16";
    case UInt32: return "uint32";
    case UInt64: return "uint64";
    case Float16: return "float16";
    case Float32: return "float32";
    case Float64: return "float64";
    case Index: return "index";
  }
  throw InternalError("unknown element type");
}

bool is_fixed(std::span<const Extent> shape) {
  return std::ranges::all_of(shape, &Extent::is_fixed);
}

FixedShape fixed(std::span<const Extent> shape) {
  FixedShape result(shape.size());
  std::ranges::transform(shape, result.begin(), &Extent::fixed);
  return result;
}

FixedShape typical(std::span<const Extent> shape) {
  FixedShape result(shape.size());
  std::ranges::transform(shape, result.begin(), &Extent::typical);
  return result;
}

int64_t element_count(std::span<const int64_t> shape) {
  return element_count(to_shape(shape)).fixed();
}

Extent element_count(std::span<const Extent> shape) {
  if (shape.size() > kMaxAxes)
    throw UserError("a shape has {} axes, which is too many", shape.size());
  // Extents of zero do not count toward the limit, so that any part of a valid shape is valid too.
  int64_t count = 1;
  Extent open = 1;
  for (const Extent& extent : shape) {
    if (extent.bounds().max < 0)
      throw UserError("the shape {} has a negative extent", to_string(shape));
    if (extent.is_open()) {
      open *= extent;
    } else if (__builtin_mul_overflow(count, std::max<int64_t>(extent.fixed(), 1), &count) ||
               count > kMaxElements) {
      throw UserError("the shape {} is too large: a tensor holds at most 2^40 elements",
                      to_string(shape));
    }
  }
  return std::ranges::count(shape, Extent(0)) > 0 ? 0 : open * count;
}

std::string to_string(std::span<const int64_t> shape) { return to_string(to_shape(shape)); }

std::string to_string(std::span<const Extent> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", to_string(type.element), to_string(type.shape));
}

TensorType stored_type(const TensorType& type, Layout layout) {
  if (!layout.is_blocked()) return type;
  TensorType stored = type;
  stored.shape.at(kChannelAxis) = ceil_div(type.shape.at(kChannelAxis), layout.channel_block);
  stored.shape.push_back(layout.channel_block);
  if (layout.has_batch_inside) std::swap(stored.shape[0], stored.shape[kChannelAxis]);
  return stored;
}

bool is_row_major(const TensorType& type, Layout layout) {
  if (!layout.is_blocked()) return true;
  return (!layout.has_batch_inside || type.shape[0] == 1) &&
         type.shape[kChannelAxis].is_multiple_of(layout.channel_block) &&
         element_count(std::span(type.shape).subspan(kFirstSpatialAxis)) == 1;
}

}  // namespace onnxc
