#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/task.h"

namespace onnxc {

/// A test problem gives a task made-up data, and holds the reference evaluator's output for it.
///
/// The model's own weights are replaced too, since zeros or dead filters among them could hide a
/// fault. All numbers have few bits, so sums are exact in any order and a threshold in the epilogue
/// gives the same result for every correct kernel. A quantised task keeps its integer weights and
/// its scales, which only make sense together, and its inputs take every value of a byte.
class TestProblem {
 public:
  /// Open sizes take their typical values.
  explicit TestProblem(const Task& task);

  /// Returns problems with the same weights at a small and a large size, if the task has open
  /// sizes.
  std::vector<TestProblem> at_other_sizes() const;

  const Task& task() const { return task_; }
  bool is_open() const { return is_open_; }
  /// Returns the inputs of `program_of(task())`.
  const std::vector<Tensor>& inputs() const { return inputs_; }

  /// Says how `bytes` differ from the task's output number `output`, in its layout. Returns nothing
  /// if they are right.
  std::optional<std::string> find_fault(std::span<const std::byte> bytes, size_t output = 0) const;

 private:
  TestProblem(Task task, const SizeValues& sizes);

  Task task_;
  bool is_open_ = false;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> expected_;
  /// A float may be off by this fraction of its expected magnitude plus the mean magnitude of
  /// the outputs that are not zero.
  double tolerance_ = 0;
  /// This many elements of an integer output may have been rounded the other way.
  int64_t most_rounded_otherwise_ = 0;
  /// An element that was rounded the other way may be off by this much.
  double largest_step_ = 1;
};

}  // namespace onnxc
