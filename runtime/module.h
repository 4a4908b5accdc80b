#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/driver.h"
#include "runtime/format/artifact.h"

namespace onnxc::runtime {

/// An artifact loaded by the driver of its back end. Immutable, so threads can share it.
class Module {
 public:
  /// Throws `Error` if the device can run none of the artifact's variants.
  explicit Module(LoadedArtifact artifact, const ModuleOptions& options = {});

  const std::string& backend() const { return artifact_.manifest.device.backend; }
  const std::vector<Variant>& variants() const { return artifact_.manifest.variants; }
  /// One of those, or an error that says how many there are.
  const Variant& variant(size_t index) const;
  ByteView weights() const { return artifact_.weights.view; }
  const Program& program() const { return *program_; }

  /// Throws `Error` if the device cannot run this variant. The module must outlive the stream.
  std::unique_ptr<Stream> create_stream(size_t variant, const ExecutorOptions& options) const;

 private:
  LoadedArtifact artifact_;
  std::unique_ptr<Program> program_;
  std::vector<std::optional<Error>> refusals_;  ///< For each variant, why it cannot run.
};

}  // namespace onnxc::runtime
