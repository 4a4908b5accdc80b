#pragma once

#include "devices/device_pool.h"
#include "devices/device_target.h"
#include "driver/compile_options.h"
#include "tuner/tuning_log.h"

namespace onnxc {

/// A ResolvedTarget is the target to compile for, with the log and the devices that belong to it.
struct ResolvedTarget {
  Target target;
  TuningLog log;
  /// The devices are alike, and can run the target's code. The pool is empty if no device was
  /// needed, or if none was named and this machine does not suit.
  DevicePool devices;
};

/// Completes a bare kind from the devices if any are in use, else from the log, else with the
/// kind's baseline, and says what it resolved. A named Mali gets its driver likewise. Throws
/// UserError for a device that cannot run the target.
ResolvedTarget resolve_target(const CompileOptions& options, Console& console);

}  // namespace onnxc
