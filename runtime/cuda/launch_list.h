#pragma once

#include <vector>

#include "runtime/cuda/cold_weights.h"
#include "runtime/cuda/kernels.h"

namespace onnxc::runtime::cuda {

/// Addresses lists the device address of each input, then of each output, and then of each arena.
using Addresses = std::vector<DevicePointer>;

/// A Recording is a variant's launches, `repeats` times over, on memory at fixed addresses.
struct Recording {
  OwnedGraphExec graph;  ///< The graph is null if the driver refused to make it.
  Addresses addresses;
  uint32_t repeats;
  /// If this is set, each repeat reads its own copy of the weights.
  const ColdWeights* cold_weights = nullptr;
};

/// A LaunchList starts a variant's launches, singly or as a graph. The context must be current for
/// every call.
class LaunchList {
 public:
  /// The variant's launches must have been prepared.
  LaunchList(const Context& context, const Kernels& kernels, DevicePointer weights,
             const Variant& variant);

  void launch(size_t index, const Addresses& addresses, StreamHandle stream);
  void launch_all(const Addresses& addresses, StreamHandle stream);

  Recording record(const Addresses& addresses, uint32_t repeats,
                   const ColdWeights* cold_weights = nullptr);
  /// Starts the recording's graph. If that fails, it starts the launches one by one, which names
  /// the kernel at fault.
  void replay(const Recording& recording, StreamHandle stream);

  DevicePointer start_of(const BufferRef& buffer, const Addresses& addresses) const;

 private:
  /// The returned call's arguments are valid until the next `call_of`. The driver copies them.
  KernelCall call_of(size_t index, const Addresses& addresses, const ColdWeights* cold_weights,
                     uint32_t run);
  void start(size_t index, const KernelCall& call, StreamHandle stream) const;
  OwnedGraphExec build_graph(const Addresses& addresses, uint32_t repeats,
                             const ColdWeights* cold_weights);

  const Context& context_;
  const Variant& variant_;
  DevicePointer weights_;
  std::vector<FunctionHandle> functions_;
  std::vector<uint64_t> values_;
  std::vector<void*> arguments_;  ///< Each of these points at an element of `values_`.
};

}  // namespace onnxc::runtime::cuda
