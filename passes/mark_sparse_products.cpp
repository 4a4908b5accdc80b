#include "passes/mark_sparse_products.h"

#include <algorithm>
#include <cmath>

namespace onnxc {
namespace {

/// Returns whether a Map's formula is a ReLU, or keeps the zeros of one.
bool is_rectified(const Expr& formula, const Node& map, const PerValue<bool>& rectified) {
  // A longer formula is unlikely to be either, and a search of it could take long.
  constexpr int kMostDepth = 4;
  const auto search = [&](const auto& self, const Expr& part, int depth) -> bool {
    if (const auto* read = part.as<Element>()) return rectified[map.inputs[read->input]];
    if (depth == kMostDepth) return false;
    const auto has = [&](int operand) { return self(self, part.operand(operand), depth + 1); };
    if (part.is(Op::Max)) return part.operand(1).constant() == Scalar::from_float(0);
    if (part.is(Op::Min)) return has(0);
    return part.is(Op::Mul) && (has(0) || has(1));
  };
  return is_float(formula.element()) && search(search, formula, 0);
}

bool has_finite_weights(const Graph& graph, const Node& product) {
  const std::optional<Tensor>& weights = graph.values[product.inputs[1]].constant;
  return weights && weights->type().element == ElementType::Float32 &&
         std::ranges::all_of(weights->elements<float>(),
                             [](float weight) { return std::isfinite(weight); });
}

}  // namespace

void mark_sparse_products(Graph& graph) {
  PerValue<bool> rectified(graph.values.size());
  for (Node& node : graph.nodes) {
    if (node.is<Map>()) {
      rectified[node.output()] = is_rectified(*node.body(), node, rectified);
    } else if (node.is_view()) {
      const auto parts =
          std::ranges::count_if(node.inputs, [&](ValueId id) { return rectified[id]; });
      rectified[node.output()] = 2 * parts > std::ssize(node.inputs);
    } else if (auto* conv = std::get_if<Conv>(&node.primitive)) {
      conv->may_skip_zeros = rectified[node.inputs[0]] &&
                             element_count(taps_of(conv->window)) == 1 &&
                             has_finite_weights(graph, node);
    } else if (auto* matmul = std::get_if<MatMul>(&node.primitive)) {
      matmul->may_skip_zeros = rectified[node.inputs[0]] && has_finite_weights(graph, node);
    }
  }
}

}  // namespace onnxc
