#include "passes/copies/fill_in_scatters.h"

#include "ir/graph_builder.h"

namespace onnxc {

void fill_in_scatters(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (!node.is<Scatter>()) continue;
    const Node* writer = uses.producer(node.inputs[0]);
    while (writer != nullptr && writer->is<Reshape>()) writer = uses.producer(writer->inputs[0]);
    if (writer == nullptr || !writer->is<Map>()) continue;
    if (const std::optional<Scalar> filler = writer->body()->constant())
      node.inputs[0] = GraphBuilder(graph).constant(Tensor::generate(
          {graph.type(node.output()).element, {1, 1, 1}}, [&](int64_t) { return *filler; }));
  }
}

}  // namespace onnxc
