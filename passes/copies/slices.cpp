#include "passes/copies/slices.h"

#include "ir/coordinates.h"

namespace onnxc {

std::optional<SliceView> as_slice(const Graph& graph, const Node& node) {
  if (!node.is_move() || node.inputs.size() != 1) return std::nullopt;
  const Shape& part = graph.shape(node.output());
  const Shape& whole = graph.shape(node.inputs[0]);
  if (part.size() != whole.size()) return std::nullopt;

  const Coordinates own = axis_symbols(part);
  std::optional<SliceView> slice;
  for (int axis = 0; axis < std::ssize(part); ++axis) {
    const Expr& read = node.body()->operand(axis);
    if (read == own[axis] && part[axis] == whole[axis]) continue;
    const std::optional<Scalar> start = (read - own[axis]).constant();
    if (slice || !start || start->integer() < 0 ||
        !always_at_most(start->integer() + part[axis], whole[axis]))
      return std::nullopt;
    slice = {axis, start->integer()};
  }
  return slice;
}

}  // namespace onnxc
