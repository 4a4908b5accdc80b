#include "runtime/runner/timing.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "runtime/support/system_file.h"

namespace onnxc::runtime {

using Clock = std::chrono::steady_clock;

void WeightRotation::prepare(ByteView weights, uint64_t working_set_bytes) {
  const size_t size = weights.size();
  if (size == 0 || working_set_bytes <= size) {
    copies_ = 0;
    return;
  }
  const size_t copies = std::min<uint64_t>((working_set_bytes - 1) / size + 1, kMaxCopies);
  const uint64_t content = checksum(weights);
  if (copies == copies_ && content == copied_checksum_) return;

  copies_ = 0;
  stride_ = round_up(size, kBufferAlignment);
  if (const uint64_t needed = uint64_t{stride_} * copies; memory_.size() < needed) {
    memory_ = Pages();  // A board may lack room for the old and the new at once.
    memory_ = Pages(needed);
  }
  for (size_t copy = 0; copy < copies; ++copy) {
    std::memcpy(memory_.data() + copy * stride_, weights.data(), size);
  }
  copies_ = copies;
  turn_ = 0;
  copied_checksum_ = content;
}

const void* WeightRotation::next() {
  if (copies_ == 0) return nullptr;
  const void* copy = memory_.data() + turn_ * stride_;
  turn_ = (turn_ + 1) % copies_;
  return copy;
}

std::vector<uint64_t> time_runs(Executor& executor, const TimeRequest& request,
                                WeightRotation& rotation) {
  if (request.min_runs > request.max_runs) {
    throw Error(ErrorKind::InvalidArgument, "min_runs exceeds max_runs");
  }
  rotation.prepare(executor.module().weights(), request.weight_working_set_bytes);
  const auto run_once = [&] {
    executor.bind_weights_copy(rotation.next());
    const Clock::time_point start = Clock::now();
    executor.run();
    return nanoseconds_since(start);
  };
  for (uint32_t run = 0; run < request.warmup_runs; ++run) run_once();
  std::vector<uint64_t> nanoseconds;
  const Deadline end = deadline_after(request.seconds);
  while (nanoseconds.size() < request.min_runs ||
         (nanoseconds.size() < request.max_runs && Clock::now() < end)) {
    nanoseconds.push_back(run_once());
  }
  return nanoseconds;
}

uint64_t nanoseconds_since(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

uint64_t peak_rss_bytes() {
  return leading_number(value_of_key(read_system_file("/proc/self/status"), "VmHWM")) * 1024;
}

void reset_peak_rss() {
  // Before Linux 4.0 this does nothing, and the peak counts from the start of the process.
  if (FILE* control = std::fopen("/proc/self/clear_refs", "we")) {
    std::fputs("5", control);
    std::fclose(control);
  }
}

}  // namespace onnxc::runtime
