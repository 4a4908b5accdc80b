#include "ir/work.h"

#include "ir/match.h"

namespace onnxc {
namespace {

double size_of(std::span<const Extent> shape) {
  double size = 1;
  for (const Extent& extent : shape) size *= static_cast<double>(extent.typical());
  return size;
}

}  // namespace

Shape iteration_space(const Graph& graph, const Node& node) {
  const Shape& output = graph.shape(node.outputs.front());
  const auto input = [&](int position) { return std::span(graph.shape(node.inputs[position])); };
  const auto nested = [](Shape outer, std::span<const Extent> inner) {
    outer.insert(outer.end(), inner.begin(), inner.end());
    return outer;
  };
  if (node.is_control()) return {0};
  return match(
      node.primitive, [&](const Reduce& reduce) { return nested(output, reduce.extents); },
      [&](const Pool& pool) { return nested(output, to_shape(taps_of(pool.window))); },
      [&](const Conv&) { return nested(output, input(1).subspan(1)); },
      [&](const MatMul&) { return nested(output, input(0).last(1)); },
      [&](const Suppress&) {
        return Shape{element_count(input(1)) + element_count(output) * output.back()};
      },
      [&](const Recurrence&) { return nested({output[1], output[2] - 1}, input(1)); },
      [&](const auto&) { return node.is_irregular() ? graph.shape(node.inputs.back()) : output; });
}

double iteration_count(const Graph& graph, const Node& node) {
  return size_of(iteration_space(graph, node));
}

double evaluation_work(const Graph& graph, const Node& node) {
  constexpr double kWorkOfStoring = 4;
  constexpr double kWorkOfVectorizedProduct = 1.0 / 16;
  const Shape& output = graph.shape(node.outputs.front());
  const double terms = iteration_count(graph, node);
  const double storing = kWorkOfStoring * size_of(output);
  if (const Expr* body = node.body())
    return storing + terms * static_cast<double>(post_order(*body).size());
  if (node.is<MatMul>()) return storing + terms * kWorkOfVectorizedProduct;
  if (const auto* conv = node.as<Conv>()) {
    const double sources = size_of(std::span(output).subspan(kFirstSpatialAxis)) *
                           size_of(to_shape(taps_of(conv->window)));
    return storing + kWorkOfStoring * sources + terms * kWorkOfVectorizedProduct;
  }
  return storing + kWorkOfStoring * terms;
}

}  // namespace onnxc
