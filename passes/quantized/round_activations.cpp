#include "passes/quantized/round_activations.h"

#include <algorithm>
#include <map>

#include "ir/block_product.h"
#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {
namespace {

/// Returns the codes and the scales of `floats`, as a BlockProduct has them.
std::vector<ValueId> rounded_in_blocks(GraphBuilder& b, ValueId floats, int64_t block) {
  Shape shape = b.shape(floats);
  shape.back() = ceil_div(shape.back(), block);
  const auto read = [&](Coordinates of_block, const Expr& within) {
    of_block.back() = of_block.back() * block + within;
    return cast(b.read(floats, of_block), ElementType::Float32);
  };
  b.set_label("block_scales");
  const ValueId largest = b.reduce(
      Combiner::Max, shape, {block},
      [&](const Coordinates& at, const Coordinates& over) { return abs(read(at, over[0])); });
  const ValueId scales =
      b.map(shape, [&](const Coordinates& at) { return b.read(largest, at) / INT8_MAX; });
  b.set_label("quantize");
  shape.emplace_back(block);
  // A block of zeros divides 0 by 0, and the Cast makes 0 of that.
  const ValueId codes = b.map(shape, [&](const Coordinates& at) {
    const Coordinates of_block(at.begin(), at.end() - 1);
    return cast(round(read(of_block, at.back()) / b.read(scales, of_block)), ElementType::Int8);
  });
  return {codes, scales};
}

}  // namespace

bool allows_rounded_activations(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return may_round_activations(node) ||
           std::ranges::any_of(subgraphs_of(node), [](const SharedGraph& subgraph) {
             return allows_rounded_activations(*subgraph);
           });
  });
}

void round_activations(Graph& graph, const Target& target, const PrecisionOptions& options) {
  const bool is_wanted =
      !target.gpu && options.precision != Precision::Fp32 && options.precision != Precision::Tf32;
  GraphBuilder b(graph);
  const Uses uses(graph);
  // Products of one factor, such as Q, K and V, share its codes.
  std::map<std::pair<ValueId, int64_t>, std::vector<ValueId>> rounded;
  // `uses` points into the old nodes, which stay at their addresses when the vector is moved.
  for (const Node& original : std::exchange(graph.nodes, {})) {
    Node node = original;
    std::optional<BlockWeights> weights;
    if (may_round_activations(node)) {
      std::get<MatMul>(node.primitive).rounding = FactorRounding::None;
      if (is_wanted && !options.keeps(node)) weights = block_weights_of(graph, uses, node);
    }
    if (weights) {
      ValueId& left = node.inputs[0];
      b.set_origin(node.origin);
      std::vector<ValueId>& parts = rounded[{left, weights->block}];
      if (parts.empty()) parts = rounded_in_blocks(b, left, weights->block);
      b.set_label("");
      const Shape shape = b.shape(left);
      left = b.add(Map{rounded_element(0, 1, weights->block, axis_symbols(shape))}, parts,
                   {ElementType::Float32, shape});
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace onnxc
