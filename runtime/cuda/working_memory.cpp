#include "runtime/cuda/working_memory.h"

#include <algorithm>

namespace onnxc::runtime::cuda {

WorkingMemory::WorkingMemory(const Context& context)
    : context_(context), run_ended_(create_event(context, kEventDisableTiming)) {}

DevicePointer WorkingMemory::reserve(Space space, size_t index, uint64_t bytes,
                                     const TensorInfo* tensor) {
  std::vector<Buffer>& buffers = spaces_[size_t(space)];
  while (buffers.size() <= index) buffers.push_back({OwnedMemory(context_)});
  Buffer& buffer = buffers[index];
  if (bytes <= buffer.bytes) return buffer.memory.get();

  wait_for_pending_run();
  if (buffer.kept) {
    // A kept arena at least doubles, so that all the outgrown arenas together are smaller than the
    // newest.
    bytes = std::max(bytes, 2 * buffer.bytes);
    outgrown_.push_back(std::move(buffer.memory));
  }
  // Free first: the GPU may lack room for the old and the new memory at once.
  buffer = {OwnedMemory(context_)};
  const std::string purpose = tensor != nullptr ? "tensor '" + tensor->name + "'" : "an arena";
  buffer = {allocate(context_, bytes, purpose), bytes};
  return buffer.memory.get();
}

void WorkingMemory::keep_arenas() {
  for (Buffer& arena : spaces_[size_t(Space::Arena)]) arena.kept = true;
}

void WorkingMemory::leave_run_in(StreamHandle stream) {
  check(api().record_event(run_ended_.get(), stream), "use the stream");
  run_pending_ = true;
}

void WorkingMemory::order_after_pending_run(StreamHandle stream) {
  if (run_pending_) check(api().stream_wait_event(stream, run_ended_.get(), 0), "use the stream");
}

void WorkingMemory::wait_for_pending_run() {
  if (!std::exchange(run_pending_, false)) return;
  check(api().synchronize_event(run_ended_.get()), "finish the previous run");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the API was loaded when the context was made.
void WorkingMemory::drain() noexcept {
  if (!std::exchange(run_pending_, false)) return;
  if (const ContextScope scope(context_.handle()); scope) api().synchronize_event(run_ended_.get());
}

}  // namespace onnxc::runtime::cuda
