#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tuner/task_bench.h"
#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {

struct TuningSettings {
  /// Builds a Batch by the same route as a whole model. One thread at a time calls it.
  std::function<runtime::Artifact(const Task&, std::span<const Config>)> build;
  /// Throws DeviceFailure unless the device runs code that is known to be good. After a failed
  /// trial, this tells whether the config or the device is to blame.
  std::function<void(Device&)> run_smoke_test;
  int threads = 1;
  /// The size of the whole model's weights decides how far trials evict a task's from the caches.
  uint64_t model_weight_bytes = 0;
  double budget_seconds = 60;
  /// Whether the search goes beyond the templates' candidates. On a GPU such configs might not
  /// launch.
  bool tries_neighbours = false;
  /// Whether the next configs are built during a trial, which must not share the device's cores.
  bool builds_ahead = false;
};

/// Measures configs until the budget is spent, or until none is left that may be faster. Each trial
/// goes to the workload where it is expected to save the model most time. The devices, which must
/// be alike, work at once, and one that stops working is left out.
///
/// Every result is in the log as soon as it is known, and the trials found there are not repeated,
/// so a run may be stopped at any point and started again. Throws Interrupted, or UserError if no
/// device is left or the log cannot be written.
void tune(const std::vector<Workload>& workloads, const Target& target,
          std::span<Device* const> devices, const TuningSettings& settings, TuningLog& log,
          Console& console);

}  // namespace onnxc
