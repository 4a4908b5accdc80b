#pragma once

#include <memory>

#include "runtime/driver.h"

namespace onnxc::runtime {

/// Builds the artifact's OpenCL C for the device and uploads its weights. Refuses a device that
/// lacks one of the artifact's extensions. The artifact must outlive the program.
std::unique_ptr<Program> load_opencl_program(const LoadedArtifact& artifact,
                                             const ModuleOptions& options);

}  // namespace onnxc::runtime
