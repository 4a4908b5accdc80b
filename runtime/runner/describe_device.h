#pragma once

#include "runtime/device_description.h"

namespace onnxc::runtime {

/// Describes the CPU that this process runs on, as seen through its affinity mask.
DeviceDescription describe_device();

}  // namespace onnxc::runtime
