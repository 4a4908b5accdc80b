#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/driver.h"
#include "runtime/interpreter.h"
#include "runtime/module.h"
#include "runtime/ports.h"

namespace onnxc::runtime {

/// Runs a module on the caller's buffers, and keeps its states. Of several variants it runs the one
/// that the inputs fit, and all of them share one workspace. One thread uses it at a time. Every
/// function reports failure by throwing `Error`.
class Executor {
 public:
  Executor(std::shared_ptr<const Module> module, const ExecutorOptions& options);
  /// The interpreters refer to the members, so an executor stays where it is.
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  const Module& module() const { return *module_; }
  uint32_t threads() const { return workspace_->threads(); }

  /// Uses this variant whatever the inputs are, and unbinds all buffers. Pinning is the only way to
  /// choose among variants that differ in more than their shapes, or that have equal shapes as a
  /// tuner's candidates do.
  void pin_variant(size_t index);
  /// States an input's shape. It holds until a buffer of another size is bound to that input.
  void set_input_shape(size_t index, const int64_t* shape, size_t rank);
  /// Readies the variant that a run would use at the inputs' shapes, and returns its index. Inputs
  /// whose shapes are set need no buffers for this.
  size_t prepare_variant();
  /// Does `prepare_variant`, and returns what a run would give. A late output has open extents.
  const Interpreter::Measured& measure_output(size_t index);

  /// A refused buffer leaves the previous one bound.
  void bind_input(size_t index, const void* data, size_t bytes, Location location = Location::Host);
  void bind_output(size_t index, void* data, size_t bytes, Location location = Location::Host);
  /// Makes runs write an output to the executor's own memory, until a buffer is bound to it.
  void own_output(size_t index);
  /// Makes runs read `copy` as their weights: see `Bindings::weights_copy`. Null restores the
  /// module's own.
  void bind_weights_copy(const void* copy) { ports_.bindings().weights_copy = copy; }

  /// Runs the variant that the inputs fit, and advances the states. Throws if the run meets an
  /// index out of range.
  void run();
  /// Runs for timing: the states stay as they are, and the variant's `checks` are ignored, which
  /// made-up inputs may break.
  void run_unchecked(LaunchTimes* times = nullptr);
  /// Runs in the caller's queue: see `Queueing`. If a queued run fails, `wait` throws that
  /// failure, or else the first run that is started after it has ended.
  void run_in_queue(void* queue);
  void wait();
  /// Returns an output of the latest run, which must have succeeded. It lasts until the next run.
  TensorView output(size_t index) const;

  void reset_states();
  /// Returns a copy of a state, which lasts until the next call for that state.
  TensorView state(size_t index);
  void set_state(size_t index, const int64_t* shape, size_t rank, ByteView data);

  /// Runs the launches from `first` up to `end`. The arenas keep what earlier ones left there.
  void run_launches(size_t first, size_t end);
  /// Returns the bytes that a range of an arena, or of an output in host memory, holds now.
  Bytes read(const BufferRef& range);
  /// Does `run_unchecked`, and times each launch.
  LaunchTimes time_launches();
  /// See `Interpreter::timer`.
  KernelTimer* prepare_kernel_timer() { return ready().timer(ports_.bindings()); }

  /// Fills outputs, arenas and scratch with 0xFF, which is a NaN in every floating-point type.
  void poison() { ready().fill_writable(ports_.bindings(), 0xFF); }
  void rest() { workspace_->rest(); }

 private:
  struct StateCopy {
    Dimensions shape;
    Bytes data;
  };

  /// Gives the workspace to the variant's interpreter, which is made at its first use.
  Interpreter& activate(size_t variant);
  /// Does `work`. A failure may leave a buffer freed, so the variant is then activated again.
  template <typename Work>
  void deactivate_on_failure(Work work);
  Accelerator& accelerator_of(size_t variant, const char* what);
  /// Returns the input or output that the buffer suits.
  const TensorInfo& check_buffer(Space space, size_t index, const void* data, size_t bytes,
                                 Location location);
  size_t choose_variant();
  /// Returns a variant that can run, and whose state `index` takes `shape` unless that is null.
  size_t variant_for_state(size_t index, const Dimensions* shape) const;
  /// Checks that the bindings suit the chosen variant, and returns its interpreter.
  Interpreter& ready();
  /// Runs the ready variant. Returns the message for an index out of range, or "" if there is none.
  std::string execute(std::optional<void*> queue, bool waits, LaunchTimes* times = nullptr);
  void discard_outputs();
  void conclude(const std::string& failure);
  bool has_queued_finding() const;

  std::shared_ptr<const Module> module_;
  std::unique_ptr<Workspace> workspace_;
  Reserver reserver_;
  States states_;
  Ports ports_;
  /// A variant's interpreter is null until its first use.
  std::vector<std::unique_ptr<Interpreter>> interpreters_;
  /// These variants check indices and have run in a queue. A caller's graph may repeat such a run
  /// at any time, so they stay listed.
  std::vector<size_t> queued_variants_;
  std::vector<StateCopy> state_copies_;
  Dimensions given_shape_;  ///< This is a member only so that setting a shape need not allocate.
  std::optional<size_t> active_;
  size_t current_ = 0;
  bool pinned_ = false;
  bool ready_ = false;  ///< The current variant is active and prepared, and the bindings suit it.
  bool has_outputs_ = false;  ///< The latest run has succeeded.
};

/// Throws an error that says how many there are of `noun`, unless `index` is below `count`.
void check_index(const char* noun, size_t index, size_t count);
/// Returns the input or output at `index`, or throws an error that says how many there are.
const TensorInfo& tensor_at(const Variant& variant, Space space, size_t index);
const State& state_at(const Variant& variant, size_t index);

}  // namespace onnxc::runtime
