#pragma once

#include <memory>

#include "runtime/cuda/kernels.h"
#include "runtime/driver.h"

namespace onnxc::runtime::cuda {

/// All the executors of one module share this state on the GPU.
struct Resident {
  const Context& context;
  const Kernels& kernels;
  DevicePointer weights;
  uint64_t weights_bytes;
  const CudaDescription& gpu;
};

/// Creates a workspace whose streams record their launches as CUDA graphs.
std::unique_ptr<Workspace> create_workspace_on(const Resident& resident);

}  // namespace onnxc::runtime::cuda
