#pragma once

#include <vector>

#include "backends/common/config.h"
#include "ir/target.h"
#include "ir/task.h"

namespace onnxc {

/// The tasks of a model that have one key. They share a config and a kernel.
struct Workload {
  const Task* task = nullptr;     ///< The first of them.
  std::vector<size_t> positions;  ///< Of each, among the model's tasks.
  /// The fallback, which mostly has the best estimate, and then the others by theirs.
  std::vector<Candidate> candidates;

  bool is_tunable() const { return candidates.size() > 1; }
  const Candidate& fallback() const { return candidates.front(); }
  /// The estimated time of all its tasks together.
  double estimated_seconds() const { return fallback().estimated_seconds * positions.size(); }
};

/// In the order of their first tasks. The result points into `program`.
std::vector<Workload> find_workloads(const TaskGraph& program, const Target& target, int threads);

/// "conv2d_relu 64x56x56": enough to tell a model's workloads apart at a glance.
std::string describe(const Task& task);
std::string describe_task(const std::string& name, std::span<const int64_t> shape);

/// One of `count` parts of a model's tuning. `index` counts from 1.
struct Shard {
  int index = 1;
  int count = 1;
};

/// The shard's part of the tunable workloads. The parts depend on the tasks alone, so tuners that
/// know nothing of each other cover each workload once, and they hold about as much work each.
std::vector<Workload> take_shard(std::vector<Workload> workloads, Shard shard);

}  // namespace onnxc
