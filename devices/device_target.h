#pragma once

// These functions match devices with targets. Those that ask the device throw DeviceFailure.

#include <optional>
#include <string>

#include "devices/device.h"
#include "ir/target.h"
#include "targets/target_names.h"

namespace onnxc {

/// Returns the preset that suits a CPU best. Throws UserError if none does.
Target best_target_for(const runtime::DeviceDescription& device);

/// A Fit tells how well a device matches the target that the user asked for.
struct Fit {
  /// This target suits the device best. It has the requested kind, or for a CPU the device's own.
  std::optional<Target> best;
  /// This says why the device cannot stand for the requested target, and is empty if it can.
  std::optional<std::string> mismatch;
};

/// Compares the device with the target. A GPU must be the target's own model: another might run the
/// code too, but its times would be logged as the target's.
Fit fit_device(const Target& target, Naming naming, Device& device);

}  // namespace onnxc
