#include "frontend/work_estimate.h"

#include <algorithm>
#include <unordered_map>

#include "frontend/limits.h"
#include "frontend/operators.h"
#include "ir/match.h"

namespace onnxc {
namespace {

/// A product of two run-time tensors counts as one with this many weights.
constexpr double kAssumedWeights = 256 * 256;

/// The names cover the fused, quantised and transposed variants too.
bool multiplies_matrices(const OnnxNode& node) {
  return std::ranges::any_of(
      std::array{"Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN"},
      [&](const char* name) { return node.op_type.find(name) != std::string::npos; });
}

double stored_elements(const StoredTensor& stored) {
  return match(
      stored, [](const Tensor& tensor) { return static_cast<double>(tensor.size()); },
      [](const ExternalTensor& tensor) { return static_cast<double>(tensor.type.size().fixed()); },
      [](const NarrowTensor& tensor) {
        return static_cast<double>(element_count(tensor.shape).fixed());
      },
      [](const UnreadableTensor&) { return 0.0; });
}

class WorkEstimator {
 public:
  explicit WorkEstimator(const OnnxModel& model) : model_(model) {}

  std::map<const OnnxNode*, double> work_of(const OnnxGraph& graph, const NodeOrder& order,
                                            int depth) {
    // A value that is computed from constants stands for the largest of them, as a dequantised or
    // transposed weight does.
    std::unordered_map<std::string_view, double> weights;
    for (const auto& [name, stored] : graph.initializers) weights[name] = stored_elements(stored);

    std::map<const OnnxNode*, double> work;
    for (const OnnxNode* node : order.nodes) {
      double largest = 0;
      double total = 0;
      const auto add = [&](double elements) {
        largest = std::max(largest, elements);
        total += elements;
      };
      for (const auto& [name, attribute] : node->attributes)
        if (const auto* stored = std::get_if<StoredTensor>(&attribute))
          add(stored_elements(*stored));
      for (const std::string& name : node->reads)
        if (weights.contains(name)) add(weights.at(name));

      if (std::ranges::all_of(node->reads,
                              [&](const auto& name) { return weights.contains(name); })) {
        for (const std::string& name : node->outputs) weights[name] = largest;
        work[node] = 0;
      } else {
        work[node] = work_of(*node, total, depth);
      }
    }
    return work;
  }

 private:
  double work_of(const OnnxNode& node, double weights, int depth) {
    double inner = 0;
    if (const OnnxFunction* function = model_.function_called_by(node))
      inner += total_work_of(function->body, depth + 1);
    for (const auto& [name, attribute] : node.attributes)
      if (const auto* graph = std::get_if<Subgraph>(&attribute))
        inner += total_work_of(**graph, depth + 1);
    if (inner > 0) return weights + inner;
    if (multiplies_matrices(node)) return weights > 0 ? weights : kAssumedWeights;
    // An operator that onnxc does not know may well multiply by its weights.
    return find_operator(node.domain, node.op_type) == nullptr ? 1 + weights : 1;
  }

  double total_work_of(const OnnxGraph& graph, int depth) {
    if (depth > kMaxNesting) return 0;
    const auto [entry, is_new] = totals_.emplace(&graph, 0);
    if (!is_new) return entry->second;
    const NodeOrder order = order_nodes(graph, graph.outputs);
    const std::map<const OnnxNode*, double> work = work_of(graph, order, depth);
    for (const OnnxNode* node : order.nodes) entry->second += work.at(node);
    return entry->second;
  }

  const OnnxModel& model_;
  std::map<const OnnxGraph*, double> totals_;
};

}  // namespace

std::map<const OnnxNode*, double> estimate_work(const OnnxModel& model, const NodeOrder& order) {
  return WorkEstimator(model).work_of(model.graph, order, 0);
}

}  // namespace onnxc
