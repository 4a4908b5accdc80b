#include "frontend/limits.h"

#include <algorithm>

#include "frontend/messages.h"

namespace onnxc {
namespace {

constexpr int64_t kMaxValues = 400'000;
/// This limits the constants that operators compute, such as the table of a window function.
constexpr int64_t kMaxTableBytes = 64 << 20;

/// The index checks require of an open extent that it is not too long.
bool is_too_long(const Extent& extent) { return extent.bounds().min > kLargestRunTimeIndex; }

bool comes_from_data(const Expr& coordinate) {
  return std::ranges::any_of(post_order(coordinate), [](const Expr& part) {
    return part.is(Op::Cast) && part.element() == ElementType::Index;
  });
}

/// A run-time index into a very long axis would be clamped, and so would pick a wrong element.
bool indexes_long_axis_by_data(const Graph& graph, const Node& node) {
  if (node.is<Scatter>()) return is_too_long(graph.shape(node.output())[kLineAxis]);
  for (ValueId input : node.inputs) {
    const Shape& shape = graph.shape(input);
    if (std::ranges::none_of(shape, is_too_long)) continue;
    for (const Coordinates& at : reads_of(node, input))
      for (size_t axis = 0; axis < shape.size(); ++axis)
        if (is_too_long(shape[axis]) && comes_from_data(at[axis])) return true;
  }
  return false;
}

}  // namespace

void require_part_count(int64_t count) {
  if (count > kMaxParts) throw Unsupported("it makes more than {} parts", kMaxParts);
}

void GrowthWatch::note_stored(ValueId constant) {
  data_seen_.insert(graph_.values[constant].constant.value().bytes().data());
}

void GrowthWatch::check() {
  if (std::ssize(graph_.values) > kMaxValues)
    throw Unsupported("the model comes to more than {} tensors", kMaxValues);
  for (; values_seen_ < graph_.values.size(); ++values_seen_) {
    const std::optional<Tensor>& constant =
        graph_.values[static_cast<ValueId>(values_seen_)].constant;
    if (constant && data_seen_.insert(constant->bytes().data()).second)
      table_bytes_ += std::ssize(constant->bytes());
  }
  if (table_bytes_ > kMaxTableBytes)
    throw Unsupported("the model's operators make more than {} MiB of tables",
                      kMaxTableBytes >> 20);
  for (; nodes_seen_ < graph_.nodes.size(); ++nodes_seen_)
    if (indexes_long_axis_by_data(graph_, graph_.nodes[nodes_seen_]))
      throw Unsupported("it picks elements by their number along an axis of more than 2^30");
}

}  // namespace onnxc
