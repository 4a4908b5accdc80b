#include "runtime/runner/timing.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "runtime/support/clock.h"
#include "runtime/support/system_file.h"
#include "runtime/weight_copies.h"

namespace onnxc::runtime {
namespace {

constexpr uint64_t kMaxBatchRuns = 200;
/// The CPU's copies of the weights fill at most this many bytes.
constexpr uint64_t kLargestWorkingSet = 64 << 20;

uint32_t runs_per_batch(const KernelTimer& timer, uint64_t run_nanoseconds) {
  return std::clamp<uint64_t>(timer.batch_nanoseconds() / std::max<uint64_t>(run_nanoseconds, 1), 1,
                              kMaxBatchRuns);
}

std::vector<uint64_t> take_samples(const TimeRequest& request,
                                   const std::function<uint64_t()>& sample) {
  std::vector<uint64_t> nanoseconds;
  const Deadline end = deadline_after(request.seconds);
  while (nanoseconds.size() < request.min_runs ||
         (nanoseconds.size() < request.max_runs && Clock::now() < end)) {
    nanoseconds.push_back(sample());
  }
  return nanoseconds;
}

}  // namespace

void WeightRotation::prepare(ByteView weights, uint64_t working_set_bytes) {
  const size_t size = weights.size();
  const size_t copies = std::min<uint64_t>(
      copies_to_fill(std::min(working_set_bytes, kLargestWorkingSet), size), kMaxCopies);
  if (copies == 0) {
    copies_ = 0;
    return;
  }
  const uint64_t content = checksum(weights);
  if (copies == copies_ && content == copied_checksum_) return;

  copies_ = 0;
  stride_ = round_up(size, kBufferAlignment);
  memory_.grow_to(uint64_t{stride_} * copies);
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
  KernelTimer* timer = request.kernels_only ? executor.prepare_kernel_timer() : nullptr;
  if (timer != nullptr) return time_kernels(*timer, request);

  executor.prepare_variant();  // Otherwise the first run would include reserving its memory.
  rotation.prepare(executor.module().program().host_weights(), request.weight_working_set_bytes);
  const auto run_once = [&] {
    executor.bind_weights_copy(rotation.next());
    const Clock::time_point start = Clock::now();
    executor.run_unchecked();
    return nanoseconds_since(start);
  };
  for (uint32_t run = 0; run < request.warmup_runs; ++run) run_once();
  return take_samples(request, run_once);
}

std::vector<uint64_t> time_kernels(KernelTimer& timer, const TimeRequest& request) {
  const auto sample = [&](uint32_t runs) -> uint64_t {
    return std::llround(timer.mean_nanoseconds(runs));
  };
  timer.rotate_weights(request.weight_working_set_bytes);
  if (timer.simulated()) return {sample(1)};

  for (uint32_t run = 0; run < request.warmup_runs; ++run) sample(1);
  // A lone run's time is mostly latency if it is short, so a first batch corrects the estimate.
  uint32_t batch = runs_per_batch(timer, sample(1));
  if (batch > 1) batch = runs_per_batch(timer, sample(batch));
  return take_samples(request, [&] { return sample(batch); });
}

uint64_t peak_rss_bytes() {
  return leading_number(value_of_key(read_system_file("/proc/self/status"), "VmHWM")) * 1024;
}

void reset_peak_rss() {
  // Writing 5 resets the peak. Before Linux 4.0 it does nothing, and the peak counts from the start
  // of the process.
  if (FILE* control = std::fopen("/proc/self/clear_refs", "we")) {
    std::fputs("5", control);
    std::fclose(control);
  }
}

}  // namespace onnxc::runtime
