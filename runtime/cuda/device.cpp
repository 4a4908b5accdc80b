#include "runtime/cuda/device.h"

#include <iterator>
#include <vector>

namespace onnxc::runtime::cuda {
namespace {

constexpr std::string_view kSimulatorPrefix = "onnxc simulator: ";

DeviceHandle find_device(size_t ordinal) {
  int count = 0;
  check(api().device_count(&count), "count the GPUs");
  if (count == 0) throw failure(Status::NoDevice, "start CUDA");
  if (ordinal >= static_cast<size_t>(count)) {
    throw Error(ErrorKind::InvalidArgument, "there is no CUDA device " + std::to_string(ordinal) +
                                                ": this machine has " + std::to_string(count) +
                                                ", counted from 0");
  }
  DeviceHandle device = 0;
  check(api().device_at(&device, static_cast<int>(ordinal)), "open the GPU");
  return device;
}

uint32_t driver_version() {
  int version = 0;
  check(api().driver_version(&version), "ask for the driver's version");
  return version;
}

/// "PTX 7.8 with a driver for CUDA 10.2".
std::string spell_versions(const std::string& ptx) {
  constexpr std::string_view kDirective = ".version";
  std::string number;
  if (const size_t directive = ptx.find(kDirective); directive != std::string::npos) {
    const size_t start = directive + kDirective.size();
    number = ptx.substr(start, ptx.find_first_not_of(" .0123456789", start) - start);
  }
  const uint32_t driver = driver_version();
  return "PTX" + number + " with a driver for CUDA " + std::to_string(driver / 1000) + "." +
         std::to_string(driver % 1000 / 10);
}

}  // namespace

CudaDescription describe_gpu(size_t ordinal) {
  constexpr std::string_view kAction = "describe the GPU";
  const DeviceHandle device = find_device(ordinal);
  const auto attribute = [&](DeviceAttribute which) {
    int value = 0;
    check(api().device_attribute(&value, which, device), kAction);
    return static_cast<uint32_t>(value);
  };
  char name[256] = {};
  check(api().device_name(name, sizeof name - 1, device), kAction);
  size_t memory_bytes = 0;
  check(api().device_memory(&memory_bytes, device), kAction);

  CudaDescription gpu;
  gpu.name = name;
  gpu.compute_major = attribute(DeviceAttribute::ComputeCapabilityMajor);
  gpu.compute_minor = attribute(DeviceAttribute::ComputeCapabilityMinor);
  gpu.multiprocessors = attribute(DeviceAttribute::MultiprocessorCount);
  gpu.clock_khz = attribute(DeviceAttribute::ClockRate);
  gpu.driver_version = driver_version();
  gpu.memory_bytes = memory_bytes;
  gpu.simulated = gpu.name.compare(0, kSimulatorPrefix.size(), kSimulatorPrefix) == 0;
  return gpu;
}

Context::Context(size_t ordinal) : device_(find_device(ordinal)) {
  check(api().retain_context(&handle_, device_), "create a context on the GPU");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the API was loaded when the context was made.
Context::~Context() { api().release_context(device_); }

ContextScope::ContextScope(const Context& context) : ContextScope(context.handle()) {
  check(pushed_, "use the GPU");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the API was loaded when the context was made.
ContextScope::ContextScope(ContextHandle context) noexcept : pushed_(api().push_context(context)) {
  if (*this && api().has_graphs) api().exchange_capture_mode(&other_mode_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): likewise.
ContextScope::~ContextScope() {
  if (!*this) return;
  if (api().has_graphs) api().exchange_capture_mode(&other_mode_);
  ContextHandle popped = nullptr;
  api().pop_context(&popped);
}

OwnedMemory allocate(const Context& context, uint64_t bytes, const std::string& purpose) {
  OwnedMemory memory(context);
  if (bytes == 0) return memory;
  check(api().allocate(memory.out(), bytes),
        "allocate " + std::to_string(bytes) + " bytes on the GPU for " + purpose);
  return memory;
}

OwnedStream create_stream(const Context& context, unsigned flags) {
  OwnedStream stream(context);
  check(api().create_stream(stream.out(), flags), "create a CUDA stream");
  return stream;
}

OwnedEvent create_event(const Context& context, unsigned flags) {
  OwnedEvent event(context);
  check(api().create_event(event.out(), flags), "create a CUDA event");
  return event;
}

void synchronize(StreamHandle stream) {
  check(api().synchronize_stream(stream), "finish the work on the GPU");
}

OwnedModule compile_ptx(const Context& context, const std::string& ptx) {
  constexpr uintptr_t kLogBytes = 4096;
  std::vector<char> log(kLogBytes + 1);
  JitOption options[] = {JitOption::ErrorLogBuffer, JitOption::ErrorLogBufferSizeBytes};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes numbers in place of pointers.
  void* values[] = {log.data(), reinterpret_cast<void*>(kLogBytes)};
  OwnedModule module(context);
  const Status status =
      api().load_module(module.out(), ptx.c_str(), std::size(options), options, values);
  if (status == Status::Success) return module;

  const std::string text = log.data();
  // Before CUDA 11.1, only the log tells PTX that is too new from PTX that is wrong.
  const bool too_new = text.find("Unsupported .version") != std::string::npos;
  const Error error = failure(status, "compile " + spell_versions(ptx),
                              too_new ? Status::UnsupportedPtxVersion : status);
  throw Error(error.kind(), error.what() + (text.empty() ? "" : "\nThe driver's log:\n" + text));
}

}  // namespace onnxc::runtime::cuda
