#pragma once

#include <span>
#include <vector>

#include "devices/device.h"
#include "driver/artifact/variants.h"
#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {

struct FinalRound {
  std::span<const ModelVariant> variants;
  /// These are the workloads of the variants' `all_tasks`.
  const std::vector<Workload>& workloads;
  const Target& target;
  int threads = 1;
  double seconds = 0;  ///< The budget covers all timing, but not building.
  /// The weights may grow by this many bytes, as in SelectionOptions.
  int64_t weight_budget = INT64_MAX;
};

/// Trials time a task alone, but in a network it meets other caches and other neighbours. So this
/// runs the whole model in turns with the log's choices and with the fallbacks, and logs the
/// fallback as the choice wherever that is faster. It then times the resulting artifact and the
/// untuned one afresh, since the samples that made the choices would always favour them, and tells
/// the user both times.
void run_final_round(const FinalRound& round, Device& device, TuningLog& log, Console& console);

}  // namespace onnxc
