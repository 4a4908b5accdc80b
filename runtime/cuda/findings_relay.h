#pragma once

#include "runtime/cuda/device.h"

namespace onnxc::runtime::cuda {

/// Brings a variant's findings, the indices that were out of range, to the host. A small kernel
/// follows the variant's launches and writes them into pinned host memory. Unlike a copy, it writes
/// only actual findings, so a good run leaves those of a bad one in place. The host therefore need
/// not wait for each run, however many are queued or replayed from a caller's graph. The context
/// must be current for every call.
class FindingsRelay {
 public:
  /// This is the relay kernel as PTX without a header. It is compiled along with an artifact's own
  /// kernels.
  static const char* const kPtx;
  static constexpr const char* kKernelName = "onnxc_relay_findings";

  /// With a `count` of 0 the relay needs no `kernel`, and must not be launched.
  FindingsRelay(const Context& context, FunctionHandle kernel, size_t count);

  void launch(DevicePointer findings, StreamHandle stream);
  volatile int64_t* on_host() const { return static_cast<int64_t*>(host_.get()); }

 private:
  FunctionHandle kernel_;
  uint64_t count_;
  OwnedHostMemory host_;
  DevicePointer host_on_device_ = 0;
};

}  // namespace onnxc::runtime::cuda
