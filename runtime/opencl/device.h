#pragma once

// This file opens an OpenCL device, and owns what it hands out. Failures throw `Error`.

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "runtime/opencl/library.h"
#include "runtime/support/error.h"
#include "runtime/support/memory_limits.h"

namespace onnxc::runtime::opencl {

/// Returns a name such as "CL_OUT_OF_RESOURCES", or "OpenCL error -9999" for an unknown status.
std::string name_of(Status status);

/// Returns an error that reads "cannot `action`: ", then the name of `status`, and the remedy where
/// one is known.
Error failure(Status status, std::string_view action);

inline void check(Status status, std::string_view action) {
  if (status != Status::Success) throw failure(status, action);
}

template <auto Release>
struct Releaser {
  template <typename Handle>
  void operator()(Handle handle) const {
    (api().*Release)(handle);
  }
};

template <typename Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

using OwnedQueue = Owned<QueueHandle, &Api::release_queue>;
using OwnedBuffer = Owned<BufferHandle, &Api::release_buffer>;
using OwnedProgram = Owned<ProgramHandle, &Api::release_program>;
using OwnedKernel = Owned<KernelHandle, &Api::release_kernel>;
using OwnedEvent = Owned<EventHandle, &Api::release_event>;

/// A Device is an OpenCL device with its context. Threads can share it.
class Device {
 public:
  /// All modules on a device share one context, which lasts as long as the process: a driver may
  /// take longer to make one than a tuning trial takes.
  static Device& open(size_t ordinal);

  explicit Device(const FoundDevice& found);

  DeviceHandle handle() const { return found_.handle; }
  ContextHandle context() const { return context_; }
  const OpenClDescription& description() const { return found_.description; }

  /// Tells whether a queue may record timestamps, as far as is known.
  bool can_profile() const { return can_profile_; }
  /// Notes that the driver has refused a profiling queue, whatever the device advertises.
  void stop_profiling() { can_profile_ = false; }
  uint64_t largest_buffer_bytes() const;
  MemoryLimits memory_limits() const;

  OwnedQueue create_queue(uint64_t properties) const;
  OwnedBuffer create_buffer(uint64_t flags, uint64_t bytes, const std::string& purpose) const;

  /// Returns an error like `failure`, for work that the device had accepted. Unless memory ran out,
  /// a kernel has faulted, and OpenCL leaves undefined what then becomes of the context, so the
  /// device is not used again.
  Error fault(Status status, std::string_view action);
  bool lost() const { return lost_; }
  void check_not_lost() const;

 private:
  const FoundDevice& found_;
  ContextHandle context_ = nullptr;
  std::atomic<bool> can_profile_;
  std::atomic<bool> lost_ = false;
};

}  // namespace onnxc::runtime::opencl
