#include "runtime/opencl/opencl_driver.h"

#include <map>
#include <set>

#include "runtime/opencl/cold_weights.h"
#include "runtime/opencl/kernels.h"
#include "runtime/opencl/launch_queue.h"
#include "runtime/opencl/split_buffer.h"
#include "runtime/support/clock.h"
#include "runtime/support/memory.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace opencl {
namespace {

/// Returns the device if it offers what the artifact needs.
Device& suitable_device(const Manifest& manifest, size_t ordinal) {
  if (manifest.device.architecture != "opencl-1.1") {
    throw Error(ErrorKind::Unsupported,
                "the artifact needs '" + manifest.device.architecture +
                    "', and this runtime knows only 'opencl-1.1'; update the onnxc runtime");
  }
  const OpenClDescription& device = found_device(ordinal).description;
  const std::vector<std::string>& offered = device.extensions;
  std::vector<std::string> missing;
  for (const std::string& extension : manifest.device.features) {
    if (std::count(offered.begin(), offered.end(), extension) == 0) missing.push_back(extension);
  }
  if (missing.empty()) return Device::open(ordinal);
  throw Error(ErrorKind::Unsupported,
              "the artifact (target " + manifest.target + ") needs " + join(missing) + ", but '" +
                  device.name + "' has " +
                  (offered.empty() ? "no extensions" : "only " + join(offered)) +
                  "; compile the model in float32 and with a --target for this device, or choose "
                  "another device");
}

void check_geometry(const Launch& launch) {
  const auto refuse = [&](ErrorKind kind, const char* reason) {
    throw Error(kind, "the launch of kernel '" + launch.kernel + "' " + reason);
  };
  if (launch.grid[1] != 1 || launch.grid[2] != 1 || launch.block[1] != 1 || launch.block[2] != 1) {
    refuse(ErrorKind::InvalidArtifact, "has several dimensions, and OpenCL launches have one");
  }
  if (launch.shared_bytes != 0) {
    refuse(ErrorKind::InvalidArtifact,
           "asks for shared memory, and OpenCL kernels declare their own");
  }
  if (uint64_t{launch.grid[0]} * launch.block[0] > UINT32_MAX) {
    refuse(ErrorKind::Unsupported,
           "has more work-items than 32 bits count; compile for smaller inputs");
  }
}

/// Appends the ranges that the variant's kernels take of one input, output or arena, or the
/// weights.
void add_used_spans(const Variant& variant, Space space, size_t index, std::vector<Span>& spans) {
  const auto add = [&](const BufferRef* range) {
    if (range != nullptr && range->space == space && range->index == index)
      spans.push_back({range->offset, range->offset + range->size});
  };
  for (const Launch& launch : variant.launches) {
    for (const Argument& argument : launch.arguments) add(std::get_if<BufferRef>(&argument));
  }
  add(&variant.findings);
}

SplitBuffer upload_weights(Device& device, Storage& storage, const LoadedArtifact& artifact) {
  std::vector<Span> used;
  for (const Variant& variant : artifact.manifest.variants)
    add_used_spans(variant, Space::Weights, 0, used);
  const ByteView bytes = artifact.weights.view;
  SplitBuffer weights(device, storage, kBufferReadOnly, bytes.size(), std::move(used),
                      kWeightsName);
  weights.reserve();
  LaunchQueue queue(device, 0, 0);
  weights.write(queue.handle(), bytes.data());
  queue.finish();
  return weights;
}

class OpenClProgram final : public Program {
 public:
  OpenClProgram(const LoadedArtifact& artifact, const ModuleOptions& options)
      : device_(suitable_device(artifact.manifest, options.gpu)),
        kernels_(device_, artifact,
                 ProgramCache(options.cache_programs ? ProgramCache::default_folder() : "")),
        weights_(upload_weights(device_, weights_storage_, artifact)),
        placeholder_(device_.create_buffer(kBufferReadWrite, kBufferAlignment, "empty tensors")) {}

  void prepare(const Variant& variant) override {
    most_launches_ = std::max(most_launches_, variant.launches.size());
    std::set<std::string_view> created;
    for (const Launch& launch : variant.launches) {
      check_geometry(launch);
      if (launch.grid[0] != 0 && created.insert(launch.kernel).second) kernels_.create(launch);
    }
  }

  void finish_preparing() override { kernels_.save(); }

  std::unique_ptr<Workspace> create_workspace(const ExecutorOptions& options) const override;

  Device& device() const { return device_; }
  Kernels& kernels() const { return kernels_; }
  const SplitBuffer& weights() const { return weights_; }
  /// Returns the buffer that stands for empty ranges, since drivers differ in whether they take a
  /// null buffer.
  BufferHandle placeholder() const { return placeholder_.get(); }

 private:
  Device& device_;
  /// This is mutable, since a stream may find that a kernel needs smaller groups.
  mutable Kernels kernels_;
  Storage weights_storage_;
  SplitBuffer weights_;
  OwnedBuffer placeholder_;
  size_t most_launches_ = 0;  ///< No variant has more launches than this.
};

/// This holds the storage of each input, output and arena, by its space and index.
using Storages = std::map<std::pair<Space, size_t>, Storage>;

/// An executor's variants share their queues as well as their buffers, so their work stays in
/// order.
struct Queues {
  LaunchQueue plain;
  std::optional<LaunchQueue> profiling;
};

/// Memory holds a variant's inputs, outputs and arenas on the device.
class Memory {
 public:
  Memory(const OpenClProgram& program, const Variant& variant, Storages& storages)
      : program_(program) {
    const auto add = [&](Space space, uint64_t flags, uint64_t bytes) {
      std::vector<SplitBuffer>& buffers = spaces_[size_t(space)];
      std::vector<Span> used;
      add_used_spans(variant, space, buffers.size(), used);
      buffers.emplace_back(program.device(), storages[{space, buffers.size()}], flags, bytes,
                           std::move(used),
                           runtime::name_of(space) + (" " + std::to_string(buffers.size())));
    };
    for (const TensorInfo& input : variant.inputs)
      add(Space::Input, kBufferReadOnly | kBufferHostVisible, byte_size(input));
    for (const TensorInfo& output : variant.outputs)
      add(Space::Output, kBufferReadWrite | kBufferHostVisible, byte_size(output));
    for (const uint64_t bytes : variant.arena_bytes) add(Space::Arena, kBufferReadWrite, bytes);
  }

  /// Reserves every buffer, and returns the sum of their generations. Generations only rise, so the
  /// sum changes whenever a buffer is replaced.
  uint64_t reserve() const {
    uint64_t generation = 0;
    for (const std::vector<SplitBuffer>& buffers : spaces_) {
      for (const SplitBuffer& buffer : buffers) generation += buffer.reserve();
    }
    return generation;
  }

  const SplitBuffer& at(Space space, size_t index) const {
    return space == Space::Weights ? program_.weights() : spaces_[size_t(space)][index];
  }

  BufferOffset locate(const BufferRef& range) const {
    if (range.size != 0) return at(range.space, range.index).locate(range);
    return {program_.placeholder(), static_cast<uint32_t>(range.offset % kBufferAlignment)};
  }

  void fill(QueueHandle queue, std::initializer_list<Space> spaces, uint8_t value) const {
    for (const Space space : spaces) {
      for (const SplitBuffer& buffer : spaces_[size_t(space)]) buffer.fill(queue, value);
    }
  }

 private:
  const OpenClProgram& program_;
  std::array<std::vector<SplitBuffer>, size_t(Space::Weights)> spaces_;
};

class OpenClStream final : public Stream, public KernelTimer {
 public:
  OpenClStream(const OpenClProgram& program, const Variant& variant, Storages& storages,
               ColdWeights& cold_weights, Queues& queues)
      : program_(program),
        device_(program.device()),
        variant_(variant),
        memory_(program, variant, storages),
        bound_generation_(memory_.reserve()),
        cold_weights_(cold_weights),
        findings_(finding_count(variant), kNoFinding),
        queue_(queues.plain),
        profiling_queue_(queues.profiling) {
    // On a GPU, registers limit a work-group, and some drivers admit that only when one is
    // enqueued.
    if (device_.description().is_gpu) try_out_kernels();
    for (const Launch& launch : variant.launches) {
      kernels_.push_back(launch.grid[0] != 0 ? bound_kernel(launch) : Kernel());
    }
    program.kernels().save();
  }

  void activate() override {
    const uint64_t generation = memory_.reserve();
    if (generation == bound_generation_) return;
    pass_all_arguments();
    bound_generation_ = generation;
  }

  void begin(const Bindings& bindings) override {
    device_.check_not_lost();
    queue_.forget_launches();
    for (size_t i = 0; i < bindings.inputs.size(); ++i) {
      memory_.at(Space::Input, i).write(queue_.handle(), bindings.inputs[i].data);
    }
  }

  void launch(size_t index) override { launch_on(queue_, index); }

  // Mapping an output waits by itself, and a clFinish as well would cost a Mali a second round
  // trip.
  void finish(const Bindings& bindings) override {
    bool waited = false;
    try {
      request_findings();
      for (size_t i = 0; i < bindings.outputs.size(); ++i) {
        const uint64_t bytes = byte_size(variant_.outputs[i]);
        waited |= memory_.at(Space::Output, i)
                      .read(queue_.handle(), {0, bytes}, bindings.outputs[i].data);
      }
    } catch (const Error&) {
      // The copy of the findings may still be under way.
      if (!findings_.empty()) api().finish(queue_.handle());
      // This error, if there is one, names the kernel.
      queue_.check_launches();
      throw;
    }
    waited ? queue_.check_launches() : queue_.finish();
  }

  void run(const Bindings& bindings) override {
    begin(bindings);
    launch_all_on(queue_);
    finish(bindings);
  }

  volatile int64_t* findings() override { return findings_.data(); }

  LaunchTimes time_launches(const Bindings& bindings) override {
    begin(bindings);
    std::optional<LaunchTimes> times = launch_times_by_device();
    if (!times) times = launch_times_by_wall();
    finish(bindings);
    return std::move(*times);
  }

  void read_arena(const BufferRef& range, void* destination) override {
    memory_.at(Space::Arena, range.index)
        .read(queue_.handle(), {range.offset, range.offset + range.size}, destination);
  }

  void fill_writable(const Bindings& /*bindings*/, uint8_t value) override {
    device_.check_not_lost();
    memory_.fill(queue_.handle(), {Space::Output, Space::Arena}, value);
  }

  void rotate_weights(uint64_t working_set_bytes) override {
    cold_weights_.prepare(queue_.handle(), variant_, working_set_bytes);
  }

  double mean_nanoseconds(uint32_t runs) override {
    LaunchQueue& queue = idle_timing_queue();
    const Clock::time_point start = Clock::now();
    launch_batch_on(queue, runs);
    queue.finish();
    const uint64_t wall = nanoseconds_since(start);
    const bool stamped = profiling_queue_ && queue.launch_count() != 0;
    const uint64_t own =
        stamped ? queue.nanoseconds_between(0, queue.launch_count() - 1).value_or(0) : 0;
    return static_cast<double>(own != 0 && own < wall ? own : wall) / runs;
  }

  // A batch that is timed by the wall clock must be longer, since it includes up to 200 us of
  // launch latency.
  uint64_t batch_nanoseconds() const override { return profiling_queue_ ? 1'000'000 : 10'000'000; }
  bool simulated() const override { return device_.description().simulated; }
  KernelTimer* timer() override { return this; }

 private:
  Kernel bound_kernel(const Launch& launch) const {
    Kernel kernel = program_.kernels().create(launch);
    pass_arguments(launch, kernel);
    return kernel;
  }

  /// Arguments stay with a kernel, so they are set again only when buffers have been replaced.
  void pass_arguments(const Launch& launch, const Kernel& kernel,
                      const ColdWeights* cold_weights = nullptr) const {
    uint32_t parameter = 0;
    const auto pass = [&](const auto& value) {
      // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer is passed as its handle.
      const Status status = api().set_argument(kernel.handle.get(), parameter++, sizeof value,
                                               static_cast<const void*>(&value));
      if (status != Status::Success)
        throw failure(status, "pass its arguments to kernel '" + launch.kernel + "'");
    };
    for (const Argument& argument : launch.arguments) {
      if (const auto* range = std::get_if<BufferRef>(&argument)) {
        const std::optional<BufferOffset> copy =
            cold_weights != nullptr ? cold_weights->locate(*range) : std::nullopt;
        const BufferOffset where = copy ? *copy : memory_.locate(*range);
        pass(where.buffer);
        pass(where.offset);
      } else {
        pass(std::get<int64_t>(argument));
      }
    }
  }

  void pass_all_arguments(const ColdWeights* cold_weights = nullptr) const {
    for (size_t i = 0; i < kernels_.size(); ++i) {
      if (kernels_[i].handle) pass_arguments(variant_.launches[i], kernels_[i], cold_weights);
    }
  }

  /// Runs one work-group of each kernel, with smaller groups until the driver takes it.
  void try_out_kernels() {
    // The trial runs on zeros, since zero is a valid index into anything.
    memory_.fill(queue_.handle(), {Space::Input, Space::Output, Space::Arena}, 0);
    std::set<std::string_view> tried;
    for (const Launch& launch : variant_.launches) {
      if (launch.grid[0] == 0 || !tried.insert(launch.kernel).second) continue;
      for (;;) {
        const Kernel kernel = bound_kernel(launch);
        const Status status = queue_.try_launch(launch, kernel, 1);
        queue_.finish();
        queue_.forget_launches();
        if (status == Status::Success) break;
        const bool too_large = status == Status::OutOfResources ||
                               status == Status::InvalidGroupSize ||
                               status == Status::InvalidItemSize;
        if (!too_large || kernel.group_size == 1)
          throw failure(status, "launch kernel '" + launch.kernel + "'");
        program_.kernels().narrow(launch, kernel);
      }
    }
  }

  /// The copy of the findings is only queued, so the wait for the outputs covers it too.
  void request_findings() {
    if (findings_.empty()) return;
    const BufferOffset where = memory_.locate(variant_.findings);
    const Status status =
        api().read_buffer(queue_.handle(), where.buffer, kNonBlocking, where.offset,
                          variant_.findings.size, findings_.data(), 0, nullptr, nullptr);
    if (status != Status::Success) throw device_.fault(status, "read the checks of indices");
  }

  void launch_on(LaunchQueue& queue, size_t index) {
    if (kernels_[index].handle) queue.launch(variant_.launches[index], kernels_[index]);
  }

  void launch_all_on(LaunchQueue& queue) {
    for (size_t i = 0; i < kernels_.size(); ++i) launch_on(queue, i);
  }

  /// A launch keeps the arguments that its kernel had when it was queued.
  void launch_batch_on(LaunchQueue& queue, uint32_t runs) {
    const bool rotates = !cold_weights_.empty();
    try {
      for (uint32_t run = 0; run < runs; ++run) {
        if (rotates) pass_all_arguments(&cold_weights_);
        cold_weights_.advance();
        launch_all_on(queue);
      }
    } catch (const Error&) {
      pass_all_arguments();  // The copies may hold another variant's weights by the next run.
      throw;
    }
    if (rotates) pass_all_arguments();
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

  std::optional<LaunchTimes> launch_times_by_device() {
    LaunchQueue& queue = idle_timing_queue();
    if (!profiling_queue_) return std::nullopt;
    launch_all_on(queue);
    queue.finish();
    LaunchTimes times = {std::vector<uint64_t>(kernels_.size()), true};
    for (size_t i = 0, started = 0; i < kernels_.size(); ++i) {
      if (!kernels_[i].handle) continue;
      const std::optional<uint64_t> nanoseconds = queue.nanoseconds_between(started, started);
      if (!nanoseconds) return std::nullopt;
      times.nanoseconds[i] = *nanoseconds;
      ++started;
    }
    return times;
  }

  /// Returns the time from enqueueing a launch `count` times on the idle queue until the last has
  /// ended.
  uint64_t wall_nanoseconds(size_t index, uint64_t count) {
    queue_.forget_launches();
    const Clock::time_point start = Clock::now();
    for (uint64_t i = 0; i < count; ++i) launch(index);
    queue_.finish();
    return nanoseconds_since(start);
  }

  /// Waking the GPU and waiting for it can take far longer than a short kernel. A series of
  /// launches pays for that once, as a lone launch does, so their difference is free of it.
  uint64_t nanoseconds_without_wait(size_t index) {
    constexpr uint64_t kLongBesideWait = 5'000'000;
    constexpr uint64_t kMostRepeats = 8;
    const uint64_t alone = std::max<uint64_t>(wall_nanoseconds(index, 1), 1);
    const uint64_t repeats = std::min(kLongBesideWait / alone, kMostRepeats);
    if (repeats == 0) return alone;
    const uint64_t row = wall_nanoseconds(index, 1 + repeats);
    return row > alone + repeats ? (row - alone) / repeats : row / (1 + repeats);
  }

  LaunchTimes launch_times_by_wall() {
    LaunchTimes times = {std::vector<uint64_t>(kernels_.size()), false};
    queue_.finish();
    for (size_t i = 0; i < kernels_.size(); ++i) {
      if (kernels_[i].handle) times.nanoseconds[i] = nanoseconds_without_wait(i);
    }
    // Repeating a launch that works in place has spoilt the results, so the model runs once more.
    launch_all_on(queue_);
    return times;
  }

  const OpenClProgram& program_;
  Device& device_;
  const Variant& variant_;
  Memory memory_;
  uint64_t bound_generation_;  ///< The kernels' arguments name the buffers of this generation.
  ColdWeights& cold_weights_;
  /// Each launch has a kernel, without a handle if its grid is empty.
  std::vector<Kernel> kernels_;
  std::vector<int64_t> findings_;
  LaunchQueue& queue_;
  std::optional<LaunchQueue>& profiling_queue_;
};

class OpenClWorkspace final : public Workspace {
 public:
  OpenClWorkspace(const OpenClProgram& program, size_t most_launches)
      : program_(program),
        cold_weights_(program.device(), program.weights()),
        queues_{{program.device(), 0, most_launches}, {}} {}

  std::unique_ptr<Stream> create_stream(const Variant& variant) override {
    program_.device().check_not_lost();
    return std::make_unique<OpenClStream>(program_, variant, storages_, cold_weights_, queues_);
  }

 private:
  const OpenClProgram& program_;
  Storages storages_;
  ColdWeights cold_weights_;
  Queues queues_;  ///< The queues are destroyed first, which waits for the work on the buffers.
};

std::unique_ptr<Workspace> OpenClProgram::create_workspace(
    const ExecutorOptions& /*options*/) const {
  device_.check_not_lost();
  return std::make_unique<OpenClWorkspace>(*this, most_launches_);
}

}  // namespace
}  // namespace opencl

std::unique_ptr<Program> load_opencl_program(const LoadedArtifact& artifact,
                                             const ModuleOptions& options) {
  return std::make_unique<opencl::OpenClProgram>(artifact, options);
}

}  // namespace onnxc::runtime
