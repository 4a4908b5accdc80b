#pragma once

// These helpers apply a formula to each element, with broadcasting.

#include <functional>

#include "frontend/axes.h"
#include "frontend/operators.h"
#include "ir/coordinates.h"

namespace onnxc {

using Elements = std::vector<Expr>;
using UnaryFormula = std::function<Expr(const Expr& x)>;
using BinaryFormula = std::function<Expr(const Expr& x, const Expr& y)>;

ValueId unary(OpBuilder& b, ValueId x, const UnaryFormula& formula);
/// `binary` and `selected` broadcast their operands.
ValueId binary(OpBuilder& b, ValueId x, ValueId y, const BinaryFormula& formula);
ValueId binary(OpBuilder& b, ValueId x, ValueId y, Op op);

/// Selects `first` where `condition` holds, and else `second`.
ValueId selected(OpBuilder& b, ValueId condition, ValueId first, ValueId second);

/// Returns a tensor with `value` in every element.
ValueId filled(OpBuilder& b, Shape shape, const Expr& value);
/// Casts `x` to `type`, and adds no node if it already has that type.
ValueId converted(OpBuilder& b, ValueId x, ElementType type);
/// Converts an Index to a number of `type`. A constant Index becomes a literal.
Expr number_of(const Expr& index, ElementType type);
/// Clamps an Int32, and converts it to an Index. A read at that needs no check within the limits,
/// which makes it far cheaper than one at a plain `cast`.
inline Expr index_within(const Expr& number, int64_t least, int64_t greatest) {
  return cast(clamp(number, least, greatest), ElementType::Index);
}
/// Does the same for an axis of `extent`.
inline Expr index_below(const Expr& number, const Extent& extent) {
  return index_within(number, 0,
                      std::clamp<int64_t>(extent.bounds().max - 1, 0, kLargestRunTimeIndex));
}

/// Reshapes a list with one entry for each channel of `image` to [C, 1, ...], so that it broadcasts
/// over the image. If the list has another shape, throws a UserError that calls it `role`.
ValueId per_channel(OpBuilder& b, ValueId list, ValueId image, std::string_view role);
/// Divides by a count. Unlike `x / count`, this does not round an open count to float16.
Expr divided_by_count(const Expr& x, const Extent& count);

/// Applies a float formula to any numbers. Integers go through float64 and are then truncated.
Expr through_floats(const Expr& x, const UnaryFormula& formula);

inline Expr square(const Expr& x) { return x * x; }

}  // namespace onnxc
