#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace onnxc {

/// KnownValues uses the reference evaluator to compute the values that shapes depend on, while the
/// graph is still being built.
class KnownValues {
 public:
  explicit KnownValues(Graph& graph) : graph_(graph) {}

  /// Registers the nodes added since the last call, and replaces those that make a small result
  /// from constants by constants.
  void fold_new_nodes();

  /// Returns whether a value is independent of the data in the graph's inputs. The value must have
  /// existed at the last `fold_new_nodes`.
  bool is_known(ValueId value) const { return !input_behind_.contains(value); }

  /// Returns null for inputs, constants, and values added since the last `fold_new_nodes`.
  const Node* producer(ValueId value) const;

  /// Returns the contents of a value. Throws Unsupported if they depend on the graph's inputs, or
  /// cost too much to compute.
  Tensor value_of(ValueId value);

 private:
  const Tensor* find(ValueId value) const;
  std::vector<Tensor> compute(const Node& node) const;
  /// Returns the indices, ascending, of the nodes that must still be evaluated to get `value`.
  std::vector<size_t> nodes_behind(ValueId value) const;

  Graph& graph_;
  std::unordered_map<ValueId, size_t> producers_;  ///< The entries index `graph_.nodes`.
  std::unordered_map<ValueId, Tensor> computed_;
  /// This maps each value that depends on the graph's inputs to the index of one such input.
  std::unordered_map<ValueId, size_t> input_behind_;
  size_t inputs_noted_ = 0;
  int64_t nodes_noted_ = 0;
  double work_done_ = 0;
};

}  // namespace onnxc
