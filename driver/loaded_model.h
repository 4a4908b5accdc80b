#pragma once

#include <filesystem>
#include <vector>

#include "ir/tensor.h"
#include "runtime/format/artifact.h"
#include "tuner/device.h"

namespace onnxc {

struct Benchmark {
  double median_ms = 0;
  double min_ms = 0;
  double p99_ms = 0;
  size_t runs = 0;
  double load_ms = 0;
  uint64_t peak_rss_bytes = 0;
  int threads = 0;
  bool is_simulated = false;
};

/// Of the artifact at `path`, which is checked in full. Throws UserError.
runtime::Manifest read_manifest(const std::filesystem::path& path);

Backend backend_of(const runtime::Manifest& manifest);

/// An artifact in a device's runner. All functions throw UserError.
class LoadedModel {
 public:
  /// 0 `threads` means the device's default.
  LoadedModel(Device& device, const std::filesystem::path& path, int threads);
  LoadedModel(Device& device, const runtime::Artifact& artifact, int threads);
  /// From a file that is on the device already.
  LoadedModel(Device& device, runtime::Manifest manifest, const std::string& path_on_device);

  const std::vector<runtime::TensorInfo>& inputs() const { return variant().inputs; }
  const std::vector<runtime::TensorInfo>& outputs() const { return variant().outputs; }

  /// Reals from -1 to 1; integers are 0, the one value that is a valid index into anything.
  std::vector<Tensor> made_up_inputs() const;

  /// `inputs` have the types that `inputs()` gives.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

  /// Times runs on made-up inputs, from host memory to host memory, for about `seconds`.
  Benchmark benchmark(double seconds);

 private:
  const runtime::Variant& variant() const { return manifest_.variants.front(); }
  std::vector<runtime::BlobId> store(const std::vector<Tensor>& inputs);

  Device& device_;
  runtime::Manifest manifest_;
  runtime::LoadReply loaded_;
};

}  // namespace onnxc
