#pragma once

// ONNX has element types that the IR lacks: bfloat16, floats of 8 bits or fewer, and integers of 4
// or 2 bits. The importer holds such a tensor in a wider carrier type that has all its values, and
// remembers the narrow type beside it. `keep_weights_packed` later narrows the large ones again.

#include <span>
#include <string_view>

#include "ir/expr.h"
#include "ir/tensor.h"

namespace onnxc {

struct NarrowType {
  /// This says which codes of a floating-point type stand for no finite number.
  enum class Specials {
    None,
    Ieee,               ///< The largest exponent holds the infinities and NaNs.
    NanAtTop,           ///< The largest magnitude is NaN.
    NanAtNegativeZero,  ///< There is one zero, and the other's code is NaN.
  };

  int64_t data_type;  ///< This is ONNX's code for the type.
  std::string_view name;
  int bits;
  ElementType carrier;  ///< The carrier is Int8, UInt8 or Float32.
  int mantissa_bits = 0;
  int exponent_bias = 0;
  Specials specials = Specials::None;

  bool is_float() const { return carrier == ElementType::Float32; }
};

/// Returns the narrow type with ONNX's code `data_type`, or null if that type is not narrow.
const NarrowType* narrow_type_of(int64_t data_type);

/// Cuts a stream of bits, least significant first, into a tensor of fields that are `bits` wide.
/// The fields are signed if `type` is.
Tensor unpack_bits(std::span<const std::byte> stream, int bits, TensorType type);

/// Returns the integer type that holds one code, which is an element as a file stores it.
ElementType code_type(const NarrowType& type);
/// Returns the Float32 that a code of a floating-point type stands for.
Expr value_of_code(const NarrowType& type, const Expr& code);

/// Returns the least and the greatest value of an integer type.
Interval range_of(const NarrowType& type);

/// Only the 8-bit floats leave these choices to the model.
struct NarrowRounding {
  enum class Direction { Up, Down, Nearest };

  bool saturates = true;
  /// This applies to float8e8m0. Every other type rounds to the nearest, with ties to even.
  Direction direction = Direction::Up;
};

/// Converts a number as a Cast to the narrow type does, and gives the result in the carrier.
Expr narrowed(const NarrowType& type, const Expr& number, NarrowRounding rounding = {});

}  // namespace onnxc
