#include "runtime/module.h"

#include "runtime/cpu/cpu_driver.h"
#include "runtime/cuda/cuda_driver.h"

namespace onnxc::runtime {
namespace {

std::unique_ptr<Program> load_program(const LoadedArtifact& artifact,
                                      const ModuleOptions& options) {
  const std::string& backend = artifact.manifest.device.backend;
  if (backend == "cpu") return load_cpu_program(artifact);
  if (backend == "cuda") return load_cuda_program(artifact, options);
  throw Error(ErrorKind::Unsupported, "the artifact needs the back end '" + backend +
                                          "', and this runtime has only 'cpu' and 'cuda'; update "
                                          "the onnxc runtime, or compile for another target");
}

}  // namespace

Module::Module(LoadedArtifact artifact, const ModuleOptions& options)
    : artifact_(std::move(artifact)), program_(load_program(artifact_, options)) {}

}  // namespace onnxc::runtime
