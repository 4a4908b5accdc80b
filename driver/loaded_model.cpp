#include "driver/loaded_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "driver/files.h"
#include "driver/tensor_info.h"

namespace onnxc {
namespace {

/// A whole model may take any time, and the user can stop it.
constexpr double kNoTimeout = std::numeric_limits<double>::infinity();

runtime::LoadReply load_tar(Device& device, runtime::ByteView tar, int threads) {
  return device.call(runtime::LoadTarRequest{device.store(tar), static_cast<uint32_t>(threads)},
                     kNoTimeout);
}

}  // namespace

runtime::Manifest read_manifest(const std::filesystem::path& path) {
  try {
    return runtime::load_artifact(path).manifest;
  } catch (const runtime::Error& error) {
    throw UserError("{}", error.what());
  }
}

Backend backend_of(const runtime::Manifest& manifest) {
  if (manifest.device.backend == "cpu") return Backend::Cpu;
  return manifest.device.backend == "cuda" ? Backend::Cuda : Backend::OpenCl;
}

LoadedModel::LoadedModel(Device& device, const std::filesystem::path& path, int threads)
    : device_(device), manifest_(read_manifest(path)) {
  // Mapped in place where it can be, so that load time and memory are those of a real program.
  loaded_ =
      device.address().is_local()
          ? device.call(runtime::LoadPathRequest{path, static_cast<uint32_t>(threads)}, kNoTimeout)
          : load_tar(device, read_file(path), threads);
}

LoadedModel::LoadedModel(Device& device, const runtime::Artifact& artifact, int threads)
    : device_(device), manifest_(artifact.manifest) {
  runtime::Bytes tar;
  runtime::write_artifact(artifact, [&](runtime::ByteView piece) {
    tar.insert(tar.end(), piece.begin(), piece.end());
  });
  loaded_ = load_tar(device, tar, threads);
}

LoadedModel::LoadedModel(Device& device, runtime::Manifest manifest,
                         const std::string& path_on_device)
    : device_(device),
      manifest_(std::move(manifest)),
      loaded_(device.call(runtime::LoadPathRequest{path_on_device, 0}, kNoTimeout)) {}

std::vector<Tensor> LoadedModel::made_up_inputs() const {
  std::minstd_rand random;
  std::uniform_real_distribution<double> real(-1, 1);
  std::vector<Tensor> tensors;
  for (const runtime::TensorInfo& input : inputs()) {
    const TensorType type = to_tensor_type(input);
    tensors.push_back(Tensor::generate(type, [&](int64_t) {
      return is_float(type.element) ? Scalar::from_real(real(random)) : Scalar();
    }));
  }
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
      device_.call(runtime::RunRequest{loaded_.handle, store(inputs)}, kNoTimeout);
  std::vector<Tensor> results;
  for (size_t i = 0; i < outputs().size(); ++i) {
    const auto bytes = std::as_bytes(std::span(reply.outputs.at(i)));
    results.emplace_back(to_tensor_type(outputs()[i]), Bytes(bytes.begin(), bytes.end()));
  }
  return results;
}

Benchmark LoadedModel::benchmark(double seconds) {
  constexpr uint32_t kMostRuns = 200000;
  const bool is_simulated = device_.processor(backend_of(manifest_)).is_simulated;
  const runtime::TimeRequest request{.handle = loaded_.handle,
                                     .inputs = store(made_up_inputs()),
                                     .warmup_runs = is_simulated ? 0U : 2U,
                                     .min_runs = is_simulated ? 1U : 3U,
                                     .max_runs = kMostRuns,
                                     .seconds = seconds};
  runtime::TimeReply reply = device_.call(request, kNoTimeout);

  std::vector<uint64_t>& runs = reply.run_nanoseconds;
  std::ranges::sort(runs);
  const auto percentile_ms = [&](double share) {
    const auto rank = static_cast<size_t>(std::ceil(share * static_cast<double>(runs.size())));
    return static_cast<double>(runs.at(std::max<size_t>(rank, 1) - 1)) / 1e6;
  };
  return {.median_ms = percentile_ms(0.5),
          .min_ms = percentile_ms(0),
          .p99_ms = percentile_ms(0.99),
          .runs = runs.size(),
          .load_ms = static_cast<double>(loaded_.load_nanoseconds) / 1e6,
          .peak_rss_bytes = reply.peak_rss_bytes,
          .threads = static_cast<int>(loaded_.threads),
          .is_simulated = is_simulated};
}

}  // namespace onnxc
