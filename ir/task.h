#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// A part of a task that was joined from several. It is what one of those was.
struct Stage {
  size_t first_node = 0;  ///< In the task's body. It runs up to the next stage's.
  /// If the stages share rows: the axes of its result that number them, in the same order for all.
  /// A row of it needs only the same row of the stages before. Axes of extent 1 are left out.
  std::vector<int> row_axes;
};

/// A small subgraph that is compiled as one. Only its inputs and its output are in memory.
///
/// Most have at most one heavy node, their anchor. The Maps after it read it pointwise, so it has
/// the output's shape. A Reduce may have any Maps before it, a Conv one that rounds its image, and
/// an irregular node has none at all. On a CPU, several such tasks can be joined as stages of one.
struct Task {
  std::string name;  ///< What it holds: "conv2d_add_relu".
  /// Has one output. Its inputs include the constants that it reads, which keep their data.
  Graph body;
  /// The values of the model's graph that the body's inputs and output stand for.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// In running order; empty unless the task was joined from several.
  std::vector<Stage> stages;

  /// Null if the task holds only Maps, or has stages.
  const Node* anchor() const;
  /// Each stage as a task, whose inputs and output are values of this one's body.
  std::vector<Task> split() const;
  /// The output of a task that has exactly one, as a value of the model's graph.
  ValueId output() const {
    check(outputs.size() == 1, "the task has one output");
    return outputs.front();
  }
  /// The type and layout of an output.
  const Value& result(size_t output = 0) const {
    return body.values[body.outputs.at(output).value];
  }
  std::vector<std::string> onnx_nodes() const;
  /// Two for each multiply-add of a Conv or MatMul, else one for each term or element.
  int64_t flops() const;
  /// Spells the task's geometry, types, layouts and structure, without names or weights. Tasks with
  /// equal keys share one kernel and one config.
  std::string key() const;
};

/// The task of some nodes of `graph`, given in running order. The last one gives its output.
Task make_task(const Graph& graph, const std::vector<const Node*>& nodes);

/// Whether a kernel around `anchor` visits the padding lanes of a blocked output. Those of a plain
/// Conv, Pool or MatMul visit only the elements, so they cannot anchor a task whose output has
/// padding.
inline bool writes_padding(const Graph& graph, const Node& anchor) {
  return anchor.is<Reduce>() || graph.values[anchor.output()].layout.is_blocked();
}

/// A model as tasks, in the order that they run. The nodes of `graph` that are in no task are its
/// Reshapes and Concats, which are views.
struct TaskGraph {
  Graph graph;
  std::vector<Task> tasks;
};

}  // namespace onnxc
