// The importer tracks what sequences and optionals hold, so they cost nothing at run time.

#include "frontend/limits.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

/// Reads input `position` as an index into a sequence of `length`. The index may be at most `last`,
/// which is also its default.
int64_t read_position(OpContext& op, int position, int64_t length, int64_t last) {
  const int64_t index =
      op.has_input(position) ? op.known_scalar(position, Types::Integer).integer() : last;
  require(-length <= index && index <= last, "there is no position {} in a sequence of {}", index,
          length);
  return index < 0 ? index + length : index;
}

Results sequence_empty(OpContext& op) {
  op.ignore_attribute("dtype");
  return OnnxValue(Sequence());
}

Results sequence_construct(OpContext& op) { return OnnxValue(op.all_inputs(Types::Any)); }

Results sequence_length(OpContext& op) {
  return filled(op.b, {}, literal(ElementType::Int64, op.sequence(0).size()));
}

Results sequence_at(OpContext& op) {
  const Sequence items = op.sequence(0);
  op.input(1);  // This input is required.
  return items[read_position(op, 1, std::ssize(items), std::ssize(items) - 1)];
}

Results sequence_insert(OpContext& op) {
  Sequence items = op.sequence(0);
  const ValueId item = items.empty() ? op.input(1) : op.input_like(1, items[0]);
  items.insert(items.begin() + read_position(op, 2, std::ssize(items), std::ssize(items)), item);
  return OnnxValue(std::move(items));
}

Results sequence_erase(OpContext& op) {
  Sequence items = op.sequence(0);
  items.erase(items.begin() + read_position(op, 1, std::ssize(items), std::ssize(items) - 1));
  return OnnxValue(std::move(items));
}

Results concat_from_sequence(OpContext& op) {
  const auto axis = op.attribute<int64_t>("axis");
  op.b.set_label("concat");
  return op.flag("new_axis") ? stacked(op.b, op.sequence(0), axis)
                             : concatenated(op.b, op.sequence(0), axis);
}

/// The `split` input is either a list of lengths, or one length for all parts but the last.
Shape read_part_lengths(OpContext& op, const Extent& extent) {
  if (op.has_input(1) && op.b.type(op.input(1)).rank() == 1) return op.extents(1);
  const Extent length = op.has_input(1) ? op.b.size_of(op.entry(1), {"length"}) : 1;
  op.b.require(is_less(0, length), {"the parts' length must be positive, but is {}", length});
  const int64_t count = (extent / length).fixed();
  require_part_count(count);
  Shape lengths(count, length);
  if (const int64_t rest = (extent % length).fixed(); rest > 0) lengths.emplace_back(rest);
  return lengths;
}

Results split_to_sequence(OpContext& op) {
  const ValueId x = op.input(0);
  const int axis = resolve_axis(op.integer("axis", 0), op.b.type(x).rank());
  const bool keeps_axis = op.flag("keepdims", true) || op.has_input(1);
  op.b.set_label("split");
  const Shape lengths = read_part_lengths(op, op.b.shape(x)[axis]);
  if (keeps_axis) return OnnxValue(parts_of(op.b, x, axis, lengths));
  Sequence parts;
  for (size_t index = 0; index < lengths.size(); ++index)
    parts.push_back(slice_at(op.b, x, axis, index));
  return OnnxValue(std::move(parts));
}

bool holds_something(OpContext& op) {
  return op.has_input(0) && !std::holds_alternative<EmptyOptional>(op.any_input(0));
}

Results make_optional(OpContext& op) {
  op.ignore_attribute("type");
  return op.has_input(0) ? op.any_input(0) : OnnxValue(EmptyOptional());
}

Results optional_has_element(OpContext& op) {
  return filled(op.b, {}, boolean(holds_something(op)));
}

Results optional_get_element(OpContext& op) {
  require(holds_something(op), "the optional is empty");
  return op.any_input(0);
}

}  // namespace

OperatorFamily sequence_operators() {
  return {"Sequences and optionals",
          {
              {"ConcatFromSequence", 11, concat_from_sequence},
              {"Optional", 15, make_optional},
              {"OptionalGetElement", 15, optional_get_element},
              {"OptionalHasElement", 15, optional_has_element},
              {"SequenceAt", 11, sequence_at},
              {"SequenceConstruct", 11, sequence_construct},
              {"SequenceEmpty", 11, sequence_empty},
              {"SequenceErase", 11, sequence_erase},
              {"SequenceInsert", 11, sequence_insert},
              {"SequenceLength", 11, sequence_length},
              {"SplitToSequence", 11, split_to_sequence, "At most 100,000 parts"},
          }};
}

}  // namespace onnxc
