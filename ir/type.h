#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc {

enum class ElementType {
  Bool,  ///< One byte in memory, 0 or 1.
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  /// In a graph, expressions of it are computed in Float32, and rounded only by a Cast to it and
  /// when a tensor is written. A kernel moves, selects and bitcasts it, and casts it to and from
  /// Float32. Where the target `computes_halves`, it also has Add, Mul and MulAdd, which round.
  Float16,
  Float32,
  Float64,
  /// Coordinates and offsets: signed, as wide as the target's addresses, never stored in a tensor.
  /// Arithmetic on it is taken not to overflow, so it may be rearranged freely.
  Index,
};

/// All but Index.
inline constexpr std::array kTensorElementTypes{
    ElementType::Bool,   ElementType::Int8,    ElementType::Int16,   ElementType::Int32,
    ElementType::Int64,  ElementType::UInt8,   ElementType::UInt16,  ElementType::UInt32,
    ElementType::UInt64, ElementType::Float16, ElementType::Float32, ElementType::Float64};

constexpr bool is_float(ElementType type) {
  return type >= ElementType::Float16 && type <= ElementType::Float64;
}
/// The type whose precision arithmetic on `type` has.
constexpr ElementType computed_type(ElementType type) {
  return type == ElementType::Float16 ? ElementType::Float32 : type;
}
/// The wider type in which a Conv or MatMul may sum products of `factor`s.
constexpr ElementType accumulator_type(ElementType factor) {
  using enum ElementType;
  return factor == Int8 || factor == UInt8 || factor == Int16 ? Int32 : computed_type(factor);
}
constexpr bool is_unsigned(ElementType type) {
  return type == ElementType::Bool || (type >= ElementType::UInt8 && type <= ElementType::UInt64);
}
int byte_size(ElementType type);
/// As numpy spells it: "float32".
std::string_view to_string(ElementType type);

/// Both take `value >= 0` and `step > 0`.
constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

/// Extents, outermost first. Rank 0 and extent 0 are ordinary.
using Shape = std::vector<int64_t>;

/// Keeps every offset and byte count far from overflow.
constexpr int64_t kMaxElements = int64_t{1} << 40;

/// Keeps expressions over a tensor's axes shallow. It leaves room for an operator's intermediate
/// results to have several times the axes that a model may give a tensor.
constexpr size_t kMaxAxes = 128;

/// The product of the extents. Throws UserError if one is negative, or past the two limits above.
int64_t element_count(std::span<const int64_t> shape);
/// "[1, 3, 224, 224]".
std::string to_string(std::span<const int64_t> shape);

struct TensorType {
  ElementType element = ElementType::Float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  int64_t bytes() const { return size() * byte_size(element); }
  bool operator==(const TensorType&) const = default;
};

/// "float32[1, 3, 224, 224]".
std::string to_string(const TensorType& type);

constexpr int kChannelAxis = 1;
constexpr int kFirstSpatialAxis = 2;

/// How a tensor lies in memory. Coordinates are always logical, so a layout changes no meaning.
///
/// A plain tensor is row-major. A blocked [N, C, H, W] is stored as the row-major
/// [N, ceil(C / block), H, W, block], and the lanes past C hold zero.
struct Layout {
  int channel_block = 1;

  bool is_blocked() const { return channel_block > 1; }
  bool operator==(const Layout&) const = default;
};

/// The row-major type whose bytes are those of `type` in `layout`.
TensorType stored_type(const TensorType& type, Layout layout);

/// Whether `type` in `layout` has the very bytes of the plain tensor, as a blocked [N, 64, 1, 1]
/// has.
bool is_row_major(const TensorType& type, Layout layout);

}  // namespace onnxc
