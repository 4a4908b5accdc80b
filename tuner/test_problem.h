#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/task.h"

namespace onnxc {

/// A task with made-up data, and the output that the reference evaluator gives for it.
///
/// The model's own weights are replaced too, since zeros or dead filters among them could hide a
/// fault. All numbers have few bits, so sums are exact in any order and a threshold in the epilogue
/// cannot fall differently for a correct kernel. A quantised task does keep its integer weights and
/// its scales, which only make sense together, and gets bytes of every value.
class TestProblem {
 public:
  explicit TestProblem(Task task);

  const Task& task() const { return task_; }
  /// The task's inputs that are not constant, each in its layout.
  const std::vector<Tensor>& inputs() const { return inputs_; }

  /// How `output`, in the task's layout, is wrong; nothing if it is right.
  std::optional<std::string> find_fault(std::span<const std::byte> output) const;

 private:
  Task task_;
  std::vector<Tensor> inputs_;
  std::optional<Tensor> expected_;
  /// For real outputs: of the expected value's magnitude plus the output's mean one.
  double tolerance_ = 0;
  /// For integer outputs: how many may be off by one.
  int64_t most_rounded_otherwise_ = 0;
  double largest_step_ = 1;  ///< By which such an element may differ.
};

}  // namespace onnxc
