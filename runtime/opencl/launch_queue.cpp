#include "runtime/opencl/launch_queue.h"

namespace onnxc::runtime::opencl {
namespace {

/// We flush after this many launches. A Mali's driver starts nothing until then, so the GPU would
/// otherwise idle while the host enqueues.
constexpr size_t kLaunchesPerFlush = 24;

}  // namespace

LaunchQueue::LaunchQueue(Device& device, uint64_t properties, size_t capacity)
    : device_(device), queue_(device.create_queue(properties)) {
  started_.reserve(capacity);
}

// The destructor waits. Drivers should keep alive what queued work uses, but a process that exits
// during that work can crash them.
LaunchQueue::~LaunchQueue() {
  if (!device_.lost()) api().finish(handle());
}

Status LaunchQueue::try_launch(const Launch& launch, const Kernel& kernel, uint32_t groups) {
  const size_t items = groups * kernel.group_size;
  EventHandle event = nullptr;
  const Status status = api().enqueue_kernel(handle(), kernel.handle.get(), 1, nullptr, &items,
                                             &kernel.group_size, 0, nullptr, &event);
  if (status != Status::Success) return status;
  started_.push_back({&launch, OwnedEvent(event)});
  if (started_.size() % kLaunchesPerFlush == 0) api().flush(handle());
  return status;
}

Error LaunchQueue::refusal(Status status, const Launch& launch) {
  finish();  // This throws if the refusal only echoes an earlier kernel's fault.
  return failure(status, "launch kernel '" + launch.kernel + "'");
}

void LaunchQueue::make_room(size_t count) {
  if (started_.empty() || started_.size() + count <= started_.capacity()) return;
  finish();
  forget_launches();
}

void LaunchQueue::finish() {
  const Status status = api().finish(handle());
  check_launches();
  if (status != Status::Success) throw device_.fault(status, "finish the work on the GPU");
}

void LaunchQueue::check_launches() {
  for (const Started& started : started_) {
    const auto state =
        query_number<int32_t>(api().event_info, started.event.get(), EventInfo::ExecutionStatus);
    if (state < 0)
      throw device_.fault(static_cast<Status>(state),
                          "run kernel '" + started.launch->kernel + "'");
  }
}

std::optional<uint64_t> LaunchQueue::nanoseconds_between(size_t first, size_t last) const {
  const auto start = query_number<uint64_t>(api().profiling_info, started_[first].event.get(),
                                            ProfilingInfo::Start);
  const auto end =
      query_number<uint64_t>(api().profiling_info, started_[last].event.get(), ProfilingInfo::End);
  if (start == 0 || end < start) return std::nullopt;
  return end - start;
}

}  // namespace onnxc::runtime::opencl
