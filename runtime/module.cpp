#include "runtime/module.h"

#include "runtime/cpu/cpu_driver.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/opencl/opencl_driver.h"

namespace onnxc::runtime {
namespace {

std::unique_ptr<Program> load_program(const LoadedArtifact& artifact,
                                      const ModuleOptions& options) {
  const std::string& backend = artifact.manifest.device.backend;
  if (backend == "cpu") return load_cpu_program(artifact);
  if (backend == "cuda") return load_cuda_program(artifact, options);
  if (backend == "opencl") return load_opencl_program(artifact, options);
  throw Error(ErrorKind::Unsupported,
              "the artifact needs the back end '" + backend +
                  "', and this runtime has only 'cpu', 'cuda' and 'opencl'; update "
                  "the onnxc runtime, or compile for another target");
}

}  // namespace

Module::Module(LoadedArtifact artifact, const ModuleOptions& options)
    : artifact_(std::move(artifact)), program_(load_program(artifact_, options)) {
  // The host's copy is dropped: a GPU has its own by now, and on a board both would come out of the
  // same memory.
  artifact_.module = artifact_.weights = {};
  bool any_runs = false;
  for (const Variant& variant : variants()) {
    std::optional<Error>& refusal = refusals_.emplace_back();
    try {
      program_->prepare(variant);
      any_runs = true;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::DeviceLost) throw;
      refusal = error;
    }
  }
  if (const std::optional<Error>& first = refusals_.front(); first && !any_runs)
    throw Error(*first);
  program_->finish_preparing();
}

const Variant& Module::variant(size_t index) const {
  if (index < variants().size()) return variants()[index];
  throw Error(ErrorKind::InvalidArgument,
              "there is no variant " + std::to_string(index) + ": the module has " +
                  std::to_string(variants().size()) + ", counted from 0");
}

void Module::check_runnable(size_t variant) const {
  if (const std::optional<Error>& refusal = refusals_[variant]) throw Error(*refusal);
}

}  // namespace onnxc::runtime
