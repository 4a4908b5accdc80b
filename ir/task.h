#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// A small subgraph that becomes one kernel: at most one heavy node, its anchor, with Maps before
/// and after it. Only its inputs and its output are in memory.
///
/// The Maps after the anchor read it pointwise, so the anchor has the output's shape. Only a Reduce
/// has Maps before it, and an irregular node has none at all.
struct Task {
  std::string name;  ///< What it holds: "conv2d_add_relu".
  /// Has one output. Its inputs include the constants that it reads, which keep their data.
  Graph body;
  /// The values of the model's graph that the body's inputs and output stand for.
  std::vector<ValueId> inputs;
  ValueId output{};

  /// Null if the task holds only Maps.
  const Node* anchor() const;
  const Value& result() const { return body.values[body.outputs.front().value]; }
  std::vector<std::string> onnx_nodes() const;
  /// Two for each multiply-add of a Conv or MatMul, else one for each term or element.
  int64_t flops() const;
  /// Canonical text of the geometry, types, layouts and structure, without names or weights. Tasks
  /// with equal keys share a kernel and their tuning records.
  std::string key() const;
};

/// Whether a kernel around `anchor` visits the padding lanes of a blocked output. Those of a plain
/// Conv, Pool or MatMul visit only the elements, so they cannot anchor a task whose output has
/// padding.
inline bool writes_padding(const Graph& graph, const Node& anchor) {
  return anchor.is<Reduce>() || graph.values[anchor.output].layout.is_blocked();
}

/// A model as tasks, in the order that they run. The nodes of `graph` that are in no task are its
/// Reshapes and Concats, which are views.
struct TaskGraph {
  Graph graph;
  std::vector<Task> tasks;
};

}  // namespace onnxc
