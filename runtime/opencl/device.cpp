#include "runtime/opencl/device.h"

#include <map>
#include <mutex>

namespace onnxc::runtime::opencl {
namespace {

constexpr const char* kLostRemedy =
    "a kernel faulted or met the GPU's watchdog, and OpenCL is unusable until the process restarts";

}  // namespace

std::string name_of(Status status) {
  switch (status) {
#define ONNXC_NAME(enumerator, name, value) \
  case Status::enumerator: return #name;
    ONNXC_OPENCL_STATUSES(ONNXC_NAME)
#undef ONNXC_NAME
  }
  return "OpenCL error " + std::to_string(static_cast<int>(status));
}

Error failure(Status status, std::string_view action) {
  const std::string message = "cannot " + std::string(action) + ": " + name_of(status);
  switch (status) {
    case Status::AllocationFailure:
    case Status::OutOfHostMemory:
    case Status::InvalidBufferSize:
    case Status::MapFailure:
      return {ErrorKind::OutOfMemory,
              message + "; end other programs that use the GPU, or compile for smaller inputs"};
    case Status::DeviceNotAvailable:
      return {
          ErrorKind::Device,
          message + "; check that this user may open the GPU, and that no other program holds it"};
    case Status::CompilerNotAvailable:
      return {ErrorKind::Unsupported,
              message + "; install a driver that includes the OpenCL C compiler"};
    case Status::OutOfResources:
    case Status::InvalidGroupSize:
    case Status::InvalidItemSize:
      return {ErrorKind::Unsupported,
              message + "; compile the model with a --target for this device, or tune it there"};
    case Status::InvalidKernelName:
    case Status::InvalidBuffer:
    case Status::InvalidArgumentIndex:
    case Status::InvalidArgumentValue:
    case Status::InvalidArgumentSize:
    case Status::InvalidArguments:
      return {ErrorKind::InvalidArtifact,
              message + "; this is a bug in onnxc, so please report it"};
    default: return {ErrorKind::Device, message};
  }
}

Device& Device::open(size_t ordinal) {
  static std::mutex mutex;
  // The devices are never destroyed, since a caller's static objects may still use them at exit.
  static auto* const opened = new std::map<size_t, Device>();
  const FoundDevice& found = found_device(ordinal);
  const std::lock_guard lock(mutex);
  Device& device = opened->try_emplace(ordinal, found).first->second;
  device.check_not_lost();
  return device;
}

// The T628's driver hangs in clFinish on a profiling queue, and its siblings share that driver.
Device::Device(const FoundDevice& found)
    : found_(found), can_profile_(found.description.name.find("Mali-T6") == std::string::npos) {
  const intptr_t properties[] = {kContextPlatform, reinterpret_cast<intptr_t>(found.platform), 0};
  Status status = Status::Success;
  context_ = api().create_context(properties, 1, &found.handle, nullptr, nullptr, &status);
  check(status, "create a context on '" + description().name + "'");
}

// Kernels take 32-bit offsets, so no buffer may pass 4 GiB.
uint64_t Device::largest_buffer_bytes() const {
  const uint64_t allowed = description().max_allocation_bytes;
  return allowed != 0 ? std::min<uint64_t>(allowed, UINT32_MAX) : UINT32_MAX;
}

// A driver may allocate only at a buffer's first use, so it cannot be relied on to refuse.
MemoryLimits Device::memory_limits() const {
  MemoryLimits limits = found_.has_own_memory ? MemoryLimits() : host_memory_limits();
  if (const uint64_t bytes = description().memory_bytes; bytes != 0)
    limits.total = std::min(limits.total, bytes);
  return limits;
}

OwnedQueue Device::create_queue(uint64_t properties) const {
  Status status = Status::Success;
  OwnedQueue queue(api().create_queue(context_, handle(), properties, &status));
  check(status, "create an OpenCL queue");
  return queue;
}

OwnedBuffer Device::create_buffer(uint64_t flags, uint64_t bytes,
                                  const std::string& purpose) const {
  Status status = Status::Success;
  OwnedBuffer buffer(api().create_buffer(context_, flags, bytes, nullptr, &status));
  check(status == Status::OutOfResources ? Status::AllocationFailure : status,
        "allocate " + std::to_string(bytes) + " bytes on '" + description().name + "' for " +
            purpose);
  return buffer;
}

Error Device::fault(Status status, std::string_view action) {
  Error error = failure(status, action);
  if (error.kind() == ErrorKind::OutOfMemory) return error;
  lost_ = true;
  return {ErrorKind::DeviceLost,
          "cannot " + std::string(action) + ": " + name_of(status) + "; " + kLostRemedy};
}

void Device::check_not_lost() const {
  if (lost_)
    throw Error(ErrorKind::DeviceLost, "cannot use '" + description().name + "': " + kLostRemedy);
}

}  // namespace onnxc::runtime::opencl
