#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "devices/device.h"
#include "support/console.h"

namespace onnxc {

using DevicePool = std::vector<std::unique_ptr<Device>>;

/// Calls `check` for all devices at once, since logging in to each takes a while. A device for
/// which `check` throws DeviceFailure is left out with a warning; if none is left, that failure is
/// thrown.
void keep_working_devices(DevicePool& devices, const std::function<void(Device&)>& check,
                          Console& console);

}  // namespace onnxc
