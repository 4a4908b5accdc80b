#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/artifact/loaded_model.h"
#include "driver/reports/layers.h"

namespace onnxc {

struct TimedLayer {
  Layer layer;
  std::vector<double> launch_ms;  ///< Each launch has its median time here.
  double ms = 0;                  ///< The layer's time is the sum of those medians.

  /// Returns 0 for a layer that was too quick for the clock.
  double gflops() const { return ms > 0 ? static_cast<double>(layer.flops) / ms / 1e6 : 0; }
};

struct Profile {
  std::string artifact;
  std::string target;
  Device::Processor processor;
  Dimensions dimensions;
  bool is_gpu = false;
  int threads = 0;
  size_t runs = 0;
  bool has_device_clock = false;
  std::vector<TimedLayer> layers;
  double layers_ms = 0;
  /// This is the median of runs that were timed whole, from host memory to host memory.
  double run_ms = 0;
  /// These are nominal figures from the target's description. A CPU target states no bandwidth.
  std::optional<double> peak_gflops;
  std::optional<double> peak_gigabytes_per_second;

  double share_of(const TimedLayer& timed) const {
    return layers_ms > 0 ? timed.ms / layers_ms : 0;
  }
  const char* timing() const { return processor.is_simulated ? "simulated" : "measured"; }
};

/// Times the model's selected variant for at most about `seconds`. Each launch is timed within
/// whole runs, so it finds the caches as it would in use. Throws UserError.
Profile measure_profile(LoadedModel& model, const std::string& artifact, double seconds);

}  // namespace onnxc
