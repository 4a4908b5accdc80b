#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// A fusion stage is one of the former tasks from which a joined task was made.
struct Stage {
  /// The stage runs from this node of the task's body up to the next stage's first.
  size_t first_node = 0;
  /// If the stages share rows, these axes of the stage's result number the rows, in the same order
  /// for all stages. Each row depends only on the same row of earlier stages. Axes of extent 1 are
  /// left out.
  std::vector<int> row_axes;
};

struct TaskGraph;

/// A Task is a small subgraph that is compiled as a unit. Only its inputs and outputs are in
/// memory.
///
/// Most tasks have at most one heavy node, called the anchor. The Maps after the anchor read it
/// pointwise, so it has the output's shape. A Reduce may have any Maps before it, and a MatMul one
/// that decodes its weights, or on a GPU a loader for each factor. An irregular node is always
/// alone, and only such a task can have several outputs. Several tasks can be joined as the fusion
/// stages of one.
struct Task {
  std::string name;  ///< The name lists the task's operators, as in "conv2d_add_relu".
  /// The body's inputs include the constants that the task reads, which keep their data.
  Graph body;
  /// `inputs` and `outputs` are the values of the model's graph that the body's ports stand for.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The stages are in running order. There are none unless the task was joined from several.
  std::vector<Stage> stages;
  /// After `localize_sizes`, the body has size symbols of its own, whose ids count from 0. This
  /// gives the model's size that each stands for.
  SizeValues sizes;
  /// An If's task holds its two branches here, and a While's its body, as tasks.
  std::vector<TaskGraph> subprograms;

  /// Returns whether the task is one control node, which has no kernels.
  bool is_control() const { return body.nodes.front().is_control(); }

  /// Returns the heavy node, or null if the task holds only Maps or has stages.
  const Node* anchor() const;
  /// Returns whether the task is a MatMul whose right factor comes from a decoder.
  bool decodes_weights() const;
  /// Returns each stage as a task, whose inputs and outputs are values of this task's body.
  std::vector<Task> split() const;
  /// Returns the output of a task that has exactly one, as a value of the model's graph.
  ValueId output() const {
    check(outputs.size() == 1, "the task has one output");
    return outputs.front();
  }
  /// Returns the type and layout of an output.
  const Value& result(size_t output = 0) const {
    return body.values[body.outputs.at(output).value];
  }
  std::vector<std::string> onnx_nodes() const;
  /// Counts two operations for each multiply-add of a Conv or MatMul, and else one for each
  /// element.
  Extent exact_flops() const;
  int64_t flops() const { return exact_flops().typical(); }
  /// Spells the task's geometry, types, layouts and structure, without names or weights. Tasks with
  /// equal keys share one kernel and one config.
  std::string key() const;
};

/// Makes a task of some nodes of `graph`, given in running order. The last node gives the outputs.
Task make_task(const Graph& graph, const std::vector<const Node*>& nodes);

/// Returns whether a kernel around `anchor` writes the padding lanes of a blocked output. A Conv,
/// Pool or MatMul with a plain layout does not, so it cannot anchor a task whose output has
/// padding.
inline bool writes_padding(const Graph& graph, const Node& anchor) {
  return anchor.is<Reduce>() || graph.values[anchor.outputs.front()].layout.is_blocked();
}

/// A TaskGraph is a model as tasks, in running order. The only nodes of `graph` that are in no task
/// are its views: Reshapes, Concats and SliceViews.
struct TaskGraph {
  Graph graph;
  std::vector<Task> tasks;

  /// Returns the tasks that have kernels, with those of subprograms in their control task's place.
  std::vector<const Task*> kernel_tasks() const;
};

/// Returns the program that runs one task alone. It takes the task's inputs that are not constant,
/// in their layouts, and then an empty tensor of the shape [0, n] for each size symbol n of the
/// body.
TaskGraph program_of(const Task& task);

}  // namespace onnxc
