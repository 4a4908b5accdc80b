#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "ir/extent.h"

namespace onnxc {

enum class ElementType {
  Bool,  ///< A Bool takes one byte in memory, and is 0 or 1.
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  /// A graph computes Float16 expressions in Float32, and rounds only at a Cast to Float16 and when
  /// it writes a tensor. A kernel can move, select and bitcast Float16, and cast it to and from
  /// Float32. If the target `computes_halves`, a kernel also has Add, Mul and MulAdd, which round.
  Float16,
  Float32,
  Float64,
  /// Index is the type of coordinates and offsets. It is signed, as wide as the target's addresses,
  /// and never stored in a tensor. Its arithmetic is assumed not to overflow, so it may be
  /// rearranged.
  Index,
};

/// A tensor can hold any element type except Index.
inline constexpr std::array kTensorElementTypes{
    ElementType::Bool,   ElementType::Int8,    ElementType::Int16,   ElementType::Int32,
    ElementType::Int64,  ElementType::UInt8,   ElementType::UInt16,  ElementType::UInt32,
    ElementType::UInt64, ElementType::Float16, ElementType::Float32, ElementType::Float64};

constexpr bool is_float(ElementType type) {
  return type >= ElementType::Float16 && type <= ElementType::Float64;
}
/// Returns the type in which arithmetic on `type` is carried out.
constexpr ElementType computed_type(ElementType type) {
  return type == ElementType::Float16 ? ElementType::Float32 : type;
}
/// Returns the wider type in which a Conv or MatMul may accumulate products of `factor`s.
constexpr ElementType accumulator_type(ElementType factor) {
  using enum ElementType;
  return factor == Int8 || factor == UInt8 || factor == Int16 ? Int32 : computed_type(factor);
}
constexpr bool is_unsigned(ElementType type) {
  return type == ElementType::Bool || (type >= ElementType::UInt8 && type <= ElementType::UInt64);
}
int byte_size(ElementType type);
/// Returns numpy's name for the type, such as "float32".
std::string_view to_string(ElementType type);

/// `ceil_div` and `round_up` require `value >= 0` and `step > 0`.
constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

/// A Shape lists extents, outermost first. Rank 0 and extent 0 are valid.
using Shape = std::vector<Extent>;

/// A FixedShape is the shape of actual data. It also serves for lists of taps, tile sizes and the
/// like.
using FixedShape = std::vector<int64_t>;

inline Shape to_shape(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }
bool is_fixed(std::span<const Extent> shape);
/// Throws OpenExtentError if an extent is open.
FixedShape fixed(std::span<const Extent> shape);
FixedShape typical(std::span<const Extent> shape);

/// This limit keeps every offset and byte count far from overflow.
constexpr int64_t kMaxElements = int64_t{1} << 40;

/// This limit keeps expressions over a tensor's axes shallow. It leaves room for an operator's
/// intermediate results to have several times as many axes as a model's tensors may have.
constexpr size_t kMaxAxes = 128;

/// Returns the product of the extents. Throws UserError if one is negative, or if the shape is past
/// kMaxElements or kMaxAxes.
int64_t element_count(std::span<const int64_t> shape);
/// The limits apply to the fixed extents. The plan checks open ones in each run.
Extent element_count(std::span<const Extent> shape);
/// Formats a shape as "[1, 3, 224, 224]".
std::string to_string(std::span<const int64_t> shape);
std::string to_string(std::span<const Extent> shape);

struct TensorType {
  ElementType element = ElementType::Float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  Extent size() const { return element_count(shape); }
  Extent bytes() const { return size() * byte_size(element); }
  bool operator==(const TensorType&) const = default;
};

/// Formats a type as "float32[1, 3, 224, 224]".
std::string to_string(const TensorType& type);

constexpr int kChannelAxis = 1;
constexpr int kFirstSpatialAxis = 2;

/// A Layout says how a tensor lies in memory. Coordinates are always logical, so a layout never
/// changes a graph's meaning.
///
/// A plain tensor is row-major. A blocked [N, C, H, W] is stored as the row-major
/// [N, ceil(C / block), H, W, block], and the lanes past C hold zero.
struct Layout {
  int channel_block = 1;
  /// If this is set, a blocked tensor is stored as [ceil(C / block), N, H, W, block] instead. A
  /// range of channels then lies together in memory for any batch, so it can be a view.
  bool has_batch_inside = false;

  bool is_blocked() const { return channel_block > 1; }
  bool operator==(const Layout&) const = default;
};

/// Returns the row-major type that has the same bytes as `type` has in `layout`.
TensorType stored_type(const TensorType& type, Layout layout);

/// Returns whether `layout` leaves the bytes of `type` in row-major order, as it does for a blocked
/// [N, 64, 1, 1].
bool is_row_major(const TensorType& type, Layout layout);

}  // namespace onnxc
