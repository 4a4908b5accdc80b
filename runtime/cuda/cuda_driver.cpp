#include "runtime/cuda/cuda_driver.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>

#include "runtime/cuda/device.h"

namespace onnxc::runtime {
namespace cuda {
namespace {

/// A block gets more shared memory than this only on request.
constexpr uint64_t kDefaultSharedBytes = 48 << 10;

[[noreturn]] void refuse(const Manifest& manifest, const std::string& reason) {
  throw Error(ErrorKind::Unsupported, "the artifact (target " + manifest.target + ") " + reason +
                                          "; compile the model with a --target for this machine");
}

/// Returns the GPU's description if it can run the artifact.
CudaDescription suitable_gpu(const Manifest& manifest, size_t ordinal) {
  const DeviceRequirements& needs = manifest.device;
  const size_t digits = std::min(needs.architecture.size(), sizeof "sm_" - 1);
  const uint64_t least = std::strtoull(needs.architecture.c_str() + digits, nullptr, 10);
  if (needs.architecture != "sm_" + std::to_string(least) || !needs.features.empty()) {
    throw Error(
        ErrorKind::Unsupported,
        "the artifact needs '" + (needs.features.empty() ? needs.architecture : needs.features[0]) +
            "', which this runtime does not know of a CUDA device; update the onnxc runtime");
  }
  CudaDescription gpu = describe_gpu(ordinal);
  if (const uint32_t offered = gpu.compute_major * 10 + gpu.compute_minor; offered < least) {
    refuse(manifest, "needs a GPU of " + needs.architecture + " or later, but '" + gpu.name +
                         "' is sm_" + std::to_string(offered));
  }
  return gpu;
}

uint64_t attribute_of(FunctionHandle function, FunctionAttribute attribute) {
  int value = 0;
  check(api().function_attribute(&value, attribute, function), "ask about a kernel");
  return value;
}

void synchronize(StreamHandle stream) {
  check(api().synchronize_stream(stream), "finish the work on the GPU");
}

class CudaProgram final : public Program {
 public:
  CudaProgram(const LoadedArtifact& artifact, size_t ordinal)
      : manifest_(artifact.manifest),
        gpu_(suitable_gpu(artifact.manifest, ordinal)),
        context_(ordinal),
        module_(context_),
        weights_(context_) {
    const ContextScope scope(context_);
    module_ = compile_ptx(context_, std::string(artifact.module.view.text()));
    upload_weights(artifact.weights.view);
  }

  void prepare(const Variant& variant) override {
    const ContextScope scope(context_);
    for (const Launch& launch : variant.launches) prepare_kernel(manifest_, launch);
  }

  std::unique_ptr<Stream> create_stream(const Variant& variant,
                                        const ExecutorOptions& options) const override;

  const Context& context() const { return context_; }
  bool simulated() const { return gpu_.simulated; }
  DevicePointer weights() const { return weights_.get(); }
  FunctionHandle function(const std::string& name) const { return kernels_.at(name).function; }

 private:
  struct Kernel {
    FunctionHandle function = nullptr;
    uint64_t shared_bytes = 0;  ///< The most dynamic shared memory that a launch asks for.
  };

  /// Registers are allotted by the driver's compiler, so only now is it known whether a block fits.
  void prepare_kernel(const Manifest& manifest, const Launch& launch) {
    const std::string name = "kernel '" + launch.kernel + "'";
    Kernel& kernel = kernels_[launch.kernel];
    const Status found =
        api().find_function(&kernel.function, module_.get(), launch.kernel.c_str());
    if (found == Status::NotFound)
      throw Error(ErrorKind::InvalidArtifact, "the module has no " + name);
    check(found, "load " + name);

    const uint64_t threads = uint64_t{launch.block[0]} * launch.block[1] * launch.block[2];
    const uint64_t most = attribute_of(kernel.function, FunctionAttribute::MaxThreadsPerBlock);
    if (threads > most) {
      const uint64_t registers = attribute_of(kernel.function, FunctionAttribute::NumRegs);
      refuse(manifest, "launches " + name + " with " + std::to_string(threads) +
                           " threads a block, but at " + std::to_string(registers) +
                           " registers each '" + gpu_.name + "' allows " + std::to_string(most));
    }

    if (launch.shared_bytes <= kernel.shared_bytes) return;
    const int dynamic = std::min<uint64_t>(launch.shared_bytes, INT32_MAX);
    const uint64_t total =
        dynamic + attribute_of(kernel.function, FunctionAttribute::SharedSizeBytes);
    if (total > kDefaultSharedBytes &&
        api().set_function_attribute(kernel.function, FunctionAttribute::MaxDynamicSharedSizeBytes,
                                     dynamic) != Status::Success) {
      refuse(manifest, "gives " + name + " " + std::to_string(total) +
                           " bytes of shared memory, more than '" + gpu_.name + "' has");
    }
    kernel.shared_bytes = launch.shared_bytes;
  }

  void upload_weights(ByteView weights) {
    if (weights.empty()) return;
    weights_ = allocate(context_, weights.size(), "the weights");
    // Even a plain copy may return before the bytes arrive, and not every stream would wait for it.
    const OwnedStream stream = cuda::create_stream(context_, kStreamNonBlocking);
    check(api().upload(weights_.get(), weights.data(), weights.size(), stream.get()),
          "copy the weights to the GPU");
    synchronize(stream.get());
  }

  const Manifest& manifest_;
  CudaDescription gpu_;
  Context context_;
  OwnedModule module_;
  OwnedMemory weights_;
  std::map<std::string, Kernel> kernels_;
};

/// Where on the device each input lies, and then each output.
using Addresses = std::vector<DevicePointer>;

/// A variant's launches with their arenas. The context must be current for every call.
class LaunchList {
 public:
  LaunchList(const CudaProgram& program, const Variant& variant)
      : program_(program), variant_(variant) {
    for (const uint64_t bytes : variant.arena_bytes) {
      arenas_.push_back(allocate(program.context(), bytes, "an arena"));
    }
    size_t most_arguments = 0;
    for (const Launch& launch : variant.launches) {
      functions_.push_back(program.function(launch.kernel));
      most_arguments = std::max(most_arguments, launch.arguments.size());
    }
    values_.resize(most_arguments);
    for (uint64_t& value : values_) parameters_.push_back(&value);
  }

  void launch(size_t index, const Addresses& addresses, StreamHandle stream) {
    const Status status = try_launch(index, addresses, stream);
    if (status == Status::Success) return;
    throw failure(status, "launch kernel '" + variant_.launches[index].kernel + "'");
  }

  void launch_all(const Addresses& addresses, StreamHandle stream) {
    for (size_t i = 0; i < functions_.size(); ++i) launch(i, addresses, stream);
  }

  /// A graph of all launches, `repeats` times over, or none if the driver will not make it. If a
  /// launch is at fault, doing it plainly tells which and why.
  OwnedGraphExec capture(const Addresses& addresses, uint32_t repeats) {
    const Context& context = program_.context();
    OwnedGraphExec executable(context);
    if (!api().has_graphs) return executable;
    // With this kind of stream and mode, the capture and other threads' calls leave each other be.
    const OwnedStream stream = create_stream(context, kStreamNonBlocking);
    if (api().begin_capture(stream.get(), CaptureMode::ThreadLocal) != Status::Success)
      return executable;
    bool whole = true;
    for (size_t i = 0; whole && i < repeats * functions_.size(); ++i) {
      whole = try_launch(i % functions_.size(), addresses, stream.get()) == Status::Success;
    }
    OwnedGraph graph(context);
    if (api().end_capture(stream.get(), graph.out()) == Status::Success && whole) {
      api().instantiate_graph(executable.out(), graph.get(), nullptr, nullptr, 0);
    }
    return executable;
  }

  /// Starts what `capture` returned for the same arguments, or else the launches one by one.
  void replay(const OwnedGraphExec& graph, const Addresses& addresses, uint32_t repeats,
              StreamHandle stream) {
    if (graph && api().launch_graph(graph.get(), stream) == Status::Success) return;
    for (uint32_t run = 0; run < repeats; ++run) launch_all(addresses, stream);
  }

  DevicePointer arena(size_t index) const { return arenas_[index].get(); }

 private:
  Status try_launch(size_t index, const Addresses& addresses, StreamHandle stream) {
    const Launch& launch = variant_.launches[index];
    if (block_count(launch) == 0) return Status::Success;
    // The driver copies the values, so all launches can share the slots.
    for (size_t i = 0; i < launch.arguments.size(); ++i) {
      const auto* buffer = std::get_if<BufferRef>(&launch.arguments[i]);
      values_[i] = buffer != nullptr ? start_of(*buffer, addresses) + buffer->offset
                                     : std::get<int64_t>(launch.arguments[i]);
    }
    return api().launch_kernel(functions_[index], launch.grid[0], launch.grid[1], launch.grid[2],
                               launch.block[0], launch.block[1], launch.block[2],
                               launch.shared_bytes, stream, parameters_.data(), nullptr);
  }

  DevicePointer start_of(const BufferRef& buffer, const Addresses& addresses) const {
    switch (buffer.space) {
      case Space::Input: return addresses[buffer.index];
      case Space::Output: return addresses[variant_.inputs.size() + buffer.index];
      case Space::Arena: return arena(buffer.index);
      case Space::Weights: break;
    }
    return program_.weights();
  }

  const CudaProgram& program_;
  const Variant& variant_;
  std::vector<OwnedMemory> arenas_;
  std::vector<FunctionHandle> functions_;
  std::vector<uint64_t> values_;
  std::vector<void*> parameters_;  ///< Point at `values_`.
};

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

/// The launches as a CUDA graph, which holds the addresses that it was captured with.
struct Recording {
  OwnedGraphExec graph;
  Addresses addresses;
  uint32_t repeats;
};

class CudaStream final : public Stream, public KernelTimer, public Accelerator {
 public:
  /// The context must be current.
  CudaStream(const CudaProgram& program, const Variant& variant)
      : program_(program),
        context_(program.context()),
        variant_(variant),
        launches_(program, variant),
        tensors_(context_, variant),
        stream_(create_stream(context_, kStreamDefault)),
        run_ended_(create_event(context_, kEventDisableTiming)),
        timing_start_(create_event(context_, kEventDefault)),
        timing_end_(create_event(context_, kEventDefault)),
        recording_(record(1)),
        timed_batch_{OwnedGraphExec(context_), {}, 0},
        previous_addresses_(tensors_.addresses()) {}

  ~CudaStream() override {
    if (!run_pending_ || api().push_context(context_.handle()) != Status::Success) return;
    api().synchronize_event(run_ended_.get());
    ContextHandle popped = nullptr;
    api().pop_context(&popped);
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
    if (runs > 1) replay(timed_batch_, stream_.get());
    check(api().record_event(timing_start_.get(), stream_.get()), kAction);
    replay(timed_batch_, stream_.get());
    check(api().record_event(timing_end_.get(), stream_.get()), kAction);
    check(api().synchronize_event(timing_end_.get()), kAction);
    float milliseconds = 0;
    check(api().elapsed_milliseconds(&milliseconds, timing_start_.get(), timing_end_.get()),
          kAction);
    return 1e6 * milliseconds / runs;
  }

  bool can_address(const void* data, size_t bytes) const override {
    const ContextScope scope(context_);
    const auto known = [](DevicePointer address) {
      unsigned type = 0;
      const Status status = api().pointer_attribute(&type, PointerAttribute::MemoryType, address);
      if (status != Status::InvalidValue) check(status, "ask about a device buffer");
      return status == Status::Success;
    };
    const auto start = reinterpret_cast<uintptr_t>(data);
    return known(start) && known(start + bytes - 1);
  }

  bool simulated() const override { return program_.simulated(); }
  KernelTimer* timer() override { return this; }
  Accelerator* accelerator() override { return this; }

 private:
  static bool is_capturing(StreamHandle stream) {
    CaptureStatus status = CaptureStatus::None;
    if (api().has_graphs) check(api().capture_status(stream, &status), "use the stream");
    return status != CaptureStatus::None;
  }

  Recording record(uint32_t repeats) {
    return {launches_.capture(tensors_.addresses(), repeats), tensors_.addresses(), repeats};
  }

  void replay(const Recording& recording, StreamHandle stream) {
    launches_.replay(recording.graph, recording.addresses, recording.repeats, stream);
  }

  void wait_for_pending_run() {
    if (!std::exchange(run_pending_, false)) return;
    check(api().synchronize_event(run_ended_.get()), "finish the previous run");
  }

  /// Capturing costs many runs' time, so new addresses get a graph only when they come twice in a
  /// row. A caller who binds other buffers for each run gets plain launches.
  void start_launches(StreamHandle stream) {
    const Addresses& addresses = tensors_.addresses();
    if (addresses != recording_.addresses && addresses == previous_addresses_) {
      wait_for_pending_run();  // It may be using the old graph.
      recording_ = record(1);
    }
    previous_addresses_ = addresses;
    if (addresses == recording_.addresses) {
      replay(recording_, stream);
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

  const CudaProgram& program_;
  const Context& context_;
  const Variant& variant_;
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

std::unique_ptr<Stream> CudaProgram::create_stream(const Variant& variant,
                                                   const ExecutorOptions& /*options*/) const {
  const ContextScope scope(context_);
  return std::make_unique<CudaStream>(*this, variant);
}

}  // namespace
}  // namespace cuda

std::unique_ptr<Program> load_cuda_program(const LoadedArtifact& artifact,
                                           const ModuleOptions& options) {
  return std::make_unique<cuda::CudaProgram>(artifact, options.device);
}

}  // namespace onnxc::runtime
