#pragma once

#include "devices/device_address.h"
#include "quantizer/samples.h"

namespace onnxc {

/// Returns a builder that compiles graphs for this machine's CPU, untuned, and runs them in one
/// runner at `local`. The results do not depend on the number of cores or on any tuning log. The
/// runner ends with the builder and its last program.
ProgramBuilder host_programs(const DeviceAddress& local);

}  // namespace onnxc
