#pragma once

// Which target a device is, and whether it can stand for another. Functions that ask the device
// throw DeviceFailure.

#include <optional>
#include <string>

#include "devices/device.h"
#include "ir/target.h"
#include "targets/target_names.h"

namespace onnxc {

/// The preset that suits a CPU best. Throws UserError if none does.
Target best_target_for(const runtime::DeviceDescription& device);

/// What a device is to a target.
struct Fit {
  /// The target of the same kind, or for a CPU of the device's own, that suits it best.
  std::optional<Target> best;
  /// Why the device cannot stand for the target; nothing if it can.
  std::optional<std::string> mismatch;
};

/// A GPU must be the target's own model: another might run the code too, but its times would be
/// logged as the target's.
Fit fit_device(const Target& target, Naming naming, Device& device);

}  // namespace onnxc
