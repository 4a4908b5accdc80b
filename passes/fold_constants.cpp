#include "passes/fold_constants.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "ir/evaluator.h"
#include "ir/graph_builder.h"
#include "ir/work.h"

namespace onnxc {
namespace {

constexpr int64_t kAlwaysFoldedBytes = int64_t{1} << 20;
constexpr int64_t kLargestGrowth = 4;

bool is_worth_storing(const TensorType& result, int64_t input_bytes) {
  return result.bytes() <= std::max(kAlwaysFoldedBytes, kLargestGrowth * input_bytes);
}

/// Folding is to take time in proportion to the weights. What would take longer is left to run
/// time.
bool is_quick_to_fold(const Graph& graph, const Node& node, int64_t input_bytes) {
  constexpr double kAlwaysFoldedWork = 1 << 26;
  constexpr double kMostWorkPerByte = 128;
  return evaluation_work(graph, node) <=
         std::max(kAlwaysFoldedWork, kMostWorkPerByte * static_cast<double>(input_bytes));
}

bool should_fold(const Graph& graph, const Node& node) {
  int64_t input_bytes = 0;
  for (ValueId input : node.inputs) {
    if (!graph.values[input].constant) return false;
    input_bytes += graph.type(input).bytes();
  }
  return is_worth_storing(graph.type(node.output()), input_bytes) &&
         is_quick_to_fold(graph, node, input_bytes);
}

/// For a Scatter that replaces at constant places: which update each element gets, or -1.
std::optional<Tensor> winning_updates(const Graph& graph, const Node& node) {
  if (!node.is<Scatter>() || node.as<Scatter>()->combiner) return std::nullopt;
  const std::optional<Tensor>& places = graph.values[node.inputs[1]].constant;
  if (!places) return std::nullopt;
  const int64_t count = places->shape()[kLineAxis];
  const int64_t width = places->shape()[2];
  const int64_t length = graph.shape(node.output())[kLineAxis];
  const TensorType type{ElementType::Int32, {places->shape()[0], length, width}};
  if (!is_worth_storing(type, places->type().bytes())) return std::nullopt;

  std::vector<int32_t> winners(type.size(), -1);
  for (int64_t i = 0, size = places->size(); i < size; ++i) {
    const int64_t place = places->at(i).integer();
    if (0 <= place && place < length)
      winners[(i / width / count * length + place) * width + i % width] =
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
        cast(b.read(table, broadcast_coordinates(at, winners.shape())), ElementType::Index);
    return select(update < 0, b.read(scatter.inputs[0], at),
                  b.read(scatter.inputs[2], {at[0], update, at[2]}));
  });
  graph.nodes.back().outputs = {scatter.output()};
}

/// A check with constant findings would pass in every run, or fail in every run.
void settle_constant_checks(Graph& graph) {
  std::erase_if(graph.checks, [&](const IndexCheck& index_check) {
    const std::optional<Tensor>& findings = graph.values[index_check.findings].constant;
    try {
      if (findings) require_no_findings(index_check, *findings);
    } catch (const FailedCheck& failure) {
      throw UserError("{}. No input can change that: check any --dim and --shape flags",
                      failure.what());
    }
    return findings.has_value();
  });
}

}  // namespace

void fold_constants(Graph& graph) {
  fold_constants_except(graph, [](const Node&) { return false; });
}

void fold_constants_except(Graph& graph, const std::function<bool(const Node&)>& is_kept) {
  PerValue<int> remaining_uses(graph.values.size());
  for (ValueId result : graph.results()) ++remaining_uses[result];
  for (const Node& node : graph.nodes)
    for (ValueId input : node.inputs) ++remaining_uses[input];

  for (Node& node : std::exchange(graph.nodes, {})) {
    if (is_kept(node) || !should_fold(graph, node)) {
      if (const std::optional<Tensor> winners = winning_updates(graph, node)) {
        append_as_gather(graph, node, *winners);
      } else {
        graph.nodes.push_back(std::move(node));
      }
      continue;
    }
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (ValueId input : node.inputs) operands.push_back(*graph.values[input].constant);
    graph.values[node.output()].constant = evaluate(graph, node, operands);
    for (ValueId input : node.inputs)
      if (--remaining_uses[input] == 0) graph.values[input].constant.reset();
  }
  settle_constant_checks(graph);
}

}  // namespace onnxc
