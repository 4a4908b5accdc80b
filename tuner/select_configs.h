#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/format/manifest.h"
#include "support/console.h"
#include "tuner/task_history.h"
#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {

struct Selection {
  Config config;
  runtime::ConfigOrigin origin = runtime::ConfigOrigin::Fallback;
};

struct SelectionOptions {
  /// Records for this thread count are preferred, if it is known.
  std::optional<int> threads;
  /// Whether a tunable task without a measured config is a UserError.
  bool strict = false;
  /// The warning about untuned tasks tells the user to type this command.
  std::string tuning_command;
  /// The weights may grow by this many bytes. The workloads' candidates must already be within it.
  int64_t weight_budget = INT64_MAX;
};

/// Returns the first of the workload's candidates whose kernel has not failed a trial. If all have,
/// it returns the fallback.
const Config& working_fallback(const Workload& workload, const TaskHistory& history);

/// Selects the log's choice for each workload, or else its fallback. It tells the user which tasks
/// are untuned or unmeasured, in one message for all of them.
std::vector<Selection> select_configs(const std::vector<Workload>& workloads, const Target& target,
                                      const TuningLog& log, const SelectionOptions& options,
                                      Console& console);

}  // namespace onnxc
