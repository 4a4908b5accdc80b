#pragma once

#include <filesystem>
#include <limits>
#include <vector>

#include "devices/device.h"
#include "ir/tensor.h"
#include "runtime/commands/benchmark.h"
#include "runtime/format/artifact.h"

namespace onnxc {

/// Of the artifact at `path`, which is checked in full. Throws UserError.
runtime::Manifest read_manifest(const std::filesystem::path& path);

Backend backend_of(const runtime::Manifest& manifest);

inline Bytes to_bytes(runtime::ByteView view) {
  const auto bytes = std::as_bytes(std::span(view.data(), view.size()));
  return {bytes.begin(), bytes.end()};
}

/// A whole model may take any time, and the user can stop it.
inline constexpr double kNoTimeout = std::numeric_limits<double>::infinity();

/// An artifact in a device's runner. All functions throw UserError.
class LoadedModel {
 public:
  /// 0 `threads` means the device's default.
  LoadedModel(Device& device, const std::filesystem::path& path, int threads);
  /// `timeout_seconds` is for loading, `time_one_run` and `time_launches`.
  LoadedModel(Device& device, const runtime::Artifact& artifact, int threads,
              double timeout_seconds = kNoTimeout);
  /// For an artifact that the runner has loaded already.
  LoadedModel(Device& device, runtime::Manifest manifest, const runtime::LoadReply& loaded);

  const runtime::Manifest& manifest() const { return manifest_; }
  int threads() const { return static_cast<int>(loaded_.threads); }
  Device::Processor processor() { return device_.processor(backend_of(manifest_)); }

  /// Sets the variant that the functions below work on, which at first is the first.
  void select(uint32_t variant) { variant_ = variant; }
  const runtime::Variant& variant() const { return manifest_.variants.at(variant_); }

  /// Reals from -1 to 1; integers are 0, the one value that is a valid index into anything.
  std::vector<Tensor> made_up_inputs() const;

  /// `inputs` have the variant's types.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

  /// Runs the launches from `first` up to `end`, going on from the previous call unless `first` is
  /// 0, and returns the bytes that `range` then holds.
  Bytes run_launches(const std::vector<Tensor>& inputs, size_t first, size_t end,
                     const runtime::BufferRef& range);

  /// Times runs on made-up inputs, from host memory to host memory, for about `seconds`.
  runtime::Benchmark benchmark(double seconds);

  /// Times each launch in `runs` runs on made-up inputs, without a warm-up.
  runtime::ProfileReply time_launches(uint32_t runs);

  /// The seconds of one run as `benchmark` times it, after one that warms the caches.
  double time_one_run();

  /// Frees its memory on the device. Nothing more can be done with it.
  void release();

 private:
  std::vector<runtime::BlobId> store(const std::vector<Tensor>& inputs);

  Device& device_;
  runtime::Manifest manifest_;
  runtime::LoadReply loaded_;
  uint32_t variant_ = 0;
  double timeout_seconds_ = kNoTimeout;
};

}  // namespace onnxc
