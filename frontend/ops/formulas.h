#pragma once

// Pieces that operators of several families are made of.

#include <functional>

#include "frontend/axes.h"
#include "frontend/operators.h"
#include "ir/coordinates.h"

namespace onnxc {

using Elements = std::vector<Expr>;
using UnaryFormula = std::function<Expr(const Expr& x)>;
using BinaryFormula = std::function<Expr(const Expr& x, const Expr& y)>;

ValueId unary(GraphBuilder& b, ValueId x, const UnaryFormula& formula);
/// These two broadcast their operands.
ValueId binary(GraphBuilder& b, ValueId x, ValueId y, const BinaryFormula& formula);
ValueId binary(GraphBuilder& b, ValueId x, ValueId y, Op op);

/// `value` in every element.
ValueId filled(GraphBuilder& b, Shape shape, const Expr& value);
/// Adds no node if `x` already holds `type`.
ValueId converted(GraphBuilder& b, ValueId x, ElementType type);
/// An Index as a number of `type`; a literal if it is constant.
Expr number_of(const Expr& index, ElementType type);

/// Axis `i` of the result is axis `order[i]` of `x`.
ValueId transposed(GraphBuilder& b, ValueId x, const Axes& order);

/// `slices` has one entry for each axis.
ValueId sliced(GraphBuilder& b, ValueId x, const std::vector<Slice>& slices);
/// `x` with only `slice` of one axis.
ValueId sliced(GraphBuilder& b, ValueId x, int axis, Slice slice);
/// `x` at `index` of an axis, without that axis.
ValueId slice_at(GraphBuilder& b, ValueId x, int axis, int64_t index);
/// Throws UserError unless the parts have one element type and differ only along `axis`.
ValueId concatenated(GraphBuilder& b, const std::vector<ValueId>& parts, int64_t axis);
/// The same, along a new axis.
ValueId stacked(GraphBuilder& b, std::vector<ValueId> parts, int64_t axis);

/// An index that a tensor holds, as a coordinate. A negative one counts from the end.
Expr coordinate_of(const Expr& index, int64_t extent);
/// Checks constant indices, of which number `i` selects along an axis of `extents[i % size]`.
void require_in_range(const GraphBuilder& b, ValueId indices, std::span<const int64_t> extents);

/// As numpy's matmul: a vector is a matrix of one row on the left, and of one column on the right.
ValueId matrix_product(GraphBuilder& b, ValueId lhs, ValueId rhs);

/// A list with one entry for each channel of `image`, shaped [C, 1, ...] to broadcast over it.
/// Throws UserError, which calls the list `role`, if it has another shape.
ValueId per_channel(GraphBuilder& b, ValueId list, ValueId image, std::string_view role);
/// Throws UserError unless `x`, called `role`, broadcasts to `shape` without enlarging it.
void require_broadcasts_to(const GraphBuilder& b, ValueId x, const Shape& shape,
                           std::string_view role);

/// The axes that a reduction removes, or with `keep_axes` leaves at extent 1.
struct Reduction {
  Axes axes;
  bool keep_axes = true;
};

/// Combines `term(at)` over the coordinates `at` of `shape`.
ValueId reduce_terms(GraphBuilder& b, Combiner combiner, const Shape& shape, const Reduction& over,
                     const GraphBuilder::Formula& term);
/// These two take `term` of each element of `x` first, if it is given.
ValueId reduced(GraphBuilder& b, Combiner combiner, ValueId x, const Reduction& over,
                const UnaryFormula& term = {});
ValueId mean_of(GraphBuilder& b, ValueId x, const Reduction& over, const UnaryFormula& term = {});

ValueId softmax_of(GraphBuilder& b, ValueId x, const Axes& axes);
ValueId log_softmax_of(GraphBuilder& b, ValueId x, const Axes& axes);
/// The first or last index along `axis` that holds the Min or Max. NaN is the most extreme.
ValueId place_of_extreme(GraphBuilder& b, Combiner extreme, ValueId x, int axis, bool last = false);

/// Lets a formula for reals serve integers too: they go through float64, and are truncated again.
Expr through_reals(const Expr& x, const UnaryFormula& formula);

inline Expr square(const Expr& x) { return x * x; }

}  // namespace onnxc
