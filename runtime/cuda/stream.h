#pragma once

#include <memory>

#include "runtime/cuda/kernels.h"
#include "runtime/driver.h"

namespace onnxc::runtime::cuda {

/// What all the executors of one module share.
struct Resident {
  const Context& context;
  const Kernels& kernels;
  DevicePointer weights;
  bool simulated;
};

/// Allocates a variant's arenas, inputs and outputs on the GPU, and records its launches.
std::unique_ptr<Stream> create_variant_stream(const Resident& resident, const Variant& variant);

}  // namespace onnxc::runtime::cuda
