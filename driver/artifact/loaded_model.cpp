#include "driver/artifact/loaded_model.h"

#include <algorithm>

#include "driver/artifact/tensor_info.h"
#include "support/files.h"

namespace onnxc {
namespace {

runtime::LoadReply load_tar(Device& device, runtime::ByteView tar, int threads,
                            double timeout_seconds = kNoTimeout) {
  return device.call(runtime::LoadTarRequest{device.store(tar), static_cast<uint32_t>(threads)},
                     timeout_seconds);
}

}  // namespace

runtime::Manifest read_manifest(const std::filesystem::path& path) {
  try {
    return runtime::load_artifact(path, runtime::FileAccess::Map).manifest;
  } catch (const runtime::Error& error) {
    throw UserError("{}", error.what());
  }
}

Backend backend_of(const runtime::Manifest& manifest) {
  return backend_named(manifest.device.backend).backend;
}

RunShapes shapes_of(const std::vector<Tensor>& tensors) {
  RunShapes shapes(tensors.size());
  std::ranges::transform(tensors, shapes.begin(), &Tensor::shape);
  return shapes;
}

LoadedModel::LoadedModel(Device& device, const std::filesystem::path& path, int threads)
    : device_(device), manifest_(read_manifest(path)) {
  // A local runner reads the file itself, so that load time and memory are those of a real program.
  loaded_ =
      device.address().is_local()
          ? device.call(runtime::LoadPathRequest{path, static_cast<uint32_t>(threads)}, kNoTimeout)
          : load_tar(device, read_file(path), threads);
}

LoadedModel::LoadedModel(Device& device, const runtime::Artifact& artifact, int threads,
                         double timeout_seconds)
    : device_(device), manifest_(artifact.manifest), timeout_seconds_(timeout_seconds) {
  runtime::Bytes tar;
  runtime::write_artifact(artifact, [&](runtime::ByteView piece) {
    tar.insert(tar.end(), piece.begin(), piece.end());
  });
  loaded_ = load_tar(device, tar, threads, timeout_seconds);
  // The blob would otherwise stay in the runner after `release`.
  device.drop(runtime::checksum(tar));
}

LoadedModel::LoadedModel(Device& device, runtime::Manifest manifest,
                         const runtime::LoadReply& loaded)
    : device_(device), manifest_(std::move(manifest)), loaded_(loaded) {}

std::vector<Tensor> LoadedModel::made_up_inputs() const {
  return made_up_inputs(runtime::typical_shapes(variant()));
}

std::vector<Tensor> LoadedModel::made_up_inputs(const RunShapes& shapes) const {
  std::vector<Tensor> tensors;
  for (const runtime::TensorInfo& input : runtime::inputs_and_states(variant())) {
    const runtime::TensorInfo sized{input.name, input.type, shapes.at(tensors.size())};
    tensors.push_back(to_tensor({sized, runtime::made_up_input(sized)}));
  }
  return tensors;
}

RunShapes LoadedModel::timed_shapes() const {
  return timed_inputs_ ? shapes_of(*timed_inputs_) : runtime::typical_shapes(variant());
}

template <typename Request>
Request LoadedModel::with_inputs(Request request, const std::vector<Tensor>& inputs) {
  request.handle = loaded_.handle;
  request.variant = variant_;
  for (const Tensor& input : inputs)
    request.inputs.push_back(device_.store({input.bytes().data(), input.bytes().size()}));
  if (variant().plan) request.shapes = shapes_of(inputs);
  return request;
}

std::vector<Tensor> LoadedModel::run(const std::vector<Tensor>& inputs) {
  runtime::RunReply reply = device_.call(with_inputs(runtime::RunRequest{}, inputs), kNoTimeout);
  std::vector<runtime::TensorInfo> infos = variant().outputs;
  if (inputs.size() > variant().inputs.size())
    for (const runtime::State& state : variant().states) infos.push_back(state.tensor);
  std::vector<Tensor> results;
  for (const runtime::TensorInfo& info : infos) {
    const size_t i = results.size();
    if (i >= std::min(reply.outputs.size(), reply.shapes.size()) ||
        runtime::byte_size(info.type, reply.shapes[i]) != reply.outputs[i].size())
      throw UserError("the runner did not return the output {}", quote(info.name));
    results.push_back(
        to_tensor({{info.name, info.type, reply.shapes[i]}, std::move(reply.outputs[i])}));
  }
  return results;
}

Bytes LoadedModel::run_launches(const std::vector<Tensor>& inputs, size_t first, size_t end,
                                const runtime::BufferRef& range) {
  const runtime::StepRequest request{.first_launch = static_cast<uint32_t>(first),
                                     .end_launch = static_cast<uint32_t>(end),
                                     .ranges = {range}};
  return to_bytes(device_.call(with_inputs(request, inputs), kNoTimeout).ranges.at(0));
}

runtime::Benchmark LoadedModel::benchmark(double seconds) {
  const bool is_simulated = processor().is_simulated;
  const runtime::TimeRequest request = with_inputs(
      runtime::benchmark_request(loaded_.handle, {}, seconds, is_simulated), timed_inputs());
  return runtime::summarize_benchmark(loaded_, device_.call(request, kNoTimeout), is_simulated);
}

double LoadedModel::time_one_run() {
  const auto request = with_inputs(runtime::TimeRequest{}, timed_inputs());
  return 1e-9 * static_cast<double>(device_.call(request, timeout_seconds_).run_nanoseconds.at(0));
}

void LoadedModel::release() {
  device_.call(runtime::ReleaseRequest{loaded_.handle}, timeout_seconds_);
}

runtime::ProfileReply LoadedModel::time_launches(uint32_t runs) {
  const runtime::ProfileRequest request{.warmup_runs = 0, .runs = runs};
  return device_.call(with_inputs(request, timed_inputs()), timeout_seconds_);
}

}  // namespace onnxc
