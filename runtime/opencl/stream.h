#pragma once

#include <memory>

#include "runtime/driver.h"
#include "runtime/opencl/working_memory.h"

namespace onnxc::runtime::opencl {

std::unique_ptr<Workspace> create_workspace_on(const Resident& resident);

}  // namespace onnxc::runtime::opencl
