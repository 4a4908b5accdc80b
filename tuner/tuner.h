#pragma once

#include <vector>

#include "tuner/task_bench.h"
#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {

/// Measures configs on `device` for about `budget_seconds`, or until none is left that may be
/// faster. Each trial goes to the workload where it is expected to save the model most time.
///
/// Every result is in the log as soon as it is known, and the trials found there are not repeated,
/// so a run may be stopped at any point and started again. Throws Interrupted, or UserError if the
/// trials keep failing.
void tune(const std::vector<Workload>& workloads, const Target& target, Device& device,
          const BenchSettings& settings, double budget_seconds, TuningLog& log, Console& console);

}  // namespace onnxc
