#include "driver/artifact/loaded_model.h"

#include <limits>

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
  std::vector<Tensor> tensors;
  for (const runtime::TensorInfo& input : variant().inputs)
    tensors.emplace_back(to_tensor_type(input), to_bytes(runtime::made_up_input(input)));
  return tensors;
}

std::vector<runtime::BlobId> LoadedModel::store(const std::vector<Tensor>& inputs) {
  std::vector<runtime::BlobId> blobs;
  blobs.reserve(inputs.size());
  for (const Tensor& input : inputs)
    blobs.push_back(device_.store({input.bytes().data(), input.bytes().size()}));
  return blobs;
}

std::vector<Tensor> LoadedModel::run(const std::vector<Tensor>& inputs) {
  const runtime::RunReply reply =
      device_.call(runtime::RunRequest{loaded_.handle, store(inputs), variant_}, kNoTimeout);
  std::vector<Tensor> results;
  for (const runtime::TensorInfo& output : variant().outputs)
    results.emplace_back(to_tensor_type(output), to_bytes(reply.outputs.at(results.size())));
  return results;
}

Bytes LoadedModel::run_launches(const std::vector<Tensor>& inputs, size_t first, size_t end,
                                const runtime::BufferRef& range) {
  const runtime::StepRequest request{.handle = loaded_.handle,
                                     .inputs = store(inputs),
                                     .first_launch = static_cast<uint32_t>(first),
                                     .end_launch = static_cast<uint32_t>(end),
                                     .ranges = {range},
                                     .variant = variant_};
  return to_bytes(device_.call(request, kNoTimeout).ranges.at(0));
}

runtime::Benchmark LoadedModel::benchmark(double seconds) {
  const bool is_simulated = processor().is_simulated;
  runtime::TimeRequest request =
      runtime::benchmark_request(loaded_.handle, store(made_up_inputs()), seconds, is_simulated);
  request.variant = variant_;
  return runtime::summarize_benchmark(loaded_, device_.call(request, kNoTimeout), is_simulated);
}

double LoadedModel::time_one_run() {
  const runtime::TimeRequest request{
      .handle = loaded_.handle, .inputs = store(made_up_inputs()), .variant = variant_};
  return 1e-9 * static_cast<double>(device_.call(request, timeout_seconds_).run_nanoseconds.at(0));
}

void LoadedModel::release() {
  device_.call(runtime::ReleaseRequest{loaded_.handle}, timeout_seconds_);
}

runtime::ProfileReply LoadedModel::time_launches(uint32_t runs) {
  return device_.call(runtime::ProfileRequest{.handle = loaded_.handle,
                                              .inputs = store(made_up_inputs()),
                                              .warmup_runs = 0,
                                              .runs = runs,
                                              .variant = variant_},
                      timeout_seconds_);
}

}  // namespace onnxc
