#include "runtime/runner/session.h"

#include <algorithm>
#include <new>

#include "runtime/cuda/precompiled.h"
#include "runtime/opencl/library.h"
#include "runtime/runner/describe_device.h"
#include "runtime/support/clock.h"

namespace onnxc::runtime {
namespace {

/// Holds the calling thread to `cpus` for as long as it lives. That thread does its share of every
/// launch, so on a little core it would make a kernel seem slow. The thread gets its own mask back,
/// because later loads and descriptions depend on it.
class HeldToCpus {
 public:
  explicit HeldToCpus(const CpuList& cpus) { confine_thread_to(cpus); }
  HeldToCpus(const HeldToCpus&) = delete;
  HeldToCpus& operator=(const HeldToCpus&) = delete;
  ~HeldToCpus() { confine_thread_to(previous_); }

 private:
  CpuList previous_ = allowed_cpus();
};

}  // namespace

Reply Session::answer(const Frame& request) {
  try {
    return std::visit([this](const auto& decoded) -> Reply { return this->serve(decoded); },
                      decode_request(request));
  } catch (const Error& error) {
    const ErrorKind kind = error.kind();
    return ErrorReply{error.what(), kind == ErrorKind::DeviceLost,
                      kind == ErrorKind::Device || kind == ErrorKind::OutOfMemory};
  } catch (const std::bad_alloc&) {
    return ErrorReply{"the device is out of memory", /*fatal=*/false, /*blames_device=*/true};
  } catch (const std::exception& error) {
    return ErrorReply{error.what()};
  }
}

HelloReply Session::serve(const HelloRequest& /*request*/) { return {describe_device()}; }

DescribeCudaReply Session::serve(const DescribeCudaRequest& /*request*/) {
  return {cuda::describe_gpu(gpu_)};
}

DescribeOpenClReply Session::serve(const DescribeOpenClRequest& /*request*/) {
  DescribeOpenClReply reply = {opencl::found_device(gpu_).description, {}};
  for (const opencl::FoundDevice& device : opencl::found_devices()) {
    reply.device_names.push_back(device.description.name);
  }
  return reply;
}

StoreBlobReply Session::serve(const StoreBlobRequest& request) {
  const BlobId id = checksum(request.bytes);
  if (blobs_.count(id) == 0) blobs_.emplace(id, copy_to_pages(request.bytes));
  return {id};
}

DoneReply Session::serve(const DropBlobRequest& request) {
  blob(request.blob);
  blobs_.erase(request.blob);
  return {};
}

LoadReply Session::serve(const LoadRequest& request) {
  const auto module = std::make_shared<const Bytes>(request.module);
  return load(
      [&] {
        return load_artifact_members(request.graph_json, {*module, module}, blob(request.weights));
      },
      request.threads, /*cache_programs=*/false);
}

LoadReply Session::serve(const LoadTarRequest& request) {
  return load([&] { return load_artifact_tar(blob(request.tar)); }, request.threads,
              /*cache_programs=*/true);
}

LoadReply Session::serve(const LoadPathRequest& request) {
  return load([&] { return load_artifact(request.path); }, request.threads,
              /*cache_programs=*/true, cuda::read_precompiled(request.path).view);
}

PrecompileReply Session::serve(const PrecompileRequest& request) {
  LoadedArtifact artifact = load_artifact(request.path);
  keep_context_for(artifact);
  Bytes file = cuda::precompile(artifact, gpu_, cuda::read_precompiled(request.older_path).view);
  const LoadReply reply =
      load([&] { return std::move(artifact); }, 0, /*cache_programs=*/true, file);
  return {reply, std::move(file)};
}

// Running and timing end with `rest`, so that these workers do not compete with the client or with
// those of the next handle.
RunReply Session::serve(const RunRequest& request) {
  Executor& executor = bind(request.handle, request.variant, request.inputs, request.shapes);
  const HeldToCpus held(loaded(request.handle).cpus);
  executor.poison();
  executor.run();
  executor.rest();
  RunReply reply;
  const auto add = [&](const TensorView& tensor) {
    reply.outputs.emplace_back(tensor.data.begin(), tensor.data.end());
    reply.shapes.push_back(tensor.shape);
  };
  const Variant& variant = executor.module().variant(request.variant);
  for (size_t i = 0; i < variant.outputs.size(); ++i) add(executor.output(i));
  for (size_t i = 0; i < request.inputs.size() - variant.inputs.size(); ++i) add(executor.state(i));
  return reply;
}

TimeReply Session::serve(const TimeRequest& request) {
  Executor& executor = bind(request.handle, request.variant, request.inputs, request.shapes);
  const HeldToCpus held(loaded(request.handle).cpus);
  TimeReply reply;
  reply.run_nanoseconds = time_runs(executor, request, rotation_);
  executor.rest();
  reply.peak_rss_bytes = peak_rss_bytes();
  return reply;
}

ProfileReply Session::serve(const ProfileRequest& request) {
  Executor& executor = bind(request.handle, request.variant, request.inputs, request.shapes);
  const HeldToCpus held(loaded(request.handle).cpus);
  for (uint32_t run = 0; run < request.warmup_runs; ++run) executor.run_unchecked();
  ProfileReply reply;
  for (uint32_t run = 0; run < request.runs; ++run) {
    LaunchTimes times = executor.time_launches();
    reply.launch_nanoseconds.push_back(std::move(times.nanoseconds));
    reply.device_clock = times.device_clock;
  }
  executor.rest();
  return reply;
}

StepReply Session::serve(const StepRequest& request) {
  Executor& executor = bind(request.handle, request.variant, request.inputs, request.shapes);
  if (request.first_launch == 0) executor.poison();
  executor.run_launches(request.first_launch, request.end_launch);
  executor.rest();
  StepReply reply;
  for (const BufferRef& range : request.ranges) reply.ranges.push_back(executor.read(range));
  return reply;
}

DoneReply Session::serve(const ReleaseRequest& request) {
  loaded(request.handle);
  loaded_.erase(request.handle);
  return {};
}

LoadReply Session::load(const std::function<LoadedArtifact()>& read, uint32_t threads,
                        bool cache_programs, ByteView precompiled) {
  reset_peak_rss();
  const Clock::time_point start = Clock::now();
  LoadedArtifact artifact = read();
  keep_context_for(artifact);
  const ModuleOptions options = {gpu_, cache_programs, precompiled};
  auto executor = std::make_unique<Executor>(
      std::make_shared<const Module>(std::move(artifact), options), ExecutorOptions{threads});
  const LoadReply reply = {++last_handle_, nanoseconds_since(start), executor->threads()};
  loaded_.emplace(reply.handle,
                  Loaded{std::move(executor), cpus_for(reply.threads, allowed_cpus())});
  return reply;
}

void Session::keep_context_for(const LoadedArtifact& artifact) {
  if (artifact.manifest.device.backend == "cuda" && !cuda_context_) cuda_context_.emplace(gpu_);
}

const SharedBytes& Session::blob(BlobId id) const {
  const auto found = blobs_.find(id);
  if (found == blobs_.end()) {
    throw Error(ErrorKind::InvalidArgument, "the runner holds no blob " + std::to_string(id));
  }
  return found->second;
}

Session::Loaded& Session::loaded(Handle handle) {
  const auto found = loaded_.find(handle);
  if (found == loaded_.end()) {
    throw Error(ErrorKind::InvalidArgument, "the runner holds no handle " + std::to_string(handle));
  }
  return found->second;
}

// Everything is bound anew for each request, since what an earlier one bound may be gone.
Executor& Session::bind(Handle handle, size_t variant, const std::vector<BlobId>& inputs,
                        const std::vector<Dimensions>& shapes) {
  Executor& executor = *loaded(handle).executor;
  executor.pin_variant(variant);
  const Variant& chosen = executor.module().variant(variant);
  const size_t expected = chosen.inputs.size();
  if (inputs.size() != expected && inputs.size() != expected + chosen.states.size()) {
    refuse_call("the artifact takes " + std::to_string(expected) + " inputs, not " +
                std::to_string(inputs.size()));
  }
  if (shapes.size() != inputs.size() && (!shapes.empty() || inputs.size() != expected))
    refuse_call("the request has not one shape for each input");
  executor.reset_states();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ByteView input = blob(inputs[i]).view;
    if (i >= expected) {
      executor.set_state(i - expected, shapes[i].data(), shapes[i].size(), input);
      continue;
    }
    executor.bind_input(i, input.data(), input.size());
    if (!shapes.empty()) executor.set_input_shape(i, shapes[i].data(), shapes[i].size());
  }
  for (size_t i = 0; i < chosen.outputs.size(); ++i) executor.own_output(i);
  executor.bind_weights_copy(nullptr);
  return executor;
}

}  // namespace onnxc::runtime
