#include "runtime/cuda/stream.h"

#include <algorithm>

#include "runtime/cuda/findings_relay.h"
#include "runtime/cuda/launch_list.h"
#include "runtime/cuda/working_memory.h"

namespace onnxc::runtime::cuda {
namespace {

/// Tensors tracks where a variant's tensors are on the device. The inputs and outputs are the
/// caller's device buffers, or else copies of the caller's host buffers. The context must be
/// current for every call.
class Tensors {
 public:
  explicit Tensors(const Variant& variant) : variant_(variant), inputs_(variant.inputs.size()) {
    for (const auto* tensors : {&variant.inputs, &variant.outputs}) {
      for (const TensorInfo& tensor : *tensors) sizes_.push_back(byte_size(tensor));
    }
    own_.resize(sizes_.size() + variant.arena_bytes.size());
    addresses_ = own_;
  }

  /// Reserves room for the copies and the arenas. If any has moved, this returns true, and resets
  /// the addresses to those for host buffers.
  bool place_in(WorkingMemory& memory) {
    for (size_t i = 0; i < own_.size(); ++i) {
      const DevicePointer address = reserve(memory, i);
      moved_ |= address != std::exchange(own_[i], address);
    }
    if (moved_) addresses_ = own_;
    return std::exchange(moved_, false);
  }

  // The next two functions describe the latest `bind`.
  const Addresses& addresses() const { return addresses_; }
  bool uses_host_memory() const {
    for (size_t i = 0; i < sizes_.size(); ++i) {
      if (is_copied(i)) return true;
    }
    return false;
  }

  void bind(const Bindings& bindings) {
    size_t i = 0;
    const auto bind_one = [&](const auto& binding) {
      addresses_[i] = binding.location == Location::Device
                          ? reinterpret_cast<uintptr_t>(binding.data)
                          : own_[i];
      ++i;
    };
    std::for_each(bindings.inputs.begin(), bindings.inputs.end(), bind_one);
    std::for_each(bindings.outputs.begin(), bindings.outputs.end(), bind_one);
  }

  void upload(const Bindings& bindings, StreamHandle stream) const {
    for (size_t i = 0; i < inputs_; ++i) {
      if (!is_copied(i)) continue;
      check(api().upload(addresses_[i], bindings.inputs[i].data, sizes_[i], stream),
            "copy an input to the GPU");
    }
  }

  void download(const Bindings& bindings, StreamHandle stream) const {
    for (size_t i = inputs_; i < sizes_.size(); ++i) {
      if (!is_copied(i)) continue;
      check(api().download(bindings.outputs[i - inputs_].data, addresses_[i], sizes_[i], stream),
            "get an output from the GPU");
    }
  }

 private:
  bool is_copied(size_t i) const { return sizes_[i] != 0 && addresses_[i] == own_[i]; }

  DevicePointer reserve(WorkingMemory& memory, size_t i) const {
    if (i < inputs_) return memory.reserve(Space::Input, i, sizes_[i], &variant_.inputs[i]);
    if (const size_t output = i - inputs_; i < sizes_.size())
      return memory.reserve(Space::Output, output, sizes_[i], &variant_.outputs[output]);
    const size_t arena = i - sizes_.size();
    return memory.reserve(Space::Arena, arena, variant_.arena_bytes[arena], nullptr);
  }

  const Variant& variant_;
  size_t inputs_;
  std::vector<uint64_t> sizes_;  ///< These are the bytes of each input and output.
  Addresses own_;                ///< These addresses lie in the executor's working memory.
  bool moved_ = true;            ///< `own_` has changed since `place_in` last returned.
  Addresses addresses_;
};

class CudaStream final : public Stream, public KernelTimer, public Accelerator {
 public:
  /// The GPU's context must be current when a stream is made.
  CudaStream(const Resident& resident, const Variant& variant, WorkingMemory& memory,
             ColdWeights& cold_weights, StreamHandle stream)
      : context_(resident.context),
        variant_(variant),
        simulated_(resident.simulated),
        launches_(context_, resident.kernels, resident.weights, variant),
        tensors_(variant),
        relay_(context_, resident.kernels.findings_relay(), finding_count(variant)),
        memory_(memory),
        cold_weights_(cold_weights),
        stream_(stream),
        timing_start_(create_event(context_, kEventDefault)),
        timing_end_(create_event(context_, kEventDefault)),
        recording_{OwnedGraphExec(context_), {}, 0},
        timed_batch_{OwnedGraphExec(context_), {}, 0} {}

  // The destructor waits, because a pending run may be using this stream's graph.
  ~CudaStream() override { memory_.drain(); }

  void activate() override {
    const ContextScope scope(context_);
    if (!tensors_.place_in(memory_)) return;
    previous_addresses_ = tensors_.addresses();
    recording_ = record();
  }

  void begin(const Bindings& bindings) override {
    const ContextScope scope(context_);
    memory_.wait_for_pending_run();
    tensors_.bind(bindings);
    tensors_.upload(bindings, stream_);
  }

  void launch(size_t index) override {
    const ContextScope scope(context_);
    launches_.launch(index, tensors_.addresses(), stream_);
  }

  void finish(const Bindings& bindings) override {
    const ContextScope scope(context_);
    tensors_.download(bindings, stream_);
    synchronize(stream_);
  }

  void run(const Bindings& bindings) override {
    const ContextScope scope(context_);
    tensors_.bind(bindings);
    run_on(stream_, bindings, /*wait=*/true);
  }

  void run_in_queue(const Bindings& bindings, void* queue) override {
    const ContextScope scope(context_);
    const auto stream = static_cast<StreamHandle>(queue);
    tensors_.bind(bindings);
    if (!is_capturing(stream)) {
      run_on(stream, bindings, tensors_.uses_host_memory());
    } else if (tensors_.uses_host_memory()) {
      throw Error(
          ErrorKind::InvalidArgument,
          "the stream is being captured, so a run cannot wait for it; bind only device buffers");
    } else {
      // The caller's capture can take neither our graph nor our events, so it gets plain launches.
      memory_.keep_arenas();
      launches_.launch_all(tensors_.addresses(), stream);
      relay_findings(stream);
    }
  }

  volatile int64_t* findings() override { return relay_.on_host(); }

  // An untimed run keeps the GPU busy while we enqueue the timed one. Otherwise the times would be
  // those of the host's calls.
  LaunchTimes time_launches(const Bindings& bindings) override {
    constexpr std::string_view kAction = "time the kernels";
    const ContextScope scope(context_);
    const size_t count = variant_.launches.size();
    std::vector<OwnedEvent> marks;
    for (size_t i = 0; i <= count; ++i) marks.push_back(create_event(context_, kEventDefault));
    begin(bindings);
    if (!simulated()) start_launches(stream_);
    for (size_t i = 0; i <= count; ++i) {
      check(api().record_event(marks[i].get(), stream_), kAction);
      if (i < count) launch(i);
    }
    finish(bindings);
    LaunchTimes times = {{}, true};
    for (size_t i = 0; i < count; ++i) {
      float milliseconds = 0;
      check(api().elapsed_milliseconds(&milliseconds, marks[i].get(), marks[i + 1].get()), kAction);
      times.nanoseconds.push_back(static_cast<uint64_t>(1e6 * milliseconds));
    }
    return times;
  }

  void read_arena(const BufferRef& range, void* destination) override {
    const ContextScope scope(context_);
    const DevicePointer arena = launches_.start_of(range, tensors_.addresses());
    check(api().download(destination, arena + range.offset, range.size, stream_), "read an arena");
    synchronize(stream_);
  }

  void fill_writable(const Bindings& bindings, uint8_t value) override {
    const ContextScope scope(context_);
    memory_.wait_for_pending_run();
    tensors_.bind(bindings);
    const auto fill = [&](Space space, uint32_t index, uint64_t bytes) {
      const DevicePointer start = launches_.start_of({space, index}, tensors_.addresses());
      if (bytes != 0) check(api().fill(start, value, bytes), "fill the GPU's memory");
    };
    for (size_t i = 0; i < variant_.arena_bytes.size(); ++i)
      fill(Space::Arena, i, variant_.arena_bytes[i]);
    for (size_t i = 0; i < variant_.outputs.size(); ++i)
      fill(Space::Output, i, byte_size(variant_.outputs[i]));
    synchronize(nullptr);  // The fills ran on the default stream, so we wait for that.
  }

  void rotate_weights(uint64_t working_set_bytes) override {
    const ContextScope scope(context_);
    timed_batch_ = {OwnedGraphExec(context_), {}, 0};
    cold_weights_.plan(variant_, working_set_bytes);
  }

  // A batch is one graph: between two graphs, the GPU idles for longer than a small kernel takes.
  double mean_nanoseconds(uint32_t runs) override {
    constexpr std::string_view kAction = "time the kernels";
    const ContextScope scope(context_);
    if (timed_batch_.repeats != runs || timed_batch_.addresses != tensors_.addresses()) {
      cold_weights_.copy_for(runs, stream_);
      timed_batch_ = launches_.record(tensors_.addresses(), runs, &cold_weights_);
    }
    // An untimed batch keeps the GPU busy while the host is submitting the timed one.
    if (runs > 1) launches_.replay(timed_batch_, stream_);
    cold_weights_.evict_for(runs, stream_);
    check(api().record_event(timing_start_.get(), stream_), kAction);
    launches_.replay(timed_batch_, stream_);
    check(api().record_event(timing_end_.get(), stream_), kAction);
    check(api().synchronize_event(timing_end_.get()), kAction);
    float milliseconds = 0;
    check(api().elapsed_milliseconds(&milliseconds, timing_start_.get(), timing_end_.get()),
          kAction);
    return 1e6 * milliseconds / runs;
  }

  // A pointer must map to itself, because CUDA also knows another GPU's memory, and host memory
  // that kernels see at another address.
  bool can_address(const void* data, size_t bytes) const override {
    const ContextScope scope(context_);
    const auto reaches = [](DevicePointer address) {
      DevicePointer seen = 0;
      const Status status = api().pointer_attribute(&seen, PointerAttribute::OnDevice, address);
      if (status != Status::InvalidValue) check(status, "ask about a device buffer");
      return status == Status::Success && seen == address;
    };
    const auto start = reinterpret_cast<uintptr_t>(data);
    return reaches(start) && reaches(start + bytes - 1);
  }

  bool simulated() const override { return simulated_; }
  KernelTimer* timer() override { return this; }
  Accelerator* accelerator() override { return this; }

 private:
  static bool is_capturing(StreamHandle stream) {
    CaptureStatus status = CaptureStatus::None;
    if (api().has_graphs) check(api().capture_status(stream, &status), "use the stream");
    return status != CaptureStatus::None;
  }

  Recording record() { return launches_.record(tensors_.addresses(), 1); }

  /// Recording a graph takes as long as many runs, so new addresses get a graph only when they come
  /// twice in a row. A caller who binds other buffers for each run gets plain launches.
  void start_launches(StreamHandle stream) {
    const Addresses& addresses = tensors_.addresses();
    if (addresses != recording_.addresses && addresses == previous_addresses_) {
      memory_.wait_for_pending_run();  // The pending run may be using the old graph.
      recording_ = record();
    }
    previous_addresses_ = addresses;
    if (addresses == recording_.addresses) {
      launches_.replay(recording_, stream);
    } else {
      launches_.launch_all(addresses, stream);
    }
  }

  void relay_findings(StreamHandle stream) {
    const BufferRef& range = variant_.findings;
    if (range.size == 0) return;
    relay_.launch(launches_.start_of(range, tensors_.addresses()) + range.offset, stream);
  }

  void run_on(StreamHandle stream, const Bindings& bindings, bool wait) {
    memory_.order_after_pending_run(stream);
    try {
      tensors_.upload(bindings, stream);
      start_launches(stream);
      relay_findings(stream);
      tensors_.download(bindings, stream);
      if (!wait) memory_.leave_run_in(stream);
    } catch (...) {
      api().synchronize_stream(stream);  // Work that did start may still be using the buffers.
      throw;
    }
    if (!wait) return;
    synchronize(stream);
    // The pending run has ended by now, so later runs need not ask.
    memory_.wait_for_pending_run();
  }

  const Context& context_;
  const Variant& variant_;
  bool simulated_;
  LaunchList launches_;
  Tensors tensors_;
  FindingsRelay relay_;
  WorkingMemory& memory_;
  ColdWeights& cold_weights_;
  StreamHandle stream_;
  OwnedEvent timing_start_;
  OwnedEvent timing_end_;
  Recording recording_;
  Recording timed_batch_;
  Addresses previous_addresses_;
};

class CudaWorkspace final : public Workspace {
 public:
  /// The GPU's context must be current when a workspace is made.
  explicit CudaWorkspace(const Resident& resident)
      : resident_(resident),
        memory_(resident.context),
        cold_weights_(resident.context, resident.weights),
        stream_(cuda::create_stream(resident.context, kStreamDefault)) {}

  std::unique_ptr<Stream> create_stream(const Variant& variant) override {
    const ContextScope scope(resident_.context);
    return std::make_unique<CudaStream>(resident_, variant, memory_, cold_weights_, stream_.get());
  }

  void wait_for_queued_runs() override {
    const ContextScope scope(resident_.context);
    memory_.wait_for_pending_run();
  }

 private:
  Resident resident_;
  WorkingMemory memory_;
  ColdWeights cold_weights_;
  /// This stream waits for the default stream, where a caller's plain cudaMemcpy may still be under
  /// way.
  OwnedStream stream_;
};

}  // namespace

std::unique_ptr<Workspace> create_workspace_on(const Resident& resident) {
  const ContextScope scope(resident.context);
  return std::make_unique<CudaWorkspace>(resident);
}

}  // namespace onnxc::runtime::cuda
