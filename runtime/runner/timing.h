#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/executor.h"
#include "runtime/protocol/messages.h"
#include "runtime/support/memory.h"

namespace onnxc::runtime {

/// A WeightRotation holds copies of some weights, which runs take in turn so that each finds its
/// copy out of the caches. The memory outlasts a request, because faulting it in again would take
/// longer than most trials.
class WeightRotation {
 public:
  static constexpr size_t kMaxCopies = 64;

  /// Readies enough copies to fill `working_set_bytes`, or none if the original alone does.
  void prepare(ByteView weights, uint64_t working_set_bytes);

  /// Returns the copy that has been unused the longest, or null if there are none.
  const void* next();

 private:
  Pages memory_;
  size_t stride_ = 0;
  size_t copies_ = 0;
  size_t turn_ = 0;
  uint64_t copied_checksum_ = 0;
};

/// Returns the nanoseconds of each run after the warm-up. The executor's buffers must be bound.
std::vector<uint64_t> time_runs(Executor& executor, const TimeRequest& request,
                                WeightRotation& rotation);

/// Times batches of runs on a GPU, which is what `time_runs` does for `kernels_only`.
std::vector<uint64_t> time_kernels(KernelTimer& timer, const TimeRequest& request);

/// Returns the most memory that the process has held since `reset_peak_rss`, or 0 if unknown.
uint64_t peak_rss_bytes();
void reset_peak_rss();

}  // namespace onnxc::runtime
