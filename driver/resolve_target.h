#pragma once

#include <memory>

#include "driver/pipeline.h"
#include "tuner/tuning_log.h"

namespace onnxc {

/// What to compile for, with the log and the device that belong to it.
struct ResolvedTarget {
  Target target;
  TuningLog log;
  /// Able to run the target's code. Null if none was needed, or none was named and this machine
  /// cannot.
  std::unique_ptr<Device> device;
};

/// Completes a bare kind from the device if one is in use, else from the log, else with the kind's
/// baseline, and says what it resolved. Throws UserError for a device that cannot run the target.
ResolvedTarget resolve_target(const CompileOptions& options, Console& console);

/// From the value of --target, other than `host`. Throws UserError.
Target named_target(const std::string& text);

/// The preset that suits a device best.
Target best_target_for(const runtime::DeviceDescription& device);

}  // namespace onnxc
