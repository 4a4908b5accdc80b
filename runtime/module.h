#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/driver.h"
#include "runtime/format/artifact.h"

namespace onnxc::runtime {

/// A Module is an artifact that the driver of its back end has loaded. It is immutable, so threads
/// can share it.
class Module {
 public:
  /// Throws `Error` if the device can run none of the artifact's variants.
  explicit Module(LoadedArtifact artifact, const ModuleOptions& options = {});

  const std::string& backend() const { return artifact_.manifest.device.backend; }
  const std::vector<Variant>& variants() const { return artifact_.manifest.variants; }
  /// Returns the variant at `index`, or throws an error that says how many there are.
  const Variant& variant(size_t index) const;
  const std::vector<MetadataEntry>& metadata() const { return artifact_.manifest.metadata; }
  const Program& program() const { return *program_; }

  bool is_runnable(size_t variant) const { return !refusals_[variant]; }
  /// Throws `Error` if the device cannot run this variant.
  void check_runnable(size_t variant) const;

 private:
  LoadedArtifact artifact_;  ///< Only the artifact's manifest is kept after loading.
  std::unique_ptr<Program> program_;
  /// Each variant that cannot run has its reason here.
  std::vector<std::optional<Error>> refusals_;
};

}  // namespace onnxc::runtime
