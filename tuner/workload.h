#pragma once

#include <vector>

#include "backends/common/config.h"
#include "ir/target.h"
#include "ir/task.h"

namespace onnxc {

/// A workload is the set of a model's tasks that have one key. They share a config and a kernel.
struct Workload {
  const Task* task = nullptr;  ///< This is the first of those tasks.
  std::vector<size_t>
      positions;  ///< These are the tasks' indices among the model's `kernel_tasks`.
  /// The fallback comes first, and usually has the best estimate. The rest are sorted by estimate.
  std::vector<Candidate> candidates;

  bool is_tunable() const { return candidates.size() > 1; }
  const Candidate& fallback() const { return candidates.front(); }
  /// Returns the estimated time of all the workload's tasks together.
  double estimated_seconds() const { return fallback().estimated_seconds * positions.size(); }
};

/// Returns the workloads in the order of their first tasks. They point into `program`.
std::vector<Workload> find_workloads(const TaskGraph& program, const Target& target, int threads);

/// Returns a label such as "conv2d_relu 64x56x56", which tells a model's workloads apart.
std::string describe(const Task& task);
std::string describe_task(const std::string& name, std::span<const int64_t> shape);

/// A shard is one of `count` parts of a model's tuning. Its `index` counts from 1.
struct Shard {
  int index = 1;
  int count = 1;
};

/// Returns the shard's part of the tunable workloads. The parts hold about equal work. They depend
/// only on the tasks, so tuners that know nothing of each other cover each workload once.
std::vector<Workload> take_shard(std::vector<Workload> workloads, Shard shard);

}  // namespace onnxc
