#pragma once

#include <optional>
#include <vector>

#include "driver/reports/profile.h"
#include "tuner/tuning_log.h"

namespace onnxc {

/// A curve shows the trials of one task in the order of the search.
struct TuningCurve {
  struct Trial {
    Config config;
    std::optional<double> ms;  ///< A trial that failed has no time.
  };

  size_t layer = 0;  ///< This is the first layer that runs the task.
  Timing timing = Timing::Measured;
  std::vector<Trial> trials;
};

/// Returns a curve for each profiled task that has trials in the log, under the conditions of the
/// log's choice.
std::vector<TuningCurve> tuning_curves(const Profile& profile, const TuningLog& log);

}  // namespace onnxc
