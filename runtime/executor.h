#pragma once

#include <cstddef>
#include <memory>

#include "runtime/driver.h"
#include "runtime/module.h"

namespace onnxc::runtime {

/// Runs a module on the caller's buffers, which it checks for every driver. One thread uses it at
/// a time. Every function reports failure by throwing `Error`.
class Executor {
 public:
  Executor(std::shared_ptr<const Module> module, const ExecutorOptions& options);

  const Module& module() const { return *module_; }
  uint32_t threads() const { return stream_->threads(); }

  /// A refused buffer leaves the previous one bound.
  void bind_input(size_t index, const void* data, size_t bytes, Location location = Location::Host);
  void bind_output(size_t index, void* data, size_t bytes, Location location = Location::Host);
  /// See `Bindings::weights_copy`. Null restores the module's own weights.
  void bind_weights_copy(const void* copy) { bindings_.weights_copy = copy; }

  void run();
  /// See `Accelerator::run_in_queue`.
  void run_in_queue(void* queue);
  /// Runs one launch to its end. The arenas keep what earlier launches left there.
  void run_launch(size_t index);

  /// Gives the device the inputs, and returns what times runs on them. Null on a CPU.
  KernelTimer* prepare_kernel_timer();

  /// Fills outputs, arenas and scratch with 0xFF, which is a NaN in every floating-point type.
  void poison();
  void rest() { stream_->rest(); }

 private:
  void check_buffer(Space space, size_t index, const void* data, size_t bytes, Location location);
  void check_bindings();

  std::shared_ptr<const Module> module_;
  std::unique_ptr<Stream> stream_;
  Bindings bindings_;
  bool bindings_checked_ = false;
};

/// The input or output at `index`, or an error that says how many there are.
const TensorInfo& tensor_at(const Variant& variant, Space space, size_t index);

}  // namespace onnxc::runtime
