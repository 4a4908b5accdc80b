#include "passes/fold_padding.h"

#include "ir/coordinates.h"

namespace onnxc {
namespace {

/// Returns the node's window if reading a zero is the same as skipping the tap, and else null.
Window* zero_padded_window(Node& node) {
  if (auto* conv = std::get_if<Conv>(&node.primitive)) return &conv->window;
  auto* pool = std::get_if<Pool>(&node.primitive);
  return pool != nullptr && pool->combiner == Combiner::Sum ? &pool->window : nullptr;
}

/// If `node` only surrounds an image with zeros, returns how many it puts before each spatial axis.
/// Such a Map is a shifted read, since reads outside a tensor give zero.
std::optional<FixedShape> leading_zeros(const Graph& graph, const Node& node) {
  if (!node.is_move() || node.inputs.size() != 1) return std::nullopt;
  const Shape& padded = graph.shape(node.output());
  const Shape& original = graph.shape(node.inputs[0]);
  if (original.size() != padded.size()) return std::nullopt;

  const Coordinates own = axis_symbols(padded);
  FixedShape zeros;
  for (int axis = 0; axis < std::ssize(padded); ++axis) {
    const std::optional<Scalar> shift = (own[axis] - node.body()->operand(axis)).constant();
    if (!shift || shift->integer() < 0 ||
        !always_at_most(shift->integer() + original[axis], padded[axis]))
      return std::nullopt;
    if (axis < kFirstSpatialAxis && original[axis] != padded[axis]) return std::nullopt;
    if (axis >= kFirstSpatialAxis) zeros.push_back(shift->integer());
  }
  return zeros;
}

}  // namespace

void fold_padding(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    Window* window = zero_padded_window(node);
    const Node* pad = window != nullptr ? uses.producer(node.inputs[0]) : nullptr;
    const std::optional<FixedShape> zeros =
        pad != nullptr ? leading_zeros(graph, *pad) : std::nullopt;
    if (!zeros) continue;
    for (size_t axis = 0; axis < window->size(); ++axis) (*window)[axis].padding += (*zeros)[axis];
    node.inputs[0] = pad->inputs[0];
    node.origin.onnx_nodes.insert(node.origin.onnx_nodes.begin(), pad->origin.onnx_nodes.begin(),
                                  pad->origin.onnx_nodes.end());
  }
}

}  // namespace onnxc
