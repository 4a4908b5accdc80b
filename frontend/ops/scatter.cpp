// The operators in this file write at indices that a tensor holds. Several updates of one element
// are applied in order.

#include <algorithm>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"

namespace onnxc {
namespace {

/// A Scatterer scatters `updates` into `data`, at indices that the operator has already computed.
using Scatterer = std::function<ValueId(ValueId data, ValueId updates, Scatter scatter)>;

/// Averages each element with its updates. Integer means round down.
ValueId scattered_mean(OpBuilder& b, ValueId data, ValueId updates, const Scatterer& scatter) {
  using enum ElementType;
  const ElementType type = b.type(data).element;
  require(type != Bool, "booleans have no mean");
  const auto total = [&](ElementType wide, const UnaryFormula& term) {
    const auto terms = [&](ValueId x) {
      return unary(b, x, [&](const Expr& element) { return cast(term(element), wide); });
    };
    return scatter(terms(data), terms(updates), {Combiner::Sum});
  };
  const ValueId counts = total(Int32, [](const Expr&) { return literal(Int32, 1); });
  if (is_float(type))
    return binary(b, total(computed_type(type), std::identity()), counts,
                  [&](const Expr& sum, const Expr& count) {
                    return cast(sum / cast(count, sum.element()), type);
                  });

  // A 64-bit sum could overflow, so the two halves of each number are summed and divided
  // separately.
  constexpr int kHalfBits = 32;
  const auto widened = [&](const Expr& x) { return cast(x, is_unsigned(type) ? UInt64 : Int64); };
  const ValueId highs = total(Int64, [&](const Expr& x) { return widened(x) >> kHalfBits; });
  const ValueId lows = total(Int64, [&](const Expr& x) { return widened(x) & UINT32_MAX; });
  return b.elementwise({highs, lows, counts}, [&](const Elements& x) {
    const Expr count = cast(x[2], Int64);
    const Expr rest = (x[0] % count + count) % count;
    return cast((((x[0] - rest) / count) << kHalfBits) + ((rest << kHalfBits) + x[1]) / count,
                type);
  });
}

ValueId with_reduction(OpContext& op, ValueId data, ValueId updates, const Scatterer& scatter) {
  const std::string_view name =
      op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "mean") return scattered_mean(op.b, data, updates, scatter);
  const bool is_logical = op.b.type(data).element == ElementType::Bool;
  std::optional<Combiner> combiner;
  if (name == "add") combiner = is_logical ? Combiner::Max : Combiner::Sum;
  if (name == "mul") combiner = is_logical ? Combiner::Min : Combiner::Product;
  if (name == "max") combiner = Combiner::Max;
  if (name == "min") combiner = Combiner::Min;
  return scatter(data, updates, {combiner});
}

/// Returns the row-major offset of `at` as an Int64, or -1 if `at` is outside `shape`.
Expr offset_within(const Coordinates& at, const Shape& shape) {
  return number_of(select(is_inside(at, shape), flatten(at, shape), -1), ElementType::Int64);
}

/// Scatters at row-major offsets into the data's first `axes` axes, which are flattened into one.
ValueId scatter_at_offsets(OpBuilder& b, ValueId data, int64_t axes, ValueId offsets,
                           ValueId updates, Scatter scatter) {
  const Shape shape = b.shape(data);
  const Extent count = b.type(offsets).size();
  const Extent width = element_count(std::span(shape).subspan(axes));
  const ValueId rows = b.reshape(data, {element_count(std::span(shape).first(axes)), width});
  if (const Extent length = b.shape(rows)[0]; length.is_open())
    b.require(is_at_most(length, kLargestRunTimeIndex),
              {"it picks elements by their number along an axis of more than 2^30"});
  const ValueId row_indices = b.reshape(offsets, {count});
  return b.reshape(b.scatter(rows, row_indices, b.reshape(updates, {count, width}), 0, scatter),
                   shape);
}

Results scatter_elements(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId data = op.input(0);
  const ValueId indices = op.input(1, Types::Integer);
  const Shape shape = b.shape(data);
  const Shape picks = b.shape(indices);
  const int axis = resolve_axis(op.integer("axis", 0), std::ssize(shape));
  const Message mismatch("the indices and the updates must have one shape, with the data's {} axes",
                         shape.size());
  b.require(picks.size() == shape.size() ? 1 : 0, mismatch);
  const ValueId updates = b.conform(op.input_like(2, data), picks, mismatch);
  bool fills_lines = true;
  for (int other = 0; other < std::ssize(shape); ++other) {
    if (other == axis) continue;
    b.require(
        is_at_most(picks[other], shape[other]),
        {"along axis {} there are {} indices for {} elements", other, picks[other], shape[other]});
    fills_lines = fills_lines && picks[other] == shape[other];
  }
  check_coordinates(op, indices, shape[axis]);

  const ValueId offsets = b.map(picks, [&](Coordinates at) {
    at[axis] = coordinate_of(b.read(indices, at), shape[axis]);
    return fills_lines ? number_of(at[axis], ElementType::Int64) : offset_within(at, shape);
  });
  return with_reduction(op, data, updates, [&](ValueId into, ValueId items, Scatter scatter) {
    return fills_lines ? b.scatter(into, offsets, items, axis, scatter)
                       : scatter_at_offsets(b, into, std::ssize(shape), offsets, items, scatter);
  });
}

/// ScatterND takes data [picked..., rest...], indices [picks..., number of picked axes] and updates
/// [picks..., rest...].
Results scatter_nd(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId data = op.input(0);
  const ValueId indices = op.input(1, Types::Integer);
  const Shape shape = b.shape(data);
  Shape picks = b.shape(indices);
  require(!picks.empty() && picks.back().fixed() <= std::ssize(shape),
          "the indices' last axis must hold at most {} coordinates", shape.size());
  const Shape picked(shape.begin(), shape.begin() + picks.back().fixed());
  picks.pop_back();
  Shape expected = picks;
  expected.insert(expected.end(), shape.begin() + std::ssize(picked), shape.end());
  const ValueId updates =
      b.conform(op.input_like(2, data), expected, {"the updates must have the shape {}", expected});
  check_coordinate_tuples(op, indices, picked);

  const ValueId offsets = b.map(picks, [&](const Coordinates& at) {
    Coordinates target;
    for (const Extent& extent : picked)
      target.push_back(coordinate_of(b.read(indices, joined(at, {target.size()})), extent));
    return offset_within(target, picked);
  });
  return with_reduction(op, data, updates, [&](ValueId into, ValueId items, Scatter scatter) {
    return scatter_at_offsets(b, into, std::ssize(picked), offsets, items, scatter);
  });
}

Results tensor_scatter(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId cache = op.input(0);
  ValueId update = op.input_like(1, cache);
  const Shape shape = b.shape(cache);
  const int axis = resolve_axis(op.integer("axis", -2), std::ssize(shape));
  require(axis > 0, "the axis must not be the batch's");
  const Message mismatch("the update must have the cache's shape, but may be shorter along axis {}",
                         axis);
  b.require(b.shape(update).size() == shape.size() ? 1 : 0, mismatch);
  Shape written = shape;
  const Extent length = written[axis] = b.shape(update)[axis];
  b.require(is_at_most(length, shape[axis]), mismatch);
  update = b.conform(update, written, mismatch);
  const bool is_circular = op.choice("mode", {"linear", "circular"}) == "circular";
  ValueId starts = op.has_input(2) ? converted(b, op.input(2, Types::Integer), ElementType::Int64)
                                   : filled(b, {shape[0]}, literal(ElementType::Int64, 0));
  starts = b.conform(starts, {shape[0]}, {"there must be {} write indices", shape[0]});
  if (op.has_input(2) && !is_circular)
    op.check_indices(op.input(2), {"write indices", {0, shape[axis] - length}});
  const ValueId places =
      b.map({written.begin(), written.begin() + axis + 1}, [&](const Coordinates& at) {
        const Expr start = b.read(starts, {at[0]});
        const Expr step = cast(at[axis], ElementType::Int64);
        return is_circular ? (start % shape[axis] + shape[axis] + step) % shape[axis]
                           : start + step;
      });
  return b.scatter(cache, places, update, axis, {.has_distinct_indices = true});
}

/// Returns the smallest image shape that pooling would reduce to `pooled`.
Shape unpooled_shape(OpContext& op, Shape pooled) {
  const size_t axes = pooled.size() - kFirstSpatialAxis;
  const auto taps = op.attribute<Integers>("kernel_shape");
  const Integers strides = op.optional_attribute<Integers>("strides").value_or(Integers(axes, 1));
  const Integers pads = op.optional_attribute<Integers>("pads").value_or(Integers(2 * axes));
  require(taps.size() == axes && strides.size() == axes && pads.size() == 2 * axes,
          "kernel_shape and strides must have {} entries, and pads twice as many", axes);
  for (size_t axis = 0; axis < axes; ++axis) {
    require(taps[axis] > 0 && strides[axis] > 0 && pads[axis] >= 0 && pads[axes + axis] >= 0,
            "kernel_shape and strides must be positive, and pads not negative");
    Extent& extent = pooled[kFirstSpatialAxis + axis];
    extent = (extent - 1) * strides[axis] + taps[axis] - pads[axis] - pads[axes + axis];
  }
  return pooled;
}

Results max_unpool(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.image(0, Types::Number);
  const ValueId indices = b.conform(op.input(1, Types::Integer), b.shape(x),
                                    {"the indices must have the image's shape"});
  const Shape least = unpooled_shape(op, b.shape(x));
  const Shape shape = op.has_input(2) ? op.extents(2) : b.valid(least);
  require(shape.size() == least.size(), "the output's shape must have {} extents", least.size());
  op.check_indices(indices, {"indices", {0, element_count(shape) - 1}});
  const ValueId zeros = filled(b, shape, literal(b.type(x).element, 0));
  return scatter_at_offsets(b, zeros, std::ssize(shape), converted(b, indices, ElementType::Int64),
                            x, {});
}

}  // namespace

OperatorFamily scatter_operators() {
  return {"Scatters",
          {
              {"MaxUnpool", 9, max_unpool},
              {"Scatter", 9, scatter_elements},
              {"ScatterElements", 11, scatter_elements},
              {"ScatterND", 11, scatter_nd},
              {"TensorScatter", 24, tensor_scatter},
          }};
}

}  // namespace onnxc
