#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/cuda/device.h"
#include "runtime/format/manifest.h"

namespace onnxc::runtime::cuda {

/// WorkingMemory holds the arenas, inputs and outputs that an executor's variants share on the GPU,
/// and orders the runs that use them. The context must be current for every call. Failures throw
/// `Error`.
class WorkingMemory {
 public:
  explicit WorkingMemory(const Context& context);

  /// Returns the address of an input, output or arena of at least `bytes`. If the buffer has to
  /// grow, the addresses that earlier calls gave for it become invalid. `tensor` is null for an
  /// arena.
  DevicePointer reserve(Space space, size_t index, uint64_t bytes, const TensorInfo* tensor);
  /// Keeps the present arenas allocated, even once they are outgrown: a caller's graph holds their
  /// addresses.
  void keep_arenas();

  /// Notes that a run goes on in the caller's `stream`.
  void leave_run_in(StreamHandle stream);
  /// Makes later work in `stream` wait for a run that was left on a caller's stream, so that runs
  /// never overlap.
  void order_after_pending_run(StreamHandle stream);
  void wait_for_pending_run();
  /// Waits for the pending run without throwing, for destructors. It makes the context current by
  /// itself.
  void drain() noexcept;

 private:
  struct Buffer {
    OwnedMemory memory;
    uint64_t bytes = 0;
    bool kept = false;
  };

  const Context& context_;
  std::array<std::vector<Buffer>, size_t(Space::Weights)> spaces_;
  std::vector<OwnedMemory> outgrown_;  ///< A caller's graph may still use these outgrown arenas.
  OwnedEvent run_ended_;
  bool run_pending_ = false;  ///< A run was left on a caller's stream, and `run_ended_` follows it.
};

}  // namespace onnxc::runtime::cuda
