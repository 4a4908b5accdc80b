#include "passes/decoding/pack_exact_weights.h"

#include <utility>

namespace onnxc {
namespace {

PackedArray plan_matrix(const Tensor& matrix, bool is_transposed) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  if (is_transposed) return PackedArray::of_floats({matrix, {columns, rows}, {1, columns}});
  return PackedArray::of_floats({matrix, {rows, columns}, {columns, 1}});
}

bool has_exact_weights(const Graph& graph, const Uses& uses, const Node& node) {
  // Smaller weights are likely to stay in a cache.
  constexpr int64_t kFewestExactWeights = 64 << 10;
  if (!node.is<MatMul>()) return false;
  const Value& weights = graph.values[node.inputs[1]];
  return weights.constant && weights.type.element == ElementType::Float32 &&
         weights.type.rank() == 2 && weights.type.size().fixed() >= kFewestExactWeights &&
         uses.sole_reader(node.inputs[1]) == &node &&
         plan_matrix(*weights.constant, false).has_16_bit_words();
}

}  // namespace

PackedMatrix::PackedMatrix(Graph& graph, const Tensor& matrix, bool is_transposed)
    : array(plan_matrix(matrix, is_transposed)),
      stored(GraphBuilder(graph).constant(array.pack())) {
  graph.values[stored].is_packed = true;
}

void PackedMatrix::append_product(Graph& graph, Node product) const {
  GraphBuilder b(graph);
  const Shape shape = b.shape(product.inputs[1]);
  product.inputs[1] =
      b.map(shape, [&](const Coordinates& at) { return array.read(b, stored, at); });
  graph.nodes.push_back(std::move(product));
}

void pack_exact_weights(Graph& graph, const PrecisionOptions& options) {
  const Uses uses(graph);
  // `uses` points into the old nodes, which stay at their addresses when the vector is moved.
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (options.allows_half(graph.values[node.outputs.front()]) ||
        !has_exact_weights(graph, uses, node)) {
      graph.nodes.push_back(node);
      continue;
    }
    // The floats are let go at once, so that a model is never in memory one and a half times.
    const Tensor floats = std::exchange(graph.values[node.inputs[1]].constant, {}).value();
    PackedMatrix(graph, floats, false).append_product(graph, node);
  }
}

}  // namespace onnxc
