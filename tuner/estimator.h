#pragma once

#include <vector>

#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {

/// Tuning without a device: logs an estimated choice for each workload that has no choice yet. It
/// is the cost model's best. For a GPU that some ptxas here knows, the first few candidates are
/// ranked again by the registers that they really use, for as long as `budget_seconds` allows.
void estimate(const std::vector<Workload>& workloads, const Target& target, int threads,
              double budget_seconds, TuningLog& log, Console& console);

}  // namespace onnxc
