#include "passes/copies/simplify_moves.h"

#include <algorithm>

#include "ir/moves.h"
#include "passes/copies/slices.h"

namespace onnxc {
namespace {

const Node* producer_for(const Uses& uses, const Node& reader, ValueId value) {
  return uses.sole_reader(value) == &reader ? uses.producer(value) : nullptr;
}

/// A roll of the last axis stays a Concat, since its lanes would each pay for a remainder.
bool try_to_append_roll(Graph& graph, const Uses& uses, const Node& node) {
  const auto* concat = node.as<Concat>();
  if (concat == nullptr || node.inputs.size() != 2) return false;
  const Node* tail = producer_for(uses, node, node.inputs[0]);
  const Node* head = producer_for(uses, node, node.inputs[1]);
  const int axis = concat->axis;
  const Shape shape = graph.shape(node.output());
  if (tail == nullptr || head == nullptr || axis + 1 == std::ssize(shape)) return false;
  const Extent shift = graph.shape(node.inputs[1])[axis];
  if (shift.is_open() || as_slice(graph, *head) != SliceView{axis, 0} ||
      as_slice(graph, *tail) != SliceView{axis, shift.fixed()} || head->inputs != tail->inputs ||
      graph.shape(head->inputs[0]) != shape)
    return false;

  GraphBuilder b(graph);
  b.set_origin({"roll", origin_of_chain(std::array{tail, head, &node}).onnx_nodes});
  b.map(shape, [&](Coordinates at) {
    at[axis] = (at[axis] + shift) % shape[axis];
    return b.read(head->inputs[0], at);
  });
  return true;
}

/// The last axis must be kept, so that the Map's other inputs are still read a vector at a time.
bool try_to_append_unreshaped(Graph& graph, const Uses& uses, const Node& node) {
  const Node* map = node.is<Reshape>() ? producer_for(uses, node, node.inputs[0]) : nullptr;
  if (map == nullptr || !map->is<Map>()) return false;
  const Shape shape = graph.shape(node.output());
  const Shape between = graph.shape(map->output());
  if (shape.empty() || between.empty() || shape.back() != between.back()) return false;
  const auto is_undone = [&](ValueId input) {
    const Node* reshape = producer_for(uses, *map, input);
    return reshape != nullptr && reshape->is<Reshape>() &&
           graph.shape(reshape->inputs[0]) == shape && reads_pointwise(graph, *map, input);
  };
  const auto reshaped = std::ranges::find_if(map->inputs, is_undone);
  if (reshaped == map->inputs.end()) return false;

  const Node* first = uses.producer(*reshaped);
  GraphBuilder b(graph);
  b.set_origin(origin_of_chain(std::array{first, map, &node}));
  b.map(shape, [&](const Coordinates& at) {
    return formula_at(*map, coordinates_before_reshape(at, shape, between),
                      [&](ValueId input, const Coordinates& from) {
                        return input == *reshaped ? b.read(first->inputs[0], at)
                                                  : b.read(input, from);
                      });
  });
  return true;
}

}  // namespace

void simplify_moves(Graph& graph) {
  const Uses uses(graph);
  // `uses` points into the old nodes, which stay at their addresses when the vector is moved.
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (try_to_append_roll(graph, uses, node) || try_to_append_unreshaped(graph, uses, node)) {
      graph.nodes.back().outputs = node.outputs;
    } else {
      graph.nodes.push_back(node);
    }
  }
}

}  // namespace onnxc
