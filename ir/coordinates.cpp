#include "ir/coordinates.h"

#include <algorithm>

#include "support/error.h"

namespace onnxc {
namespace {

struct Axis {
  Expr coordinate;
  Extent extent;
};

/// Returns the `x` for which the two coordinates are `x / inner.extent` and `x % inner.extent`, if
/// any.
std::optional<Expr> rejoin(const Expr& outer, const Axis& inner) {
  if (!inner.coordinate.is(Op::Rem) ||
      inner.coordinate.operand(1) != splat(inner.extent, inner.coordinate.lanes()))
    return std::nullopt;
  const Expr& whole = inner.coordinate.operand(0);
  if (whole.bounds().min < 0 || whole / inner.extent != outer) return std::nullopt;
  return whole;
}

/// Undoes `unflatten` wherever it was applied to neighbouring axes, so that a loop over flattened
/// axes pays for no division.
std::vector<Axis> rejoin_axes(std::span<const Expr> coordinates, std::span<const Extent> shape) {
  check(coordinates.size() == shape.size(), "there is one coordinate for each axis");
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    const Axis axis{coordinates[i], shape[i]};
    if (axis.extent == 1 && axis.coordinate.is_integer(0)) continue;
    const std::optional<Expr> whole =
        axes.empty() ? std::nullopt : rejoin(axes.back().coordinate, axis);
    if (whole) {
      axes.back() = {*whole, axes.back().extent * axis.extent};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

}  // namespace

Coordinates axis_symbols(std::span<const Extent> shape, int first_id) {
  Coordinates symbols;
  for (int id = first_id; const Extent& extent : shape)
    symbols.push_back(index_symbol({"i", id++}, Range::below(extent)));
  return symbols;
}

Coordinates joined(Coordinates first, const Coordinates& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Expr flatten(std::span<const Expr> coordinates, std::span<const Extent> shape) {
  Expr offset = 0;
  for (const Axis& axis : rejoin_axes(coordinates, shape))
    offset = offset * axis.extent + axis.coordinate;
  return offset;
}

Coordinates unflatten(const Expr& offset, std::span<const Extent> shape) {
  Coordinates coordinates(shape.size(), 0);
  if (shape.empty()) return coordinates;
  // An offset past the end overflows the outermost axis longer than 1, so axes of extent 1 stay 0.
  const auto first_long =
      std::ranges::find_if(shape, [](const Extent& extent) { return extent.bounds().max > 1; });
  const int64_t outermost = std::min(first_long - shape.begin(), std::ssize(shape) - 1);
  Expr rest = offset;
  for (int64_t axis = std::ssize(shape) - 1; axis > outermost; --axis) {
    if (shape[axis].bounds().max <= 1) continue;
    coordinates[axis] = rest % shape[axis];
    rest = rest / shape[axis];
  }
  coordinates[outermost] = rest;
  return coordinates;
}

Expr is_inside(std::span<const Expr> coordinates, std::span<const Extent> shape) {
  Expr inside = boolean(true);
  for (const Axis& axis : rejoin_axes(coordinates, shape)) {
    if (axis.extent == 0) return boolean(false);
    inside = inside & (axis.coordinate >= 0) & (axis.coordinate < axis.extent);
  }
  return inside;
}

bool reads_tensor(const Expr& formula) {
  return std::ranges::any_of(post_order(formula),
                             [](const Expr& part) { return part.as<Element>() != nullptr; });
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = result.size() - shorter.size(); const Extent& extent : shorter) {
    if (result[axis] == 1) result[axis] = extent;
    if (extent != 1 && extent != result[axis])
      throw UserError("the shapes {} and {} cannot be broadcast together", to_string(a),
                      to_string(b));
    ++axis;
  }
  return result;
}

Coordinates broadcast_coordinates(std::span<const Expr> coordinates,
                                  std::span<const Extent> shape) {
  check(coordinates.size() >= shape.size(), "broadcasting adds axes");
  Coordinates result(coordinates.end() - std::ssize(shape), coordinates.end());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] == 1) result[axis] = 0;
  return result;
}

}  // namespace onnxc
