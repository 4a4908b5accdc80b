#pragma once

// These functions find a config for a task in the records of other problems too. docs/tuning.md
// gives the rules under "How records are matched".

#include <optional>

#include "tuner/task_history.h"
#include "tuner/workload.h"

namespace onnxc {

/// Returns the choice that a build takes for a workload, or nothing if no record helps.
///
/// That is usually the history's own choice. Failing a measured one, a fused task looks at the
/// records of its stages, and a plain task at those of the fused tasks in which it was a stage. The
/// result is then a copy of such a record, with a config for this workload.
std::optional<Record> logged_choice(const Workload& workload, const TaskHistory& history,
                                    const Target& target, const TuningLog& log,
                                    std::optional<int> threads);

/// Returns the timed choice of the nearest other problem whose config is valid for `task`. Nothing
/// says that it is fast for this task, so only the tuner uses it, as a config to try early.
std::optional<Config> nearest_choice(const Task& task, const Target& target, const TuningLog& log,
                                     int threads);

}  // namespace onnxc
