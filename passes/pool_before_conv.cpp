#include "passes/pool_before_conv.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {
namespace {

/// An average is a Pool that sums, and a Map that divides by the number of pixels.
struct PooledConv {
  const Node* conv;
  const Node* pool;
};

Shape pixels_of(const Shape& image) { return {image.begin() + kFirstSpatialAxis, image.end()}; }

bool mixes_only_channels(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  return conv != nullptr && conv->window == Window(conv->window.size()) &&
         graph.type(node.inputs[0]).element == ElementType::Float32 &&
         pixels_of(graph.shape(node.inputs[0])) == pixels_of(graph.shape(node.output()));
}

bool sums_with_stride(const Node& node) {
  const auto* pool = node.as<Pool>();
  return pool != nullptr && pool->combiner == Combiner::Sum &&
         std::ranges::any_of(pool->window, [](const WindowAxis& axis) { return axis.stride > 1; });
}

/// The divisor must be the same for all channels.
bool divides_by_count(const Graph& graph, const Node& node, ValueId sums) {
  if (!node.is<Map>() || node.inputs.size() != 1 || !reads_pointwise(graph, node, sums) ||
      !node.body()->is(Op::Div) || node.body()->operand(0).as<Element>() == nullptr)
    return false;
  const Expr& count = node.body()->operand(1);
  return !reads_tensor(count) && std::ranges::none_of(post_order(count), [](const Expr& part) {
    return part.as<Symbol>() != nullptr && part.as<Symbol>()->id == kChannelAxis;
  });
}

void append_swapped(Graph& graph, const PooledConv& found, const Node& division) {
  GraphBuilder b(graph);
  const ValueId image = found.conv->inputs[0];
  b.set_origin(found.pool->origin);
  const ValueId sums = b.inherit_precision(
      image, b.pool(image, *found.pool->as<Pool>(), pixels_of(b.shape(division.output()))));
  b.set_origin(division.origin);
  const ValueId means = b.map(b.shape(sums), [&](const Coordinates& at) {
    return formula_at(division, at, [&](ValueId, const Coordinates&) { return b.read(sums, at); });
  });
  Node conv = *found.conv;
  conv.inputs[0] = b.inherit_precision(image, means);
  conv.outputs = division.outputs;
  graph.nodes.push_back(std::move(conv));
}

}  // namespace

void pool_before_conv(Graph& graph) {
  const Uses uses(graph);
  std::map<const Node*, PooledConv> by_division;
  for (const Node& conv : graph.nodes) {
    const Node* pool = mixes_only_channels(graph, conv) ? uses.sole_reader(conv.output()) : nullptr;
    if (pool == nullptr || !sums_with_stride(*pool)) continue;
    const Node* division = uses.sole_reader(pool->output());
    if (division != nullptr && divides_by_count(graph, *division, pool->output()))
      by_division.emplace(division, PooledConv{&conv, pool});
  }
  // The old nodes stay at their addresses when the vector is moved.
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (const auto found = by_division.find(&node); found != by_division.end()) {
      append_swapped(graph, found->second, node);
    } else {
      graph.nodes.push_back(node);
    }
  }
}

}  // namespace onnxc
