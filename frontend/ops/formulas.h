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

inline Expr square(const Expr& x) { return x * x; }

}  // namespace onnxc
