#pragma once

#include <span>
#include <vector>

#include "driver/variants.h"
#include "tuner/device.h"
#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {

/// Trials time a task alone, but in a network it meets other caches and other neighbours. So this
/// runs the whole model in turns with the log's choices and with the fallbacks, for about
/// `seconds`, and logs the fallback as the choice wherever that is faster. A tuned model is then no
/// slower than an untuned one. The workloads are those of the variants' `all_tasks`.
void run_final_round(std::span<const ModelVariant> variants, const std::vector<Workload>& workloads,
                     const Target& target, Device& device, int threads, double seconds,
                     TuningLog& log, Console& console);

}  // namespace onnxc
