#include "runtime/cuda/library.h"

#include <dlfcn.h>

#include <cerrno>
#include <cstring>
#include <string>

namespace onnxc::runtime::cuda {
namespace {

constexpr const char* kInstallRemedy =
    "install NVIDIA's driver (on a Jetson, JetPack), or start the container with the GPU passed in";

/// A Diagnosis says what a CUDA status means for the user.
struct Diagnosis {
  ErrorKind kind;
  const char* remedy;
};

Diagnosis diagnose(Status status) {
  switch (status) {
    case Status::OutOfMemory:
      return {ErrorKind::OutOfMemory,
              "end other programs that use the GPU, or compile for smaller inputs"};
    case Status::NotInitialized:
      return {
          ErrorKind::Device,
          "CUDA does not survive a fork, so if there was one, fork before using CUDA (in Python, "
          "start workers with 'spawn')"};
    case Status::DeviceUnavailable:
      return {ErrorKind::Device,
              "the GPU's compute mode keeps this process out, so end the one that holds it"};
    case Status::NoDevice:
      return {ErrorKind::Unsupported,
              "check that CUDA_VISIBLE_DEVICES hides no GPU, and that this user may open its "
              "device files (on a Jetson, by being in the group 'video')"};
    case Status::SystemDriverMismatch:
      return {ErrorKind::Device, "the driver's library and kernel module differ, so reboot"};
    case Status::CompatNotSupportedOnDevice:
      return {ErrorKind::Unsupported,
              "this libcuda is from the package cuda-compat, so take it off the loader's path"};
    case Status::JitCompilationDisabled:
      return {ErrorKind::Unsupported, "unset CUDA_DISABLE_PTX_JIT"};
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
    case Status::ContextIsDestroyed:
      return {ErrorKind::Device, "release all modules before cudaDeviceReset, and load them after"};
    case Status::Contained:
    case Status::EccUncorrectable:
    case Status::ExternalDevice:
    case Status::MpsClientTerminated:
      return {ErrorKind::DeviceLost, "CUDA is unusable until the process restarts"};
    case Status::IllegalAddress:
    case Status::Assert:
    case Status::HardwareStackError:
    case Status::IllegalInstruction:
    case Status::MisalignedAddress:
    case Status::InvalidAddressSpace:
    case Status::InvalidPc:
    case Status::LaunchFailed:
    case Status::TensorMemoryLeak:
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

/// Tells whether `dlerror`'s text says only that there is no such file.
bool tells_of_absence(std::string_view complaint, std::string_view path) {
  return complaint.substr(0, path.size()) == path &&
         complaint.find(std::strerror(ENOENT)) != std::string_view::npos;
}

/// Minimal Jetson images lack the usual name, or leave the folder out of the loader's path. Then a
/// libcuda may be found whose own libraries are not, and that is the cause to report.
void* open_library() {
  std::string absence;
  std::string fault;
  for (const std::string folder :
       {"", "/usr/lib/aarch64-linux-gnu/tegra/", "/usr/lib/aarch64-linux-gnu/nvidia/"}) {
    for (const char* name : {"libcuda.so.1", "libcuda.so.1.1", "libcuda.so"}) {
      const std::string path = folder + name;
      if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
      const char* complaint = dlerror();
      if (complaint == nullptr) continue;
      std::string& first = tells_of_absence(complaint, path) ? absence : fault;
      if (first.empty()) first = complaint;
    }
  }
  if (fault.empty()) report_no_driver(absence, kInstallRemedy);
  report_no_driver("libcuda does not load: " + fault,
                   std::string("put its folder on LD_LIBRARY_PATH, or ") + kInstallRemedy);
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
  if (status == Status::StubLibrary || status == Status::OldStubLibrary) {
    report_no_driver(
        library_path(driver) + " is only the Toolkit's stub for linking",
        std::string("take it off LD_LIBRARY_PATH; if no other is there, ") + kInstallRemedy);
  }
  if (status != Status::Success) throw failure(driver, status, "start CUDA", diagnose(status));
  return driver;
}

}  // namespace

const Api& api() {
  static const Api loaded = load_api();
  return loaded;
}

Error failure(Status status, std::string_view action) {
  return failure(api(), status, action, diagnose(status));
}

Error failure(Status status, std::string_view action, Status cause) {
  return failure(api(), status, action, diagnose(cause));
}

}  // namespace onnxc::runtime::cuda
