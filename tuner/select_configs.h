#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/format/manifest.h"
#include "support/console.h"
#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {

struct Selection {
  Config config;
  runtime::ConfigOrigin origin = runtime::ConfigOrigin::Fallback;
};

struct SelectionOptions {
  /// The thread count that records should be for, if it is known.
  std::optional<int> threads;
  /// Makes it a UserError that a task has no measured config.
  bool strict = false;
  /// What the user would type to tune this model.
  std::string tuning_command;
  /// By how many bytes the weights may grow. The workloads' candidates are within it already.
  int64_t weight_budget = INT64_MAX;
};

/// The best estimate among the configs that no trial has shown to fail.
const Config& working_fallback(const Workload& workload, const Target& target,
                               const TuningLog& log);

/// One selection for each workload: the log's choice, or else the fallback. Tells the user, once
/// for all tasks, which of them are untuned or unmeasured.
std::vector<Selection> select_configs(const std::vector<Workload>& workloads, const Target& target,
                                      const TuningLog& log, const SelectionOptions& options,
                                      Console& console);

}  // namespace onnxc
