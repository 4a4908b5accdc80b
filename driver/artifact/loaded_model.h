#pragma once

#include <filesystem>
#include <limits>
#include <vector>

#include "devices/device.h"
#include "driver/artifact/run_shapes.h"
#include "ir/tensor.h"
#include "runtime/commands/benchmark.h"
#include "runtime/format/artifact.h"

namespace onnxc {

/// Checks the whole artifact at `path`, and returns its manifest. Throws UserError.
runtime::Manifest read_manifest(const std::filesystem::path& path);

Backend backend_of(const runtime::Manifest& manifest);

inline Bytes to_bytes(runtime::ByteView view) {
  const auto bytes = std::as_bytes(std::span(view.data(), view.size()));
  return {bytes.begin(), bytes.end()};
}

RunShapes shapes_of(const std::vector<Tensor>& tensors);

/// Requests for a whole model have no timeout: a model may take any time, and the user can stop it.
inline constexpr double kNoTimeout = std::numeric_limits<double>::infinity();

/// A LoadedModel is an artifact that is loaded in a device's runner. All functions throw UserError.
class LoadedModel {
 public:
  /// Loads the artifact at `path`. If `threads` is 0, the device uses its default.
  LoadedModel(Device& device, const std::filesystem::path& path, int threads);
  /// Loads an artifact from memory. `timeout_seconds` limits the load, `time_one_run` and
  /// `time_launches`.
  LoadedModel(Device& device, const runtime::Artifact& artifact, int threads,
              double timeout_seconds = kNoTimeout);
  /// Adopts an artifact that the runner has loaded already.
  LoadedModel(Device& device, runtime::Manifest manifest, const runtime::LoadReply& loaded);

  const runtime::Manifest& manifest() const { return manifest_; }
  int threads() const { return static_cast<int>(loaded_.threads); }
  Device::Processor processor() { return device_.processor(backend_of(manifest_)); }

  /// Selects the variant that the functions below work on. The default is variant 0.
  void select(uint32_t variant) {
    variant_ = variant;
    timed_inputs_.reset();
  }
  const runtime::Variant& variant() const { return manifest_.variants.at(variant_); }

  /// Returns inputs and states for timing, by default at the typical shapes. Floats lie from -1 to
  /// 1, and integers are 0, which is a valid index into anything.
  std::vector<Tensor> made_up_inputs() const;
  std::vector<Tensor> made_up_inputs(const RunShapes& shapes) const;

  /// Makes the functions below time these inputs, as `run` takes them, and not made-up ones.
  void time_on(std::vector<Tensor> inputs) { timed_inputs_ = std::move(inputs); }
  RunShapes timed_shapes() const;

  /// Runs the selected variant once. `inputs` must suit the variant. If they go on with a value for
  /// each state, the outputs go on with the next values. Otherwise the states are fresh.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

  /// Runs the launches from `first` up to `end`, going on from the previous call unless `first` is
  /// 0, and returns the bytes that `range` then holds.
  Bytes run_launches(const std::vector<Tensor>& inputs, size_t first, size_t end,
                     const runtime::BufferRef& range);

  /// Times runs, from host memory to host memory, for about `seconds`.
  runtime::Benchmark benchmark(double seconds);

  /// Times each launch in `runs` runs, without a warm-up.
  runtime::ProfileReply time_launches(uint32_t runs);

  /// Returns the seconds of one run as `benchmark` times it, after a run that warms the caches.
  double time_one_run();

  /// Frees the model's memory on the device. The object must not be used afterwards.
  void release();

 private:
  /// Returns the request with the handle, the variant and these inputs.
  template <typename Request>
  Request with_inputs(Request request, const std::vector<Tensor>& inputs);
  std::vector<Tensor> timed_inputs() const {
    return timed_inputs_ ? *timed_inputs_ : made_up_inputs();
  }

  Device& device_;
  runtime::Manifest manifest_;
  runtime::LoadReply loaded_;
  uint32_t variant_ = 0;
  std::optional<std::vector<Tensor>> timed_inputs_;
  double timeout_seconds_ = kNoTimeout;
};

}  // namespace onnxc
