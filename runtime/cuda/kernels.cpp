#include "runtime/cuda/kernels.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/cuda/findings_relay.h"
#include "runtime/cuda/precompiled.h"

namespace onnxc::runtime::cuda {
namespace {

/// A block gets more shared memory than this only on request.
constexpr uint64_t kDefaultSharedBytes = 48 << 10;

[[noreturn]] void refuse(const Manifest& manifest, const std::string& reason) {
  throw Error(ErrorKind::Unsupported, "the artifact (target " + manifest.target + ") " + reason +
                                          "; compile the model with a --target for this machine");
}

uint64_t attribute_of(FunctionHandle function, FunctionAttribute attribute) {
  int value = 0;
  check(api().function_attribute(&value, attribute, function), "ask about a kernel");
  return value;
}

std::string name_kernel(const Launch& launch) { return "kernel '" + launch.kernel + "'"; }

}  // namespace

CudaDescription suitable_gpu(const Manifest& manifest, size_t ordinal) {
  const DeviceRequirements& needs = manifest.device;
  const size_t digits = std::min(needs.architecture.size(), sizeof "sm_" - 1);
  const uint64_t least = std::strtoull(needs.architecture.c_str() + digits, nullptr, 10);
  if (needs.architecture != "sm_" + std::to_string(least) || !needs.features.empty()) {
    throw Error(
        ErrorKind::Unsupported,
        "the artifact needs '" + (needs.features.empty() ? needs.architecture : needs.features[0]) +
            "', which this runtime does not know of a CUDA device; update the onnxc runtime");
  }
  CudaDescription gpu = describe_gpu(ordinal);
  if (const uint32_t offered = gpu.compute_major * 10 + gpu.compute_minor; offered < least) {
    refuse(manifest, "needs a GPU of " + needs.architecture + " or later, but '" + gpu.name +
                         "' is sm_" + std::to_string(offered));
  }
  return gpu;
}

Kernels::Kernels(const Context& context, const CudaDescription& gpu, const LoadedArtifact& artifact,
                 ByteView precompiled)
    : manifest_(artifact.manifest), gpu_name_(gpu.name), module_(context) {
  const ContextScope scope(context);
  module_ = load_kernels(context, gpu, artifact, precompiled);
  if (!has_checks(manifest_)) return;
  check(api().find_function(&findings_relay_, module_.get(), FindingsRelay::kKernelName),
        "load the kernel that reports the checks of indices");
}

void Kernels::prepare(const Launch& launch) {
  Kernel& kernel = kernels_[launch.kernel];
  const Status found = api().find_function(&kernel.function, module_.get(), launch.kernel.c_str());
  if (found == Status::NotFound)
    throw Error(ErrorKind::InvalidArtifact, "the module has no " + name_kernel(launch));
  check(found, "load " + name_kernel(launch));
  check_threads(kernel, launch);
  reserve_shared_memory(kernel, launch);
}

/// Checks that the launch's block fits. The driver's compiler allots registers, so this is known
/// only after loading.
void Kernels::check_threads(const Kernel& kernel, const Launch& launch) const {
  const uint64_t threads = uint64_t{launch.block[0]} * launch.block[1] * launch.block[2];
  const uint64_t most = attribute_of(kernel.function, FunctionAttribute::MaxThreadsPerBlock);
  if (threads <= most) return;
  const uint64_t registers = attribute_of(kernel.function, FunctionAttribute::NumRegs);
  refuse(manifest_, "launches " + name_kernel(launch) + " with " + std::to_string(threads) +
                        " threads a block, but at " + std::to_string(registers) +
                        " registers each '" + gpu_name_ + "' allows " + std::to_string(most));
}

void Kernels::reserve_shared_memory(Kernel& kernel, const Launch& launch) const {
  if (launch.shared_bytes <= kernel.shared_bytes) return;
  const int dynamic = std::min<uint64_t>(launch.shared_bytes, INT32_MAX);
  const uint64_t total =
      dynamic + attribute_of(kernel.function, FunctionAttribute::SharedSizeBytes);
  if (total > kDefaultSharedBytes &&
      api().set_function_attribute(kernel.function, FunctionAttribute::MaxDynamicSharedSizeBytes,
                                   dynamic) != Status::Success) {
    refuse(manifest_, "gives " + name_kernel(launch) + " " + std::to_string(total) +
                          " bytes of shared memory, more than '" + gpu_name_ + "' has");
  }
  kernel.shared_bytes = launch.shared_bytes;
}

}  // namespace onnxc::runtime::cuda
