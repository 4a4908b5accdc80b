#pragma once

#include <memory>

#include "runtime/driver.h"
#include "runtime/format/artifact.h"

namespace onnxc::runtime {

/// An artifact loaded by the driver of its back end. Immutable, so threads can share it.
class Module {
 public:
  /// Throws `Error` if the device does not offer what the artifact needs.
  explicit Module(LoadedArtifact artifact, const ModuleOptions& options = {});

  const Variant& variant() const { return artifact_.manifest.variants.front(); }
  ByteView weights() const { return artifact_.weights.view; }
  const Program& program() const { return *program_; }

 private:
  LoadedArtifact artifact_;
  std::unique_ptr<Program> program_;
};

}  // namespace onnxc::runtime
