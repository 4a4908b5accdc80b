#include "runtime/cuda/stream.h"

#include <algorithm>

#include "runtime/cuda/launch_list.h"

namespace onnxc::runtime::cuda {
namespace {

/// The device's side of the inputs and outputs: the caller's device buffers, or else copies of the
/// caller's host buffers. The context must be current for every call.
class Tensors {
 public:
  Tensors(const Context& context, const Variant& variant) : inputs_(variant.inputs.size()) {
    for (const auto* tensors : {&variant.inputs, &variant.outputs}) {
      for (const TensorInfo& tensor : *tensors) {
        sizes_.push_back(byte_size(tensor));
        copies_.push_back(allocate(context, sizes_.back(), "tensor '" + tensor.name + "'"));
        addresses_.push_back(copies_.back().get());
      }
    }
  }

  // These two tell of the latest `bind`.
  const Addresses& addresses() const { return addresses_; }
  bool uses_host_memory() const {
    for (size_t i = 0; i < sizes_.size(); ++i) {
      if (is_copied(i)) return true;
    }
    return false;
  }

  void bind(const Bindings& bindings) {
    size_t i = 0;
    const auto place = [&](const auto& binding) {
      addresses_[i] = binding.location == Location::Device
                          ? reinterpret_cast<uintptr_t>(binding.data)
                          : copies_[i].get();
      ++i;
    };
    std::for_each(bindings.inputs.begin(), bindings.inputs.end(), place);
    std::for_each(bindings.outputs.begin(), bindings.outputs.end(), place);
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
  bool is_copied(size_t i) const { return sizes_[i] != 0 && addresses_[i] == copies_[i].get(); }

  size_t inputs_;
  std::vector<uint64_t> sizes_;
  std::vector<OwnedMemory> copies_;
  Addresses addresses_;
};

class CudaStream final : public Stream, public KernelTimer, public Accelerator {
 public:
  /// The context must be current.
  CudaStream(const Resident& resident, const Variant& variant)
      : context_(resident.context),
        variant_(variant),
        simulated_(resident.simulated),
        launches_(context_, resident.kernels, resident.weights, variant),
        tensors_(context_, variant),
        stream_(create_stream(context_, kStreamDefault)),
        run_ended_(create_event(context_, kEventDisableTiming)),
        timing_start_(create_event(context_, kEventDefault)),
        timing_end_(create_event(context_, kEventDefault)),
        recording_(record(1)),
        timed_batch_{OwnedGraphExec(context_), {}, 0},
        previous_addresses_(tensors_.addresses()) {}

  ~CudaStream() override {
    if (!run_pending_) return;
    if (const ContextScope scope(context_.handle()); scope)
      api().synchronize_event(run_ended_.get());
  }

  void begin(const Bindings& bindings) override {
    const ContextScope scope(context_);
    wait_for_pending_run();
    tensors_.bind(bindings);
    tensors_.upload(bindings, stream_.get());
  }

  void launch(size_t index) override {
    const ContextScope scope(context_);
    launches_.launch(index, tensors_.addresses(), stream_.get());
  }

  void finish(const Bindings& bindings) override {
    const ContextScope scope(context_);
    tensors_.download(bindings, stream_.get());
    synchronize(stream_.get());
  }

  void run(const Bindings& bindings) override {
    const ContextScope scope(context_);
    tensors_.bind(bindings);
    run_on(stream_.get(), bindings, /*wait=*/true);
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
      // The caller's graph can take neither our graph nor our events.
      launches_.launch_all(tensors_.addresses(), stream);
    }
  }

  void wait_for_queued_run() override {
    const ContextScope scope(context_);
    wait_for_pending_run();
  }

  // An untimed run keeps the GPU busy meanwhile, or the times would be those of the host's calls.
  LaunchTimes time_launches(const Bindings& bindings) override {
    constexpr std::string_view kAction = "time the kernels";
    const ContextScope scope(context_);
    const size_t count = variant_.launches.size();
    std::vector<OwnedEvent> marks;
    for (size_t i = 0; i <= count; ++i) marks.push_back(create_event(context_, kEventDefault));
    begin(bindings);
    if (!simulated()) start_launches(stream_.get());
    for (size_t i = 0; i <= count; ++i) {
      check(api().record_event(marks[i].get(), stream_.get()), kAction);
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
    check(api().download(destination, launches_.arena(range.index) + range.offset, range.size,
                         stream_.get()),
          "read an arena");
    synchronize(stream_.get());
  }

  void fill_writable(const Bindings& bindings, uint8_t value) override {
    const ContextScope scope(context_);
    wait_for_pending_run();
    tensors_.bind(bindings);
    const auto fill = [&](DevicePointer start, uint64_t bytes) {
      if (bytes != 0) check(api().fill(start, value, bytes), "fill the GPU's memory");
    };
    for (size_t i = 0; i < variant_.arena_bytes.size(); ++i)
      fill(launches_.arena(i), variant_.arena_bytes[i]);
    for (size_t i = 0; i < variant_.outputs.size(); ++i) {
      fill(tensors_.addresses()[variant_.inputs.size() + i], byte_size(variant_.outputs[i]));
    }
    synchronize(nullptr);  // The fills are on the default stream.
  }

  // A batch is one graph: between two graphs, the GPU idles for longer than a small kernel takes.
  double mean_nanoseconds(uint32_t runs) override {
    constexpr std::string_view kAction = "time the kernels";
    const ContextScope scope(context_);
    if (timed_batch_.repeats != runs || timed_batch_.addresses != tensors_.addresses())
      timed_batch_ = record(runs);
    // An untimed batch keeps the GPU busy while the host is submitting the timed one.
    if (runs > 1) launches_.replay(timed_batch_, stream_.get());
    check(api().record_event(timing_start_.get(), stream_.get()), kAction);
    launches_.replay(timed_batch_, stream_.get());
    check(api().record_event(timing_end_.get(), stream_.get()), kAction);
    check(api().synchronize_event(timing_end_.get()), kAction);
    float milliseconds = 0;
    check(api().elapsed_milliseconds(&milliseconds, timing_start_.get(), timing_end_.get()),
          kAction);
    return 1e6 * milliseconds / runs;
  }

  // CUDA also knows another GPU's memory, and host memory that kernels see at another address.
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

  Recording record(uint32_t repeats) { return launches_.record(tensors_.addresses(), repeats); }

  void wait_for_pending_run() {
    if (!std::exchange(run_pending_, false)) return;
    check(api().synchronize_event(run_ended_.get()), "finish the previous run");
  }

  /// Recording costs many runs' time, so new addresses get a graph only when they come twice in a
  /// row. A caller who binds other buffers for each run gets plain launches.
  void start_launches(StreamHandle stream) {
    const Addresses& addresses = tensors_.addresses();
    if (addresses != recording_.addresses && addresses == previous_addresses_) {
      wait_for_pending_run();  // It may be using the old graph.
      recording_ = record(1);
    }
    previous_addresses_ = addresses;
    if (addresses == recording_.addresses) {
      launches_.replay(recording_, stream);
    } else {
      launches_.launch_all(addresses, stream);
    }
  }

  void run_on(StreamHandle stream, const Bindings& bindings, bool wait) {
    // Runs share the arenas, so they must not overlap, whichever streams they are on.
    if (run_pending_) check(api().stream_wait_event(stream, run_ended_.get(), 0), "use the stream");
    try {
      tensors_.upload(bindings, stream);
      start_launches(stream);
      tensors_.download(bindings, stream);
      if (!wait) check(api().record_event(run_ended_.get(), stream), "use the stream");
    } catch (...) {
      api().synchronize_stream(stream);  // What did start may still be using the buffers.
      throw;
    }
    run_pending_ = !wait;
    if (wait) synchronize(stream);
  }

  const Context& context_;
  const Variant& variant_;
  bool simulated_;
  LaunchList launches_;
  Tensors tensors_;
  /// It waits for the default stream, where a caller's plain cudaMemcpy may still be under way.
  OwnedStream stream_;
  OwnedEvent run_ended_;
  bool run_pending_ = false;  ///< Whether a run was left on a caller's stream, before `run_ended_`.
  OwnedEvent timing_start_;
  OwnedEvent timing_end_;
  Recording recording_;
  Recording timed_batch_;
  Addresses previous_addresses_;
};

}  // namespace

std::unique_ptr<Stream> create_variant_stream(const Resident& resident, const Variant& variant) {
  const ContextScope scope(resident.context);
  return std::make_unique<CudaStream>(resident, variant);
}

}  // namespace onnxc::runtime::cuda
