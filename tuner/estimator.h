#pragma once

#include <vector>

#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {

/// Tunes without a device, by logging the cost model's best candidate as an estimated choice. It
/// skips a workload that has a timed choice in the log, or an estimate for today's kernel.
///
/// If a ptxas on this machine knows the GPU, the first few candidates are ranked again by the
/// registers that they really use, for as long as `budget_seconds` allows.
void estimate(const std::vector<Workload>& workloads, const Target& target, int threads,
              double budget_seconds, TuningLog& log, Console& console);

}  // namespace onnxc
