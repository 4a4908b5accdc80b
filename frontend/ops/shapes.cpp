// The operators in this file make constants, or pass their input on under another shape.

#include <algorithm>
#include <cmath>

#include "frontend/checked.h"
#include "frontend/ops/elementwise.h"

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
  if (const auto tensor = op.optional_attribute<StoredTensor>("value")) return load(*tensor);
  if (const auto one = op.optional_attribute<int64_t>("value_int")) return scalar_of(Int64, *one);
  if (const auto one = op.optional_attribute<float>("value_float")) return scalar_of(Float32, *one);
  if (const auto list = op.optional_attribute<Integers>("value_ints")) return list_of(Int64, *list);
  if (const auto list = op.optional_attribute<std::vector<float>>("value_floats"))
    return list_of(Float32, *list);
  op.require_all_read();  // This reports a string or sparse value by name.
  throw UserError("the attribute \"value\" is missing");
}

Results constant(OpContext& op) { return op.b.constant(constant_value(op)); }

Results constant_of_shape(OpContext& op) {
  const auto stored = op.optional_attribute<StoredTensor>("value");
  const Tensor value = stored ? load(*stored) : scalar_of(ElementType::Float32, 0.0F);
  require(value.size() == 1, "value must have one element, but has {}", value.size());
  return filled(op.b, op.known_integers(0), literal(value.type().element, value.at(0)));
}

int64_t range_length(ElementType type, Scalar start, Scalar limit, Scalar step) {
  require(is_float(type) ? step.floating() != 0 : step.integer() != 0, "delta must not be 0");
  if (is_float(type)) {
    const double distance =
        narrow(Scalar::from_float(limit.floating() - start.floating()), type).floating();
    const double length =
        std::ceil(narrow(Scalar::from_float(distance / step.floating()), type).floating());
    require(length <= kMaxElements, "the range would have {} elements", length);
    return static_cast<int64_t>(std::max(length, 0.0));
  }
  const Checked direction = step.integer() > 0 ? 1 : -1;
  const int64_t distance = ((Checked(limit.integer()) - start.integer()) * direction).value();
  return distance <= 0 ? 0 : (distance - 1) / (direction * step.integer()).value() + 1;
}

Results range(OpContext& op) {
  const ValueId first = op.input(0, Types::Number);
  const ElementType result = op.b.type(first).element;
  const ElementType type = computed_type(result);
  op.ignore_attribute("stash_type");  // The computation always runs in float32 or wider.
  const auto operand = [&](int position) {
    op.input_like(position, first);
    return op.known_scalar(position, Types::Number);
  };
  const Scalar start = operand(0);
  const Scalar limit = operand(1);
  const Scalar step = operand(2);
  return op.b.map({range_length(type, start, limit, step)}, [&](const Coordinates& at) {
    return cast(literal(type, start) + number_of(at[0], type) * literal(type, step), result);
  });
}

Results eye_like(OpContext& op) {
  const FixedType like = op.b.type(op.input(0));
  require(like.rank() == 2, "the input must be a matrix, but has {} axes", like.rank());
  const std::optional<int64_t> data_type = op.optional_attribute<int64_t>("dtype");
  const int64_t diagonal = std::clamp(op.integer("k", 0), -like.shape[0], like.shape[1]);
  return op.b.map(like.shape, [&](const Coordinates& at) {
    return cast(equal(at[0] + diagonal, at[1]),
                data_type ? element_type_of(*data_type) : like.element);
  });
}

Results shape_of(OpContext& op) {
  const FixedShape shape = op.b.shape(op.input(0));
  const Slice part =
      resolve_slice(std::ssize(shape), op.integer("start", 0), op.integer("end", INT64_MAX));
  const auto first = shape.begin() + part.start;
  return op.b.constant(list_of(ElementType::Int64, FixedShape(first, first + part.count)));
}

Results size_of(OpContext& op) {
  return op.b.constant(scalar_of(ElementType::Int64, op.b.type(op.input(0)).size()));
}

Results identity(OpContext& op) { return op.any_input(0); }

Results dropout(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  const bool is_training = op.opset() < 7
                               ? !op.flag("is_test")
                               : op.has_input(2) && op.known_scalar(2, Types::Bool).integer() != 0;
  op.ignore_attribute("ratio");
  op.ignore_attribute("seed");
  op.ignore_input(1);
  if (is_training && !(op.has_input(1) && op.known_scalar(1, Types::Float).floating() == 0))
    throw Unsupported("training mode is not supported (call model.eval())");
  if (!op.is_output_used(1)) return x;
  const ElementType mask = op.opset() < 10 ? op.b.type(x).element : ElementType::Bool;
  return std::vector{x, filled(op.b, op.b.shape(x), literal(mask, 1))};
}

/// In the requested shape, 0 copies the input's extent unless allowzero is set, and -1 is inferred.
Results reshape(OpContext& op) {
  const ValueId x = op.input(0);
  const FixedType source = op.b.type(x);
  const FixedShape requested = op.known_integers(1);
  const bool zero_copies = !op.flag("allowzero");
  FixedShape shape = requested;
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    if (shape[axis] == 0 && zero_copies)
      shape[axis] = source.shape[resolve_axis(axis, source.rank())];
  require(std::ranges::count(shape, -1) <= 1, "the shape {} has more than one -1",
          to_string(requested));
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    const int64_t others = element_count(shape);
    require(others > 0, "-1 is ambiguous beside an empty axis in {}", to_string(requested));
    *rest = source.size() / others;
  }
  require(element_count(shape) == source.size(), "the {} elements of {} do not fit the shape {}",
          source.size(), to_string(source.shape), to_string(requested));
  return op.b.reshape(x, shape);
}

Results flatten_to_matrix(OpContext& op) {
  const ValueId x = op.input(0);
  const FixedShape shape = op.b.shape(x);
  const int rank = std::ssize(shape);
  const int64_t given = op.integer("axis", 1);
  const int axis = given == rank ? rank : resolve_axis(given, rank);
  return op.b.reshape(x, {element_count(std::span(shape).first(axis)),
                          element_count(std::span(shape).subspan(axis))});
}

Results squeeze(OpContext& op) {
  const ValueId x = op.input(0);
  const FixedShape source = op.b.shape(x);
  const Axes axes =
      resolve_axes(op.attribute_or_input("axes", 1, 13).value_or(Integers()), std::ssize(source));
  FixedShape shape;
  for (int axis = 0; axis < std::ssize(source); ++axis) {
    const bool goes = axes.empty() ? source[axis] == 1 : contains(axes, axis);
    require(!goes || source[axis] == 1, "axis {} must have extent 1, but has {}", axis,
            source[axis]);
    if (!goes) shape.push_back(source[axis]);
  }
  return op.b.reshape(x, shape);
}

Results unsqueeze(OpContext& op) {
  const ValueId x = op.input(0);
  const std::optional<Integers> given = op.attribute_or_input("axes", 1, 13);
  require(given.has_value(), "the axes are missing");
  FixedShape shape = op.b.shape(x);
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
              {"Dropout", 6, dropout, "Inference only"},
              {"EyeLike", 9, eye_like},
              {"Flatten", 1, flatten_to_matrix},
              {"Identity", 1, identity},
              {"Range", 11, range},
              {"Reshape", 5, reshape},
              {"Shape", 1, shape_of},
              {"Size", 1, size_of},
              {"Squeeze", 1, squeeze},
              {"Unsqueeze", 1, unsqueeze},
          }};
}

}  // namespace onnxc
