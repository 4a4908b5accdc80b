#pragma once

// This file loads an artifact's code on a GPU, and checks that the GPU can run it. Failures throw
// `Error`.

#include <map>
#include <string>

#include "runtime/cuda/device.h"
#include "runtime/format/artifact.h"

namespace onnxc::runtime::cuda {

/// Returns the GPU's description if the GPU is new enough for the artifact. This needs no context.
CudaDescription suitable_gpu(const Manifest& manifest, size_t ordinal);

/// Kernels holds the artifact's compiled PTX. The context and the artifact's manifest must outlive
/// it.
class Kernels {
 public:
  /// Loads the `precompiled` code if it fits, or else compiles the PTX: see `load_kernels`.
  Kernels(const Context& context, const CudaDescription& gpu, const LoadedArtifact& artifact,
          ByteView precompiled);

  /// Finds the launch's kernel, and refuses a block that the GPU could not start. The context must
  /// be current.
  void prepare(const Launch& launch);
  /// Returns the kernel of a launch that was prepared.
  FunctionHandle function(const Launch& launch) const {
    return kernels_.at(launch.kernel).function;
  }
  /// Returns the kernel of `FindingsRelay`, or null if no variant checks indices.
  FunctionHandle findings_relay() const { return findings_relay_; }

 private:
  struct Kernel {
    FunctionHandle function = nullptr;
    uint64_t shared_bytes = 0;  ///< No launch asks for more dynamic shared memory than this.
  };

  void check_threads(const Kernel& kernel, const Launch& launch) const;
  void reserve_shared_memory(Kernel& kernel, const Launch& launch) const;

  const Manifest& manifest_;
  std::string gpu_name_;
  OwnedModule module_;
  std::map<std::string, Kernel> kernels_;
  FunctionHandle findings_relay_ = nullptr;
};

}  // namespace onnxc::runtime::cuda
