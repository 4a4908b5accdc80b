// The operators in this file make constants, or pass their input on under another shape.

#include <algorithm>
#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/random.h"
#include "frontend/size_formulas.h"

namespace onnxc {
namespace {

template <typename T>
Tensor list_of(ElementType type, const std::vector<T>& elements) {
  return Tensor::from({type, {std::ssize(elements)}}, elements);
}

template <typename T>
Tensor scalar_of(ElementType type, T element) {
  return Tensor::from({type, {}}, std::vector{element});
}

Tensor constant_value(OpContext& op) {
  using enum ElementType;
  if (const auto one = op.optional_attribute<int64_t>("value_int")) return scalar_of(Int64, *one);
  if (const auto one = op.optional_attribute<float>("value_float")) return scalar_of(Float32, *one);
  if (const auto list = op.optional_attribute<Integers>("value_ints")) return list_of(Int64, *list);
  if (const auto list = op.optional_attribute<std::vector<float>>("value_floats"))
    return list_of(Float32, *list);
  op.require_all_read();  // This reports a string or sparse value by name.
  throw UserError("the attribute \"value\" is missing");
}

Results constant(OpContext& op) {
  if (const auto tensor = op.optional_attribute<StoredTensor>("value"))
    return op.region().add_stored(load(*tensor), narrow_type_of(*tensor));
  return op.region().add_stored(constant_value(op));
}

Results constant_of_shape(OpContext& op) {
  const auto stored = op.optional_attribute<StoredTensor>("value");
  const Tensor value = stored ? load(*stored) : scalar_of(ElementType::Float32, 0.0F);
  require(value.size() == 1, "value must have one element, but has {}", value.size());
  const NarrowType* narrow = stored ? narrow_type_of(*stored) : nullptr;
  op.set_narrow_result(narrow);
  const Expr element = literal(value.type().element, value.at(0));
  return filled(
      op.b, op.extents(0),
      narrow != nullptr && narrow->is_float() ? value_of_code(*narrow, element) : element);
}

/// A range whose end comes from data usually counts the frames of some speech.
constexpr int64_t kUsualRangeLength = 256;

Extent range_length(OpBuilder& b, const Expr& start, const Expr& limit, const Expr& step) {
  if (const std::optional<Scalar> is_stuck = constant_of(equal(step, 0)))
    require(is_stuck->integer() == 0, "delta must not be 0");
  const auto wide = [](const Expr& x) { return cast(x, ElementType::Int64); };
  Expr length = 0;
  if (is_float(step.element())) {
    length = max(wide(ceil((limit - start) / step)), 0);
  } else {
    const Expr distance = select(step > 0, wide(limit) - wide(start), wide(start) - wide(limit));
    length = (max(distance, 0) + abs(wide(step)) - 1) / abs(wide(step));
  }
  // A step of 0 fails the run, since no length is negative.
  return b.valid({b.size_of(select(equal(step, 0), -1, length),
                            {.role = "length", .typical = kUsualRangeLength})})[0];
}

Results range(OpContext& op) {
  const ValueId first = op.input(0, Types::Number);
  const ElementType result = op.b.type(first).element;
  const ElementType type = computed_type(result);
  op.ignore_attribute("stash_type");  // The computation always runs in float32 or wider.
  const auto operand = [&](int position) {
    op.input_like(position, first);
    const Expr number = op.entry(position, Types::Number);
    return number.constant() ? literal(type, *number.constant()) : cast(number, type);
  };
  const Expr start = operand(0);
  const Expr limit = operand(1);
  const Expr step = operand(2);
  return op.b.map({range_length(op.b, start, limit, step)}, [&](const Coordinates& at) {
    return cast(start + number_of(at[0], type) * step, result);
  });
}

Results eye_like(OpContext& op) {
  const TensorType like = op.b.type(op.input(0));
  require(like.rank() == 2, "the input must be a matrix, but has {} axes", like.rank());
  const std::optional<int64_t> data_type = op.optional_attribute<int64_t>("dtype");
  const int64_t diagonal =
      std::clamp(op.integer("k", 0), -like.shape[0].bounds().max, like.shape[1].bounds().max);
  return op.b.map(like.shape, [&](const Coordinates& at) {
    return cast(equal(at[0] + diagonal, at[1]),
                data_type ? element_type_of(*data_type) : like.element);
  });
}

Results shape_of(OpContext& op) {
  const Shape shape = op.b.shape(op.input(0));
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](std::string_view name, int64_t otherwise) {
    const int64_t axis = op.integer(name, otherwise);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound("start", 0);
  const int64_t count = std::max<int64_t>(bound("end", rank) - start, 0);
  return op.b.map({count}, [&](const Coordinates& at) {
    Expr extent = formula_of(0);
    for (int64_t i = 0; i < count; ++i)
      extent = select(at[0] < i, extent, formula_of(shape[start + i]));
    return extent;
  });
}

Results size_of(OpContext& op) {
  return filled(op.b, {}, formula_of(op.b.type(op.input(0)).size()));
}

Results identity(OpContext& op) { return op.any_input(0); }

/// Returns the share of elements that Dropout drops, which outside training is 0.
Expr dropout_ratio(OpContext& op) {
  constexpr float kUsualRatio = 0.5F;
  using enum ElementType;
  const float given = op.floating("ratio", kUsualRatio);
  op.ignore_input(1);
  if (op.opset() < 7) return literal(Float32, op.flag("is_test") ? 0 : given);
  if (!op.has_input(2)) return literal(Float32, 0);
  const Expr is_training = op.entry(2, Types::Bool);
  if (constant_of(is_training) == Scalar{}) return literal(Float32, 0);
  const Expr ratio = op.has_input(1) ? op.entry(1, Types::Float) : literal(Float32, kUsualRatio);
  return select(is_training, cast(ratio, Float32), 0);
}

Results dropout(OpContext& op) {
  OpBuilder& b = op.b;
  ValueId x = op.input(0, Types::Float);
  const Expr ratio = dropout_ratio(op);
  const std::optional<float> seed = op.optional_attribute<int64_t>("seed");
  const bool keeps_all = constant_of(ratio) == Scalar::from_float(0);
  if (keeps_all && !op.is_output_used(1)) return x;
  const ValueId is_kept = keeps_all ? filled(b, b.shape(x), boolean(true))
                                    : random_events(op, b.shape(x), filled(b, {}, 1 - ratio), seed);
  if (!keeps_all)
    x = binary(b, x, is_kept, [&](const Expr& element, const Expr& flag) {
      return select(flag, element / cast(1 - ratio, element.element()), 0);
    });
  return std::vector{x, op.opset() < 10 ? converted(b, is_kept, b.type(x).element) : is_kept};
}

/// Reads the requested shape, in which 0 copies the input's extent unless allowzero is set. A
/// constant -1 is left in. An extent that is computed from sizes stands for itself even in a run
/// where it is 0, since the model can then only mean an empty tensor.
Shape read_requested_shape(OpContext& op, const TensorType& source) {
  const bool zero_copies = !op.flag("allowzero");
  const std::optional<Elements> given = op.attribute_or_entries("shape", 1, 5);
  require(given.has_value(), "the shape is missing");
  Elements entries = *given;
  std::vector<std::optional<Extent>> known;
  Expr others = formula_of(1);
  for (int axis = 0; axis < std::ssize(entries); ++axis) {
    Expr& entry = entries[axis] = cast(entries[axis], ElementType::Int64);
    std::optional<Extent>& extent = known.emplace_back(extent_of_formula(entry));
    if (zero_copies && extent == 0) extent = source.shape[resolve_axis(axis, source.rank())];
    if (extent) entry = formula_of(*extent);
    if (zero_copies && !extent && axis < source.rank())
      entry = select(equal(entry, 0), formula_of(source.shape[axis]), entry);
    others = others * select(equal(entry, -1), 1, entry);
  }
  const bool data_may_infer = std::ranges::count(known, Extent(-1)) == 0;
  Shape shape;
  for (size_t axis = 0; axis < entries.size(); ++axis) {
    const Expr& entry = entries[axis];
    const Expr extent = select(boolean(data_may_infer) & equal(entry, -1),
                               formula_of(source.size()) / others, entry);
    shape.push_back(known[axis] ? *known[axis]
                                : op.b.size_of(extent, {fmt::format("extent{}", axis)}));
  }
  return shape;
}

/// Divides the number of elements of one shape by that of another. Common open factors are taken
/// out first, so that the result is right even where they are 0.
Extent cancelled_quotient(const Shape& whole, const Shape& part) {
  Extent dividend = element_count(whole);
  Extent divisor = 1;
  for (const Extent& extent : part) {
    if (const std::optional<Extent> rest = exact_quotient(dividend, extent)) {
      dividend = *rest;
    } else {
      divisor *= extent;
    }
  }
  return dividend / divisor;
}

/// Requires two shapes to have as many elements. The open extents that both have are left out if
/// the rest can still be equal, so that the equation is one that can be solved.
void require_same_count(OpBuilder& b, const Shape& source, const Shape& result,
                        const Message& message) {
  Extent from = element_count(source);
  Extent to = element_count(result);
  if (from == to) return;
  for (const Extent& extent : source) {
    if (extent.is_fixed()) continue;
    const std::optional<Extent> fewer_from = exact_quotient(from, extent);
    const std::optional<Extent> fewer_to = exact_quotient(to, extent);
    if (!fewer_from || !fewer_to || to == 0 || is_equal(*fewer_from, *fewer_to) == 0) continue;
    from = *fewer_from;
    to = *fewer_to;
  }
  b.equate(from, to, message);
}

Results reshape(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0);
  const TensorType source = b.type(x);
  const Shape requested = read_requested_shape(op, source);
  Shape shape = requested;
  require(std::ranges::count(shape, Extent(-1)) <= 1, "the shape {} has more than one -1",
          to_string(requested));
  if (const auto rest = std::ranges::find(shape, Extent(-1)); rest != shape.end()) {
    *rest = 1;
    require(element_count(b.valid(shape)) != 0, "-1 is ambiguous beside an empty axis in {}",
            to_string(requested));
    *rest = cancelled_quotient(source.shape, shape);
  }
  require_same_count(
      b, source.shape, b.valid(shape),
      {"the {} elements of {} do not fit the shape {}", source.size(), source.shape, requested});
  return b.reshape(x, shape);
}

Results flatten_to_matrix(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape shape = op.b.shape(x);
  const int rank = std::ssize(shape);
  const int64_t given = op.integer("axis", 1);
  const int axis = given == rank ? rank : resolve_axis(given, rank);
  return op.b.reshape(x, {element_count(std::span(shape).first(axis)),
                          element_count(std::span(shape).subspan(axis))});
}

Results squeeze(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape source = op.b.shape(x);
  const Axes axes =
      resolve_axes(op.attribute_or_input("axes", 1, 13).value_or(Integers()), std::ssize(source));
  Shape shape;
  for (int axis = 0; axis < std::ssize(source); ++axis) {
    const bool goes = axes.empty() ? source[axis] == 1 : contains(axes, axis);
    if (goes)
      op.b.equate(source[axis], 1, {"axis {} must have extent 1, but has {}", axis, source[axis]});
    if (!goes && axes.empty())
      op.b.require(1 - is_equal(source[axis], 1),
                   {"it names no axes, so an extent of 1 for axis {} would change its result's "
                    "rank; compile that size by itself",
                    axis});
    if (!goes) shape.push_back(source[axis]);
  }
  return op.b.reshape(x, shape);
}

Results unsqueeze(OpContext& op) {
  const ValueId x = op.input(0);
  const std::optional<Integers> given = op.attribute_or_input("axes", 1, 13);
  require(given.has_value(), "the axes are missing");
  Shape shape = op.b.shape(x);
  Axes axes = resolve_axes(*given, std::ssize(shape) + std::ssize(*given));
  std::ranges::sort(axes);
  for (int axis : axes) shape.insert(shape.begin() + axis, 1);
  return op.b.reshape(x, shape);
}

}  // namespace

OperatorFamily shape_operators() {
  return {"Constants and shapes",
          {
              {"Constant", 1, constant, "No sparse values"},
              {"ConstantOfShape", 9, constant_of_shape},
              {"Dropout", 1, dropout},
              {"EyeLike", 9, eye_like},
              {"Flatten", 1, flatten_to_matrix},
              {"Identity", 1, identity},
              {"Range", 11, range},
              {"Reshape", 1, reshape},
              {"Shape", 1, shape_of},
              {"Size", 1, size_of},
              {"Squeeze", 1, squeeze},
              {"Unsqueeze", 1, unsqueeze},
          }};
}

}  // namespace onnxc
