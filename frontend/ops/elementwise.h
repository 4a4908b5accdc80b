#pragma once

// Formulas applied to each element, with broadcasting.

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

/// `first` where `condition` holds, and else `second`.
ValueId selected(GraphBuilder& b, ValueId condition, ValueId first, ValueId second);

/// `value` in every element.
ValueId filled(GraphBuilder& b, Shape shape, const Expr& value);
/// Adds no node if `x` already holds `type`.
ValueId converted(GraphBuilder& b, ValueId x, ElementType type);
/// An Index as a number of `type`; a literal if it is constant.
Expr number_of(const Expr& index, ElementType type);

/// A list with one entry for each channel of `image`, shaped [C, 1, ...] to broadcast over it.
/// Throws UserError, which calls the list `role`, if it has another shape.
ValueId per_channel(GraphBuilder& b, ValueId list, ValueId image, std::string_view role);
/// Throws UserError unless `x`, called `role`, broadcasts to `shape` without enlarging it.
void require_broadcasts_to(const GraphBuilder& b, ValueId x, const Shape& shape,
                           std::string_view role);

/// Lets a formula for reals serve integers too: they go through float64, and are truncated again.
Expr through_reals(const Expr& x, const UnaryFormula& formula);

inline Expr square(const Expr& x) { return x * x; }

}  // namespace onnxc
