#include "runtime/runner/session.h"

#include <new>

#include "runtime/runner/describe_device.h"

namespace onnxc::runtime {

Reply Session::answer(const Frame& request) {
  try {
    return std::visit([this](const auto& decoded) -> Reply { return this->serve(decoded); },
                      decode_request(request));
  } catch (const Error& error) {
    return ErrorReply{error.what(), error.kind() == ErrorKind::DeviceLost};
  } catch (const std::bad_alloc&) {
    return ErrorReply{"the device is out of memory"};
  } catch (const std::exception& error) {
    return ErrorReply{error.what()};
  }
}

HelloReply Session::serve(const HelloRequest& /*request*/) {
  return {kProtocolVersion, describe_device()};
}

DescribeCudaReply Session::serve(const DescribeCudaRequest& /*request*/) {
  return {cuda::describe_gpu(0)};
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
      request.threads);
}

LoadReply Session::serve(const LoadTarRequest& request) {
  return load([&] { return load_artifact_tar(blob(request.tar)); }, request.threads);
}

LoadReply Session::serve(const LoadPathRequest& request) {
  return load([&] { return load_artifact(request.path); }, request.threads);
}

// Running and timing end with `rest`, so that these workers do not compete with the client or with
// those of the next handle.
RunReply Session::serve(const RunRequest& request) {
  Loaded& target = bind(request.handle, request.inputs);
  target.executor.poison();
  target.executor.run();
  target.executor.rest();
  RunReply reply;
  for (const Pages& output : target.outputs) {
    reply.outputs.emplace_back(output.view().begin(), output.view().end());
  }
  return reply;
}

TimeReply Session::serve(const TimeRequest& request) {
  Executor& executor = bind(request.handle, request.inputs).executor;
  TimeReply reply;
  reply.run_nanoseconds = time_runs(executor, request, rotation_);
  executor.rest();
  reply.peak_rss_bytes = peak_rss_bytes();
  return reply;
}

DoneReply Session::serve(const ReleaseRequest& request) {
  loaded(request.handle);
  loaded_.erase(request.handle);
  return {};
}

LoadReply Session::load(const std::function<LoadedArtifact()>& read, uint32_t threads) {
  reset_peak_rss();
  const auto start = std::chrono::steady_clock::now();
  LoadedArtifact artifact = read();
  if (artifact.manifest.device.backend == "cuda" && !cuda_context_) cuda_context_.emplace(0);
  Loaded fresh = {Executor(std::make_shared<const Module>(std::move(artifact)), {threads}), {}};
  const LoadReply reply = {++last_handle_, nanoseconds_since(start), fresh.executor.threads()};
  for (const TensorInfo& tensor : fresh.executor.module().variant().outputs) {
    const Pages& output = fresh.outputs.emplace_back(byte_size(tensor));
    fresh.executor.bind_output(fresh.outputs.size() - 1, output.data(), output.size());
  }
  loaded_.emplace(reply.handle, std::move(fresh));
  return reply;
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
Session::Loaded& Session::bind(Handle handle, const std::vector<BlobId>& inputs) {
  Loaded& target = loaded(handle);
  const size_t expected = target.executor.module().variant().inputs.size();
  if (inputs.size() != expected) {
    throw Error(ErrorKind::InvalidArgument, "the artifact takes " + std::to_string(expected) +
                                                " inputs, not " + std::to_string(inputs.size()));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ByteView input = blob(inputs[i]).view;
    target.executor.bind_input(i, input.data(), input.size());
  }
  target.executor.bind_weights_copy(nullptr);
  return target;
}

}  // namespace onnxc::runtime
