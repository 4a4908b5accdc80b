#include "passes/recompute_masks.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {
namespace {

/// A Map is recomputed only if it has this many times as many elements as its inputs.
constexpr int64_t kLeastInflation = 16;
/// Each reader pays for the whole formula, so a formula may have only this many subexpressions.
constexpr size_t kLongestFormula = 128;

bool is_worth_recomputing(const Graph& graph, const Node& node, int64_t least_elements) {
  if (!node.is<Map>()) return false;
  const TensorType& type = graph.type(node.output());
  // Storing a Float16 rounds it, which an inlined formula would not do.
  if (type.size().typical() < least_elements || type.element == ElementType::Float16) return false;
  int64_t read = 0;
  for (ValueId input : node.inputs) read += graph.type(input).size().typical();
  return type.size().typical() >= kLeastInflation * read &&
         post_order(*node.body()).size() <= kLongestFormula;
}

/// Appends a node that gives the same result as `node`, but reads its inputs through `read`.
void append_rewritten(GraphBuilder& b, const Node& node, const ElementReader& read) {
  const Shape shape = b.shape(node.output());
  b.rebuild(node, shape, [&](const Coordinates& at, const Coordinates& over) {
    if (!node.is<Reshape>()) return formula_at(node, joined(at, over), read);
    return read(node.inputs[0], unflatten(flatten(at, shape), b.shape(node.inputs[0])));
  });
}

}  // namespace

void recompute_masks(Graph& graph, int64_t least_elements) {
  GraphBuilder b(graph);
  std::map<ValueId, Node> recomputed;
  const auto read = [&](ValueId value, const Coordinates& at) {
    if (!recomputed.contains(value)) return b.read(value, at);
    const Expr element =
        formula_at(recomputed.at(value), at,
                   [&](ValueId input, const Coordinates& from) { return b.read(input, from); });
    return select(is_inside(at, b.shape(value)), element, literal(element.element(), 0));
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    const bool reads_one =
        std::ranges::any_of(node.inputs, [&](ValueId input) { return recomputed.contains(input); });
    if (reads_one && (node.body() != nullptr || node.is<Reshape>())) {
      b.set_origin(node.origin);
      append_rewritten(b, node, read);
      graph.nodes.back().outputs = {node.output()};
    } else {
      graph.nodes.push_back(std::move(node));
    }
    if (is_worth_recomputing(graph, graph.nodes.back(), least_elements))
      recomputed.emplace(graph.nodes.back().output(), graph.nodes.back());
  }
}

}  // namespace onnxc
