#pragma once

#include <memory>

#include "runtime/driver.h"

namespace onnxc::runtime {

/// Refuses an artifact for another architecture, or one that needs a feature that this CPU lacks.
std::unique_ptr<Program> load_cpu_program(const LoadedArtifact& artifact);

}  // namespace onnxc::runtime
