#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/driver.h"
#include "runtime/module.h"

namespace onnxc::runtime {

/// Runs a module on the caller's buffers, which it checks for every driver. Of several variants it
/// runs the one that the inputs fit, and all of them share one workspace. One thread uses it at a
/// time. Every function reports failure by throwing `Error`.
class Executor {
 public:
  Executor(std::shared_ptr<const Module> module, const ExecutorOptions& options);

  const Module& module() const { return *module_; }
  uint32_t threads() const { return workspace_->threads(); }

  /// Uses this variant whatever the inputs are, and unbinds all buffers. Pinning is the only way to
  /// choose among variants that differ in more than their shapes, or that have equal shapes as a
  /// tuner's candidates do.
  void pin_variant(size_t index);
  /// States an input's shape, to tell apart variants whose inputs have equal sizes. The shape holds
  /// until a buffer of another size is bound to that input.
  void set_input_shape(size_t index, const int64_t* shape, size_t rank);
  /// Readies the variant that a run would use, and returns its index. Inputs whose shapes are set
  /// need no buffers for this.
  size_t prepare_variant();

  /// A refused buffer leaves the previous one bound.
  void bind_input(size_t index, const void* data, size_t bytes, Location location = Location::Host);
  void bind_output(size_t index, void* data, size_t bytes, Location location = Location::Host);
  /// Makes runs read `copy` as their weights: see `Bindings::weights_copy`. Null restores the
  /// module's own.
  void bind_weights_copy(const void* copy) { bindings_.weights_copy = copy; }

  /// Runs the variant that the inputs fit. Throws if the run meets an index out of range.
  void run();
  /// Runs like `run`, but ignores indices out of range, which made-up inputs for timing may cause.
  void run_unchecked();
  /// Runs in the caller's queue: see `Accelerator::run_in_queue`. If a queued run fails, `wait`
  /// throws that failure, or else the first run that is started after it has ended.
  void run_in_queue(void* queue);
  void wait();
  /// Runs the launches from `first` up to `end`. The arenas keep what earlier ones left there.
  void run_launches(size_t first, size_t end);
  /// Returns the bytes that a range of an arena, or of an output in host memory, holds now.
  Bytes read(const BufferRef& range);
  /// Does a run that also times each launch.
  LaunchTimes time_launches() { return ready_stream().time_launches(bindings_); }

  /// Uploads the inputs, and returns a timer for runs on them. Returns null on a CPU.
  KernelTimer* prepare_kernel_timer();

  /// Fills outputs, arenas and scratch with 0xFF, which is a NaN in every floating-point type.
  void poison() { ready_stream().fill_writable(bindings_, 0xFF); }
  void rest() { workspace_->rest(); }

 private:
  /// A Claim records the size and shape that the caller has given for one input or output.
  struct Claim {
    std::optional<uint64_t> bytes;
    /// This points at some variant's tensor of the stated shape.
    const TensorInfo* shape = nullptr;
  };

  void unbind_all(const Variant& variant);
  /// Gives the workspace to the variant's stream, which is made at its first use.
  Stream& activate(size_t variant);
  Accelerator& accelerator_of(size_t variant, const char* what);
  void check_buffer(Space space, size_t index, const void* data, size_t bytes, Location location);
  bool inputs_fit(const Variant& variant) const;
  size_t choose_variant() const;
  /// Checks that the bindings suit the chosen variant, and returns that variant's stream.
  Stream& ready_stream();
  bool uses_host_memory() const;
  bool has_queued_finding() const;
  /// Throws if the current variant's latest run met an index out of range.
  void enforce_checks();

  std::shared_ptr<const Module> module_;
  std::unique_ptr<Workspace> workspace_;
  /// A variant's stream is null until its first use.
  std::vector<std::unique_ptr<Stream>> streams_;
  /// These variants check indices and have run in a queue. A caller's graph may repeat such a run
  /// at any time, so they stay listed.
  std::vector<size_t> queued_variants_;
  size_t current_ = 0;
  bool pinned_ = false;
  Bindings bindings_;
  std::vector<Claim> input_claims_;
  std::vector<Claim> output_claims_;
  bool ready_ = false;  ///< The current variant is active, and the bindings suit it.
};

/// Returns the input or output at `index`, or throws an error that says how many there are.
const TensorInfo& tensor_at(const Variant& variant, Space space, size_t index);

}  // namespace onnxc::runtime
