#pragma once

#include <optional>
#include <vector>

#include "runtime/format/manifest.h"
#include "runtime/opencl/kernels.h"

namespace onnxc::runtime::opencl {

/// A LaunchQueue is an in-order queue that remembers its launches until they are known to have
/// ended well: a driver may report a failed kernel nowhere but in its event. Failures throw
/// `Error`.
class LaunchQueue {
 public:
  /// Up to `capacity` launches are remembered without allocating.
  LaunchQueue(Device& device, uint64_t properties, size_t capacity);
  LaunchQueue(const LaunchQueue&) = delete;
  LaunchQueue& operator=(const LaunchQueue&) = delete;
  ~LaunchQueue();

  QueueHandle handle() const { return queue_.get(); }

  /// Enqueues a launch and returns the driver's status. After a refusal the queue is still usable.
  Status try_launch(const Launch& launch, const Kernel& kernel, uint32_t groups);
  /// Returns the error for a launch that the driver has refused.
  Error refusal(Status status, const Launch& launch);
  /// Waits for the remembered launches and forgets them, unless there is room for `count` more.
  void make_room(size_t count);

  /// Waits for all work, and then does `check_launches`.
  void finish();
  /// Throws if a launch that has ended reports a failure.
  void check_launches();
  void forget_launches() { started_.clear(); }

  size_t launch_count() const { return started_.size(); }
  /// On a profiling queue after `finish`, returns the time from the start of one remembered launch
  /// to the end of another. Returns nothing if the driver's timestamps are missing or run
  /// backwards.
  std::optional<uint64_t> nanoseconds_between(size_t first, size_t last) const;

 private:
  struct Started {
    const Launch* launch;
    OwnedEvent event;
  };

  Device& device_;
  OwnedQueue queue_;
  std::vector<Started> started_;
};

}  // namespace onnxc::runtime::opencl
