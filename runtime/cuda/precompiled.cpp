#include "runtime/cuda/precompiled.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "runtime/cuda/findings_relay.h"
#include "runtime/cuda/kernels.h"
#include "runtime/support/checksum.h"
#include "runtime/support/code_file.h"

namespace onnxc::runtime::cuda {
namespace {

std::string whole_ptx(const LoadedArtifact& artifact) {
  return std::string(artifact.module.view.text()) +
         (has_checks(artifact.manifest) ? FindingsRelay::kPtx : "");
}

/// The key names the exact GPU and driver. A later GPU or driver might run the code too, but would
/// make better code from the PTX.
std::string key_for(const std::string& ptx, const CudaDescription& gpu) {
  return "PTX " + to_hex(checksum(ptx)) + " of " + std::to_string(ptx.size()) + " bytes for " +
         gpu.name + ", sm_" + std::to_string(gpu.compute_major * 10 + gpu.compute_minor) +
         ", driver " + std::to_string(gpu.driver_version);
}

/// Tells whether precompiled code can run the launch. From CUDA 11.7 on, a driver may load a
/// kernel, and so refuse it, only when it is asked for. And linked code may take a few more
/// registers than the same PTX does when it is loaded directly.
bool can_start(const OwnedModule& module, const Launch& launch) {
  FunctionHandle function = nullptr;
  int most_threads = 0;
  return api().find_function(&function, module.get(), launch.kernel.c_str()) == Status::Success &&
         api().function_attribute(&most_threads, FunctionAttribute::MaxThreadsPerBlock, function) ==
             Status::Success &&
         uint64_t{launch.block[0]} * launch.block[1] * launch.block[2] <=
             static_cast<uint64_t>(most_threads);
}

/// Returns no module if there is no code, or the driver refuses it.
OwnedModule try_to_load(const Context& context, const Manifest& manifest,
                        std::optional<ByteView> code) {
  if (!code || code->empty()) return OwnedModule(context);
  // The driver reads the fields of an ELF file in place, so it gets an aligned copy.
  const SharedBytes image = copy_to_pages(*code);
  OwnedModule module(context);
  if (api().load_module(module.out(), image.view.data(), 0, nullptr, nullptr) != Status::Success)
    return OwnedModule(context);
  for (const Variant& variant : manifest.variants) {
    for (const Launch& launch : variant.launches) {
      if (!can_start(module, launch)) return OwnedModule(context);
    }
  }
  return module;
}

}  // namespace

std::string precompiled_path(const std::string& artifact_path) {
  // With the real path, a link to an artifact finds the file too, and a folder's path may end in a
  // slash.
  char real[PATH_MAX];
  return (realpath(artifact_path.c_str(), real) != nullptr ? real : artifact_path) +
         kPrecompiledSuffix;
}

SharedBytes read_precompiled(const std::string& artifact_path) {
  struct stat artifact = {};
  if (stat(artifact_path.c_str(), &artifact) != 0) return {};
  return read_code_file(precompiled_path(artifact_path), artifact.st_uid);
}

Bytes precompile(const LoadedArtifact& artifact, size_t ordinal, ByteView older) {
  const Manifest& manifest = artifact.manifest;
  if (manifest.device.backend != "cuda") {
    throw Error(ErrorKind::InvalidArgument, "the artifact is for " + manifest.target +
                                                ", and only one for CUDA needs precompiling");
  }
  const std::string ptx = whole_ptx(artifact);
  const std::string key = key_for(ptx, suitable_gpu(manifest, ordinal));
  const Context context(ordinal);
  const ContextScope scope(context);
  if (try_to_load(context, manifest, code_in(older, key))) return {older.begin(), older.end()};
  const Bytes cubin = compile_to_cubin(context, ptx);
  if (try_to_load(context, manifest, ByteView(cubin))) return make_code_file(key, cubin);
  throw Error(ErrorKind::Device,
              "the CUDA driver does not load the code that it has compiled; use the artifact "
              "without precompiling");
}

OwnedModule load_kernels(const Context& context, const CudaDescription& gpu,
                         const LoadedArtifact& artifact, ByteView precompiled) {
  const std::string ptx = whole_ptx(artifact);
  const std::optional<ByteView> code = code_in(precompiled, key_for(ptx, gpu));
  if (OwnedModule module = try_to_load(context, artifact.manifest, code)) return module;
  return compile_ptx(context, ptx);
}

bool has_checks(const Manifest& manifest) {
  return std::any_of(manifest.variants.begin(), manifest.variants.end(),
                     [](const Variant& variant) { return !variant.checks.empty(); });
}

}  // namespace onnxc::runtime::cuda
