#include "driver/reports/seeded_inputs.h"

#include <algorithm>
#include <random>

#include "ir/evaluator.h"
#include "ir/sizes.h"
#include "passes/remove_dead_code.h"

namespace onnxc {
namespace {

/// Returns the least extent along which `node` indexes a tensor by one of the `indices`.
int64_t least_indexed_extent(const Graph& graph, const Node& node, const PerValue<bool>& indices,
                             const SizeValues& sizes) {
  const auto reads_index = [&](const Expr& part) {
    const auto* read = part.as<Element>();
    return read != nullptr && indices[node.inputs[read->input]];
  };
  int64_t least = INT64_MAX;
  if (node.body() == nullptr) return least;
  for (const ValueId table : node.inputs)
    for (const Coordinates& coordinates : reads_of(node, table))
      for (size_t axis = 0; axis < coordinates.size(); ++axis)
        if (std::ranges::any_of(post_order(coordinates[axis]), reads_index))
          least = std::min(least, substitute(graph.shape(table)[axis], sizes).typical());
  return least;
}

/// Returns the size of the smallest table that `input`, or an integer made from it, is an index
/// into.
std::optional<int64_t> indexed_table_size(const Graph& graph, ValueId input,
                                          const SizeValues& sizes) {
  PerValue<bool> indices(graph.values.size());
  indices[input] = true;
  int64_t least = INT64_MAX;
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, [&](ValueId value) { return indices[value]; })) continue;
    least = std::min(least, least_indexed_extent(graph, node, indices, sizes));
    for (const ValueId output : node.outputs) {
      const ElementType result = graph.type(output).element;
      indices[output] = !is_float(result) && result != ElementType::Bool;
    }
  }
  return least == INT64_MAX ? std::nullopt : std::optional(least);
}

std::uniform_int_distribution<int64_t> integers_for(const Graph& graph, ValueId input,
                                                    const SizeValues& sizes) {
  using Range = std::uniform_int_distribution<int64_t>;
  const ElementType type = graph.type(input).element;
  if (type == ElementType::Bool) return Range(0, 1);
  if (const std::optional<int64_t> size = indexed_table_size(graph, input, sizes))
    return Range(0, std::max<int64_t>(*size - 1, 0));
  return byte_size(type) == 1 ? Range(0, UINT8_MAX) : Range(1, 3);
}

Tensor padding_mask(const TensorType& type) {
  const int64_t length = type.shape.empty() ? 1 : type.shape.back().fixed();
  return Tensor::generate(type, [&](int64_t offset) {
    const int64_t bit = offset % length < length - length / 4 ? 1 : 0;
    return is_float(type.element) ? Scalar::from_float(static_cast<double>(bit))
                                  : Scalar::from_integer(bit);
  });
}

/// Marks `result` and all values that it is computed from.
PerValue<bool> sources_of(const Graph& graph, ValueId result) {
  PerValue<bool> is_source(graph.values.size());
  is_source[result] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node)
    if (std::ranges::any_of(node->outputs, [&](ValueId output) { return is_source[output]; }))
      for (const ValueId input : node->inputs) is_source[input] = true;
  return is_source;
}

Tensor halved(const Tensor& tensor) {
  return Tensor::generate(tensor.type(), [&](int64_t offset) {
    return is_float(tensor.type().element) ? Scalar::from_float(tensor.float_at(offset) / 2)
                                           : Scalar::from_integer(tensor.at(offset).integer() / 2);
  });
}

/// Divides by two the inputs that feed a failing index check, since small numbers are nearly always
/// valid indices. If even those fail, the run that follows says so.
void bring_indices_into_range(Graph graph, std::vector<Tensor>& inputs) {
  constexpr int kMostRounds = 40;
  graph.outputs.clear();
  remove_dead_code(graph);
  for (int round = 0; round < kMostRounds; ++round) {
    try {
      evaluate(graph, inputs);
      return;
    } catch (const FailedCheck& failure) {
      // A check within a branch or a loop has a graph of its own, so any input may feed it.
      const bool is_nested =
          std::ranges::count(graph.checks, failure.findings, &IndexCheck::findings) == 0;
      const PerValue<bool> is_source = is_nested ? PerValue<bool>(graph.values.size(), true)
                                                 : sources_of(graph, failure.findings);
      for (size_t i = 0; i < inputs.size(); ++i)
        if (is_source[graph.inputs[i].value]) inputs[i] = halved(inputs[i]);
    }
  }
}

}  // namespace

std::vector<Tensor> seeded_inputs(const Graph& graph, unsigned seed, const SizeValues& sizes) {
  std::mt19937 random(seed);
  std::normal_distribution<double> floats;
  std::vector<Tensor> tensors;
  for (const Port& input : graph.inputs) {
    const TensorType type{graph.type(input.value).element,
                          substitute(graph.shape(input.value), sizes)};
    if (input.name.find("mask") != std::string::npos) {
      tensors.push_back(padding_mask(type));
    } else if (is_float(type.element)) {
      tensors.push_back(
          Tensor::generate(type, [&](int64_t) { return Scalar::from_float(floats(random)); }));
    } else {
      auto integers = integers_for(graph, input.value, sizes);
      tensors.push_back(Tensor::generate(type, [&](int64_t) {
        return narrow(Scalar::from_integer(integers(random)), type.element);
      }));
    }
  }
  bring_indices_into_range(graph, tensors);
  return tensors;
}

}  // namespace onnxc
