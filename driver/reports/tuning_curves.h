#pragma once

#include <optional>
#include <vector>

#include "driver/reports/profile.h"
#include "tuner/tuning_log.h"

namespace onnxc {

/// How the search went for one task.
struct TuningCurve {
  struct Trial {
    Config config;
    std::optional<double> ms;  ///< Nothing if it failed.
  };

  size_t layer = 0;  ///< The first that has this task.
  Timing timing = Timing::Measured;
  std::vector<Trial> trials;
};

/// For the profile's tasks that the log has trials of, under the conditions of the log's choice.
std::vector<TuningCurve> tuning_curves(const Profile& profile, const TuningLog& log);

}  // namespace onnxc
