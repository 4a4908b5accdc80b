#pragma once

// What the searches for tasks to join work on. Each goes backwards from a task, takes only tasks
// whose results nothing else needs, and looks at a bounded number of them.

#include <optional>
#include <vector>

#include "ir/task.h"

namespace onnxc {

/// A model's tasks as nodes of its graph, and which of them are still free to be joined.
class TaskPool {
 public:
  explicit TaskPool(const TaskGraph& program);

  const Graph& graph() const { return program_.graph; }
  const Uses& uses() const { return uses_; }
  const Task& operator[](size_t task) const { return program_.tasks[task]; }
  /// In running order.
  const std::vector<const Node*>& nodes(size_t task) const { return nodes_[task]; }

  /// The task that gives `value`, if it is free and only the tasks `readers` need its result.
  std::optional<size_t> private_producer(ValueId value, const std::vector<size_t>& readers) const;

  bool is_taken(size_t task) const { return is_taken_[task]; }
  void take(size_t task) { is_taken_[task] = true; }

 private:
  const TaskGraph& program_;
  Uses uses_;
  PerValue<std::optional<size_t>> task_of_;
  std::vector<std::vector<const Node*>> nodes_;
  std::vector<bool> is_taken_;
};

/// Tasks to be joined, the last first.
struct TaskChain {
  std::vector<size_t> tasks;
  /// For each, or for none: see Stage.
  std::vector<std::vector<int>> row_axes;
};

}  // namespace onnxc
