#include "runtime/module.h"

#include "runtime/cpu/cpu_driver.h"

namespace onnxc::runtime {
namespace {

std::unique_ptr<Program> load_program(const LoadedArtifact& artifact) {
  const std::string& backend = artifact.manifest.device.backend;
  if (backend == "cpu") return load_cpu_program(artifact);
  throw Error(ErrorKind::Unsupported, "the artifact needs the back end '" + backend +
                                          "', and this runtime has only 'cpu'; update the onnxc "
                                          "runtime, or compile for a CPU target");
}

}  // namespace

Module::Module(LoadedArtifact artifact)
    : artifact_(std::move(artifact)), program_(load_program(artifact_)) {}

}  // namespace onnxc::runtime
