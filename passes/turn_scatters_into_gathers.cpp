#include "passes/turn_scatters_into_gathers.h"

#include <utility>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"
#include "passes/fold_constants.h"

namespace onnxc {
namespace {

/// If a Scatter overwrites constant indices, returns which update each element gets, or -1 for
/// none.
std::optional<Tensor> winning_updates(const Graph& graph, const Node& node) {
  if (!node.is<Scatter>() || node.as<Scatter>()->combiner) return std::nullopt;
  const std::optional<Tensor>& indices = graph.values[node.inputs[1]].constant;
  if (!indices || graph.shape(node.output())[kLineAxis].is_open()) return std::nullopt;
  const int64_t count = indices->shape()[kLineAxis];
  const int64_t width = indices->shape()[2];
  const int64_t length = graph.shape(node.output())[kLineAxis].fixed();
  const TensorType type{ElementType::Int32, {indices->shape()[0], length, width}};
  if (!is_worth_storing(type.bytes().fixed(), indices->type().bytes().fixed())) return std::nullopt;

  std::vector<int32_t> winners(type.size().fixed(), -1);
  for (int64_t i = 0, size = indices->size(); i < size; ++i) {
    const int64_t index = indices->at(i).integer();
    if (0 <= index && index < length)
      winners[(i / width / count * length + index) * width + i % width] =
          static_cast<int32_t>(i / width % count);
  }
  return Tensor::from(type, winners);
}

void append_as_gather(Graph& graph, const Node& scatter, const Tensor& winners) {
  GraphBuilder b(graph);
  b.set_origin(scatter.origin);
  const ValueId table = b.constant(winners);
  b.map(b.shape(scatter.output()), [&](const Coordinates& at) {
    const Expr update =
        cast(b.read(table, broadcast_coordinates(at, winners.type().shape)), ElementType::Index);
    return select(update < 0, b.read(scatter.inputs[0], at),
                  b.read(scatter.inputs[2], {at[0], update, at[2]}));
  });
  graph.nodes.back().outputs = {scatter.output()};
}

}  // namespace

void turn_scatters_into_gathers(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (const std::optional<Tensor> winners = winning_updates(graph, node)) {
      append_as_gather(graph, node, *winners);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace onnxc
