#include "runtime/cuda/device.h"

#include <dlfcn.h>

#include <iterator>
#include <vector>

namespace onnxc::runtime::cuda {
namespace {

constexpr std::string_view kSimulatorPrefix = "onnxc simulator: ";
constexpr const char* kInstallRemedy =
    "install NVIDIA's driver (on a Jetson, JetPack), or start the container with the GPU passed in";

/// What a status means for the user.
struct Diagnosis {
  ErrorKind kind;
  const char* remedy;
};

Diagnosis diagnose(Status status) {
  switch (status) {
    case Status::OutOfMemory:
      return {ErrorKind::OutOfMemory,
              "end other programs that use the GPU, or compile for smaller inputs"};
    case Status::NoDevice:
      return {ErrorKind::Unsupported,
              "check that CUDA_VISIBLE_DEVICES hides no GPU, and that this user may open its "
              "device files (on a Jetson, by being in the group 'video')"};
    case Status::SystemDriverMismatch:
      return {ErrorKind::Device, "the driver's library and kernel module differ, so reboot"};
    case Status::JitCompilerNotFound:
      return {ErrorKind::Unsupported,
              "install the driver's libnvidia-ptxjitcompiler.so.1 (on a Jetson, the package "
              "nvidia-l4t-3d-core), or mount it into the container"};
    case Status::NoBinaryForGpu:
    case Status::UnsupportedPtxVersion:
      return {ErrorKind::Unsupported,
              "update NVIDIA's driver, or compile the model with a --target for this machine"};
    case Status::InvalidPtx:
      return {ErrorKind::InvalidArtifact, "this is a bug in onnxc, so please report it"};
    case Status::LaunchOutOfResources:
      return {ErrorKind::Unsupported,
              "a block needs more registers or shared memory than this GPU has, so compile the "
              "model with a --target for this machine"};
    case Status::LaunchTimeout:
      return {ErrorKind::DeviceLost,
              "the GPU's watchdog ended a kernel, and CUDA is unusable until the process restarts; "
              "tune the model, or compile it for smaller inputs"};
    case Status::EccUncorrectable:
    case Status::IllegalAddress:
    case Status::Assert:
    case Status::HardwareStackError:
    case Status::IllegalInstruction:
    case Status::MisalignedAddress:
    case Status::InvalidAddressSpace:
    case Status::InvalidPc:
    case Status::LaunchFailed:
      return {ErrorKind::DeviceLost,
              "a kernel faulted, and CUDA is unusable until the process restarts"};
    default: return {ErrorKind::Device, nullptr};
  }
}

Error failure(const Api& driver, Status status, std::string_view action, Diagnosis diagnosis) {
  const char* words = nullptr;
  driver.error_string(status, &words);
  std::string message = "cannot " + std::string(action) + ": " +
                        (words != nullptr ? words : "unknown error") + " (CUDA error " +
                        std::to_string(static_cast<int>(status)) + ")";
  if (diagnosis.remedy != nullptr) message += std::string("; ") + diagnosis.remedy;
  return {diagnosis.kind, message};
}

[[noreturn]] void report_no_driver(const std::string& cause, const std::string& remedy) {
  throw Error(ErrorKind::Unsupported, "found no CUDA driver: " + cause + "; " + remedy);
}

/// Minimal Jetson images lack the usual name, or leave the folder out of the loader's path.
void* open_library() {
  std::string first_complaint;
  for (const std::string folder :
       {"", "/usr/lib/aarch64-linux-gnu/tegra/", "/usr/lib/aarch64-linux-gnu/nvidia/"}) {
    for (const char* name : {"libcuda.so.1", "libcuda.so.1.1", "libcuda.so"}) {
      if (void* library = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
      const char* complaint = dlerror();
      if (first_complaint.empty() && complaint != nullptr) first_complaint = complaint;
    }
  }
  report_no_driver(first_complaint, kInstallRemedy);
}

template <typename Function>
bool find_symbol(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  return function != nullptr;
}

template <typename Function>
void require_symbol(void* library, const char* symbol, Function& function) {
  if (find_symbol(library, symbol, function)) return;
  throw Error(ErrorKind::Unsupported, std::string("the CUDA driver lacks ") + symbol +
                                          "; update it to one for CUDA 10.2 or later");
}

std::string library_path(const Api& driver) {
  Dl_info info = {};
  return dladdr(reinterpret_cast<void*>(driver.init), &info) != 0 ? info.dli_fname : "libcuda";
}

Api load_api() {
  if (sizeof(void*) != sizeof(DevicePointer)) {
    throw Error(ErrorKind::Unsupported, "CUDA needs a 64-bit build of the onnxc runtime");
  }
  void* library = open_library();
  Api driver;
#define ONNXC_REQUIRE(member, symbol, ...) require_symbol(library, #symbol, driver.member);
#define ONNXC_FIND(member, symbol, ...) \
  driver.has_graphs &= find_symbol(library, #symbol, driver.member);
  ONNXC_CUDA_CORE_FUNCTIONS(ONNXC_REQUIRE)
  ONNXC_CUDA_GRAPH_FUNCTIONS(ONNXC_FIND)
#undef ONNXC_REQUIRE
#undef ONNXC_FIND

  const Status status = driver.init(0);
  if (status == Status::StubLibrary) {
    report_no_driver(
        library_path(driver) + " is only the Toolkit's stub for linking",
        std::string("take it off LD_LIBRARY_PATH; if no other is there, ") + kInstallRemedy);
  }
  if (status != Status::Success) throw failure(driver, status, "start CUDA", diagnose(status));
  return driver;
}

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

const Api& api() {
  static const Api loaded = load_api();
  return loaded;
}

Error failure(Status status, std::string_view action) {
  return failure(api(), status, action, diagnose(status));
}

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
  const Error error = failure(api(), status, "compile " + spell_versions(ptx),
                              diagnose(too_new ? Status::UnsupportedPtxVersion : status));
  throw Error(error.kind(), error.what() + (text.empty() ? "" : "\nThe driver's log:\n" + text));
}

}  // namespace onnxc::runtime::cuda
