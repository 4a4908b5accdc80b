#include "runtime/opencl/stream.h"

#include <set>

#include "runtime/opencl/cold_weights.h"
#include "runtime/opencl/launch_queue.h"
#include "runtime/support/clock.h"

namespace onnxc::runtime::opencl {
namespace {

/// An executor's variants share their queues as well as their buffers, so their work stays in
/// order.
struct Queues {
  LaunchQueue plain;
  std::optional<LaunchQueue> profiling;
};

Span span_of(const BufferRef& range) { return {range.offset, range.offset + range.size}; }

/// A Launcher enqueues a variant's calls. Each launch has a kernel object of its own, which keeps
/// its arguments, so only those that have changed are set again.
class Launcher {
 public:
  Launcher(const Resident& resident, const Variant& variant, const WorkingMemory& memory)
      : kernels_(resident.kernels), variant_(variant), memory_(memory) {
    for (const Launch& launch : variant.launches) {
      entries_.push_back({launch.grid[0] != 0 ? kernels_.create(launch) : Kernel(), std::nullopt,
                          std::vector<Passed>(launch.arguments.size())});
    }
    kernels_.save();
  }

  /// A call that is queued keeps the arguments that its kernel had then.
  void pass_arguments(const Call& call, const Batch& batch, const ColdWeights* cold_weights) {
    Entry& entry = entries_[call.launch];
    // A new buffer may have the handle of one that was freed.
    const bool passed_before =
        std::exchange(entry.generation, std::nullopt) == memory_.generation();
    uint32_t parameter = 0;
    for (size_t i = 0; i < entry.passed.size(); ++i) {
      const Passed now = to_pass(batch.operands[call.first_operand + i], cold_weights);
      const bool is_new = std::exchange(entry.passed[i], now) != now || !passed_before;
      const auto pass = [&](const auto& value) {
        if (is_new) set_argument(call, parameter, value);
        ++parameter;
      };
      if (now.first != nullptr) pass(now.first);
      now.first != nullptr ? pass(static_cast<uint32_t>(now.second)) : pass(now.second);
    }
    if (cold_weights == nullptr) entry.generation = memory_.generation();
  }

  /// On a GPU, registers limit a work-group, and some drivers admit that only when one is enqueued.
  /// The kernel is then built for smaller groups, until the driver takes it.
  void launch(LaunchQueue& queue, const Call& call, const Batch& batch,
              const ColdWeights* cold_weights = nullptr) {
    const Launch& launch = variant_.launches[call.launch];
    Entry& entry = entries_[call.launch];
    for (;;) {
      pass_arguments(call, batch, cold_weights);
      const Status status = queue.try_launch(launch, entry.kernel, call.grid[0]);
      if (status == Status::Success) return;
      const Error error = queue.refusal(status, launch);
      const bool too_large = status == Status::OutOfResources ||
                             status == Status::InvalidGroupSize ||
                             status == Status::InvalidItemSize;
      if (!too_large || entry.kernel.group_size == 1) throw Error(error);
      kernels_.narrow(launch, entry.kernel);
      renew(launch.kernel);
    }
  }

 private:
  /// This is a range's buffer and offset, or no buffer and an integer.
  using Passed = std::pair<BufferHandle, int64_t>;

  struct Entry {
    Kernel kernel;  ///< The kernel has no handle if the grid is always empty.
    /// If this is set, the kernel holds `passed`, which names buffers of this generation.
    std::optional<uint64_t> generation;
    std::vector<Passed> passed;
  };

  Passed to_pass(const Operand& operand, const ColdWeights* cold_weights) const {
    const auto* range = std::get_if<BufferRef>(&operand);
    if (range == nullptr) return {nullptr, std::get<int64_t>(operand)};
    const std::optional<BufferOffset> copy =
        cold_weights != nullptr ? cold_weights->locate(*range) : std::nullopt;
    const BufferOffset where = copy ? *copy : memory_.locate(*range);
    return {where.buffer, where.offset};
  }

  template <typename Value>
  void set_argument(const Call& call, uint32_t parameter, const Value& value) const {
    KernelHandle kernel = entries_[call.launch].kernel.handle.get();
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer is passed as its handle.
    const size_t bytes = sizeof value;
    const Status status =
        api().set_argument(kernel, parameter, bytes, static_cast<const void*>(&value));
    if (status == Status::Success) return;
    throw failure(status,
                  "pass its arguments to kernel '" + variant_.launches[call.launch].kernel + "'");
  }

  void renew(const std::string& kernel) {
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (variant_.launches[i].kernel != kernel || !entries_[i].kernel.handle) continue;
      entries_[i].kernel = kernels_.create(variant_.launches[i]);
      entries_[i].generation.reset();
    }
    kernels_.save();
  }

  Kernels& kernels_;
  const Variant& variant_;
  const WorkingMemory& memory_;
  std::vector<Entry> entries_;
};

class OpenClStream final : public Stream, public KernelTimer {
 public:
  OpenClStream(const Resident& resident, const Variant& variant, Storages& storages,
               ColdWeights& cold_weights, Queues& queues)
      : device_(resident.device),
        variant_(variant),
        memory_(resident, variant, storages),
        launcher_(resident, variant, memory_),
        cold_weights_(cold_weights),
        findings_(finding_count(variant), kNoFinding),
        queue_(queues.plain),
        profiling_queue_(queues.profiling) {}

  uint64_t capacity(Space space, uint32_t index) override { return memory_.capacity(space, index); }

  void grow(const Need& need) override {
    device_.check_not_lost();
    if (queue_.launch_count() != 0) queue_.finish();
    queue_.forget_launches();
    memory_.grow(queue_.handle(), need);
  }

  void expect(const Batch& batch) override {
    if (device_.description().is_gpu && !kernels_tried_) try_out_kernels(batch);
    kernels_tried_ = true;
    for (const Call& call : batch.calls) launcher_.pass_arguments(call, batch, nullptr);
  }

  void begin(const Bindings& bindings, const Queueing& /*queueing*/) override {
    device_.check_not_lost();
    queue_.forget_launches();
    for (uint32_t i = 0; i < bindings.inputs.size(); ++i)
      write({Space::Input, i, 0, bindings.inputs[i].bytes}, bindings.inputs[i].data);
  }

  void submit(const Batch& batch) override {
    queue_.make_room(batch.calls.size());
    launch_all_on(queue_, batch);
  }

  void time(const Batch& batch, LaunchTimes& times) override {
    if (!batch.is_whole_run) return time_each_once(batch, times);
    if (time_by_device(batch, times)) return;
    times.device_clock = false;
    queue_.finish();
    for (const Call& call : batch.calls)
      times.nanoseconds[call.launch] += nanoseconds_without_wait(call, batch);
    // Repeating a launch that works in place has spoilt the results, so the model runs once more.
    launch_all_on(queue_, batch);
  }

  void copy(const BufferRef& from, const BufferRef& to) override {
    const BufferOffset source = memory_.locate(from);
    const BufferOffset target = memory_.locate(to);
    const Status status =
        api().copy_buffer(queue_.handle(), source.buffer, target.buffer, source.offset,
                          target.offset, from.size, 0, nullptr, nullptr);
    if (status != Status::Success) throw device_.fault(status, "copy within the GPU's memory");
  }

  void fill(const BufferRef& range, uint8_t value) override {
    memory_.at(range.space, range.index).fill(queue_.handle(), span_of(range), value);
  }

  void finish(const Bindings& bindings, const BufferRef& findings) override {
    wait_by_reading([&] {
      request_findings(findings);
      bool waited = false;
      for (size_t i = 0; i < bindings.outputs.size(); ++i) {
        const Binding<void*>& output = bindings.outputs[i];
        waited |=
            memory_.at(Space::Output, i).read(queue_.handle(), {0, output.bytes}, output.data);
      }
      return waited;
    });
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): the API was loaded when the queue was made.
  void abandon() noexcept override {
    if (!device_.lost() || !findings_.empty()) api().finish(queue_.handle());
  }

  void read(const BufferRef& range, void* destination) override {
    device_.check_not_lost();
    wait_by_reading([&] {
      return memory_.at(range.space, range.index)
          .read(queue_.handle(), span_of(range), destination);
    });
  }

  void write(const BufferRef& range, const void* source) override {
    device_.check_not_lost();
    memory_.at(range.space, range.index).write(queue_.handle(), span_of(range), source);
  }

  volatile int64_t* findings() override { return findings_.data(); }

  void rotate_weights(uint64_t working_set_bytes) override {
    cold_weights_.prepare(queue_.handle(), *timed_batch_, working_set_bytes);
  }

  double mean_nanoseconds(uint32_t runs) override {
    LaunchQueue& queue = idle_timing_queue();
    const Clock::time_point start = Clock::now();
    for (uint32_t run = 0; run < runs; ++run) {
      launch_all_on(queue, *timed_batch_, cold_weights_.empty() ? nullptr : &cold_weights_);
      cold_weights_.advance();
    }
    queue.finish();
    const uint64_t wall = nanoseconds_since(start);
    const bool stamped = profiling_queue_ && queue.launch_count() != 0;
    const uint64_t own =
        stamped ? queue.nanoseconds_between(0, queue.launch_count() - 1).value_or(0) : 0;
    return static_cast<double>(own != 0 && own < wall ? own : wall) / runs;
  }

  // Runs that are timed by the wall clock must last longer, since they include up to 200 us of
  // launch latency.
  uint64_t batch_nanoseconds() const override { return profiling_queue_ ? 1'000'000 : 10'000'000; }
  bool simulated() const override { return device_.description().simulated; }
  KernelTimer* timer(const Batch& batch) override {
    timed_batch_ = &batch;
    return this;
  }

 private:
  /// Runs one work-group of each kernel, so that no run has to build one for smaller groups.
  void try_out_kernels(const Batch& batch) {
    // The trial runs on zeros, since zero is a valid index into anything.
    memory_.fill(queue_.handle(), 0);
    std::set<std::string_view> tried;
    for (Call call : batch.calls) {
      if (!tried.insert(variant_.launches[call.launch].kernel).second) continue;
      call.grid[0] = 1;
      launcher_.launch(queue_, call, batch);
      queue_.finish();
      queue_.forget_launches();
    }
  }

  /// Waits for the launches by way of `reading`, which tells whether it has mapped anything.
  /// Mapping waits by itself, and a clFinish as well would cost a Mali a second round trip.
  template <typename Reading>
  void wait_by_reading(Reading reading) {
    bool waited = false;
    try {
      waited = reading();
    } catch (const Error&) {
      queue_.check_launches();  // This error, if there is one, names the kernel.
      throw;
    }
    waited ? queue_.check_launches() : queue_.finish();
    queue_.forget_launches();
  }

  /// The copy of the findings is only queued, so the wait for the outputs covers it too.
  void request_findings(const BufferRef& range) {
    if (range.size == 0) return;
    const BufferOffset where = memory_.locate(range);
    const Status status =
        api().read_buffer(queue_.handle(), where.buffer, kNonBlocking, where.offset, range.size,
                          findings_.data(), 0, nullptr, nullptr);
    if (status != Status::Success) throw device_.fault(status, "read the checks of indices");
  }

  void launch_all_on(LaunchQueue& queue, const Batch& batch,
                     const ColdWeights* cold_weights = nullptr) {
    for (const Call& call : batch.calls) launcher_.launch(queue, call, batch, cold_weights);
  }

  /// Timestamps cost time, so ordinary runs use a queue without them.
  LaunchQueue& idle_timing_queue() {
    queue_.finish();
    try {
      if (!profiling_queue_ && device_.can_profile())
        profiling_queue_.emplace(device_, kQueueProfiling, 0);
    } catch (const Error&) {
      // Mesa's Panfrost refuses a profiling queue if Linux's part of the driver is too old for
      // timestamps.
      device_.stop_profiling();
    }
    LaunchQueue& queue = profiling_queue_ ? *profiling_queue_ : queue_;
    queue.forget_launches();
    return queue;
  }

  /// Returns false, and adds no time, unless the device has timestamps for all calls.
  bool time_by_device(const Batch& batch, LaunchTimes& times) {
    LaunchQueue& queue = idle_timing_queue();
    if (!profiling_queue_) return false;
    launch_all_on(queue, batch);
    queue.finish();
    std::vector<uint64_t> sums = times.nanoseconds;
    for (size_t i = 0; i < batch.calls.size(); ++i) {
      const std::optional<uint64_t> nanoseconds = queue.nanoseconds_between(i, i);
      if (!nanoseconds) return false;
      sums[batch.calls[i].launch] += *nanoseconds;
    }
    times.nanoseconds = std::move(sums);
    return true;
  }

  /// A part of a run cannot be repeated, so without timestamps each time includes a wait.
  void time_each_once(const Batch& batch, LaunchTimes& times) {
    for (const Call& call : batch.calls) {
      LaunchQueue& queue = idle_timing_queue();
      const uint64_t wall = wall_nanoseconds(queue, call, batch, 1);
      const std::optional<uint64_t> own =
          profiling_queue_ ? queue.nanoseconds_between(0, 0) : std::nullopt;
      times.nanoseconds[call.launch] += own.value_or(wall);
      if (!own) times.device_clock = false;
    }
  }

  /// Returns the time from enqueueing a call `count` times on the idle queue until the last has
  /// ended.
  uint64_t wall_nanoseconds(LaunchQueue& queue, const Call& call, const Batch& batch,
                            uint64_t count) {
    queue.forget_launches();
    const Clock::time_point start = Clock::now();
    for (uint64_t i = 0; i < count; ++i) launcher_.launch(queue, call, batch);
    queue.finish();
    return nanoseconds_since(start);
  }

  /// Waking the GPU and waiting for it can take far longer than a short kernel. A series of
  /// launches pays for that once, as a lone launch does, so their difference is free of it.
  uint64_t nanoseconds_without_wait(const Call& call, const Batch& batch) {
    constexpr uint64_t kLongBesideWait = 5'000'000;
    constexpr uint64_t kMostRepeats = 8;
    const uint64_t alone = std::max<uint64_t>(wall_nanoseconds(queue_, call, batch, 1), 1);
    const uint64_t repeats = std::min(kLongBesideWait / alone, kMostRepeats);
    if (repeats == 0) return alone;
    const uint64_t row = wall_nanoseconds(queue_, call, batch, 1 + repeats);
    return row > alone + repeats ? (row - alone) / repeats : row / (1 + repeats);
  }

  Device& device_;
  const Variant& variant_;
  WorkingMemory memory_;
  Launcher launcher_;
  bool kernels_tried_ = false;
  ColdWeights& cold_weights_;
  const Batch* timed_batch_ = nullptr;
  std::vector<int64_t> findings_;
  LaunchQueue& queue_;
  std::optional<LaunchQueue>& profiling_queue_;
};

class OpenClWorkspace final : public Workspace {
 public:
  explicit OpenClWorkspace(const Resident& resident)
      : resident_(resident),
        cold_weights_(resident.device, resident.weights),
        queues_{{resident.device, 0, resident.most_launches + kQueuedInLoops}, {}} {}

  std::unique_ptr<Stream> create_stream(const Variant& variant) override {
    resident_.device.check_not_lost();
    return std::make_unique<OpenClStream>(resident_, variant, storages_, cold_weights_, queues_);
  }

  uint64_t weights_bytes() const override { return resident_.weights_bytes; }
  MemoryLimits memory_limits() const override { return resident_.device.memory_limits(); }
  // Kernels count their work-items in 32 bits.
  uint64_t most_blocks(const Launch& launch) const override { return UINT32_MAX / launch.block[0]; }

 private:
  /// A loop enqueues at least this many launches before the host waits for them.
  static constexpr size_t kQueuedInLoops = 512;

  Resident resident_;
  Storages storages_;
  ColdWeights cold_weights_;
  Queues queues_;  ///< The queues are destroyed first, which waits for the work on the buffers.
};

}  // namespace

std::unique_ptr<Workspace> create_workspace_on(const Resident& resident) {
  return std::make_unique<OpenClWorkspace>(resident);
}

}  // namespace onnxc::runtime::opencl
