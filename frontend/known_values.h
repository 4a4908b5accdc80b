#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/graph.h"

namespace onnxc {

/// KnownValues computes the values that shapes depend on, while the graph is still being built.
/// The reference evaluator gives those that are constant. Small tensors that are computed from
/// open sizes get a formula for each element.
class KnownValues {
 public:
  explicit KnownValues(Graph& graph) : graph_(graph) {}

  /// Registers the nodes added since the last call. A node with a small result is replaced by a
  /// constant, or by a Map that reads nothing, if that result depends on no data.
  void fold_new_nodes();

  // The next two functions take a value that existed at the last `fold_new_nodes`.
  bool depends_on_data(ValueId value) const { return data_behind_.contains(value); }
  /// Returns whether a value is the same in every run.
  bool is_known(ValueId value) const {
    return !depends_on_data(value) && !size_behind_.contains(value);
  }

  /// Returns an element of a small tensor that is computed from sizes, if `at` is constant.
  std::optional<Expr> formula_in_sizes(ValueId value, const Coordinates& at) const;
  /// Restates a GraphBuilder's formula that has no coordinates in terms of the earliest tensors
  /// that it can, so that two ways to read one number give the same formula.
  Expr traced(const Expr& formula);

  /// Returns null for inputs, constants, and values added since the last `fold_new_nodes`.
  const Node* producer(ValueId value) const;

  /// Returns the contents of a value. Throws Unsupported if they differ from run to run, or
  /// cost too much to compute.
  Tensor value_of(ValueId value);

 private:
  /// Returns false unless each element of the node's result has a formula in sizes.
  bool find_formulas(const Node& node);
  void note_sources(const Node& node);
  const Tensor* find(ValueId value) const;
  std::vector<Tensor> compute(const Node& node) const;
  /// Returns the indices, ascending, of the nodes that must still be evaluated to get `value`.
  std::vector<size_t> nodes_behind(ValueId value) const;

  Graph& graph_;
  std::unordered_map<ValueId, size_t> producers_;  ///< The entries index `graph_.nodes`.
  std::unordered_map<ValueId, Tensor> computed_;
  std::unordered_map<ValueId, std::vector<Expr>> formulas_;
  /// Some elements of these small tensors depend on data, and others do not.
  std::unordered_set<ValueId> partly_known_;
  /// This maps each value that depends on data to the name of an input that it comes from. The name
  /// is empty if a control node computes the value without one.
  std::unordered_map<ValueId, std::string> data_behind_;
  /// This maps each value that depends on open sizes, but on no data, to one such size.
  std::unordered_map<ValueId, Extent> size_behind_;
  size_t inputs_noted_ = 0;
  int64_t nodes_noted_ = 0;
  double work_done_ = 0;
};

}  // namespace onnxc
