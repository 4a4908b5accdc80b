#include "runtime/opencl/opencl_driver.h"

#include <set>

#include "runtime/opencl/launch_queue.h"
#include "runtime/opencl/stream.h"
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
  if (!launch.grid[0].is_register() && launch.grid[0].constant() > UINT32_MAX / launch.block[0]) {
    refuse(ErrorKind::Unsupported,
           "has more work-items than 32 bits count; compile for smaller inputs");
  }
}

SplitBuffer upload_weights(Device& device, Storage& storage, const LoadedArtifact& artifact) {
  std::vector<Span> used;
  const ByteView bytes = artifact.weights.view;
  for (const Variant& variant : artifact.manifest.variants)
    add_used_spans(variant, {Space::Weights, 0, 0, bytes.size()}, used);
  SplitBuffer weights(device, storage, kBufferReadOnly, bytes.size(), std::move(used),
                      kWeightsName);
  weights.reserve();
  LaunchQueue queue(device, 0, 0);
  weights.write(queue.handle(), {0, bytes.size()}, bytes.data());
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
        weights_bytes_(artifact.weights.view.size()),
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

  std::unique_ptr<Workspace> create_workspace(const ExecutorOptions& /*options*/) const override {
    device_.check_not_lost();
    return create_workspace_on(
        {device_, kernels_, weights_, weights_bytes_, placeholder_.get(), most_launches_});
  }

 private:
  Device& device_;
  /// This is mutable, since a stream may find that a kernel needs smaller groups.
  mutable Kernels kernels_;
  Storage weights_storage_;
  SplitBuffer weights_;
  uint64_t weights_bytes_;
  OwnedBuffer placeholder_;
  size_t most_launches_ = 0;  ///< No variant has more launches than this.
};

}  // namespace
}  // namespace opencl

std::unique_ptr<Program> load_opencl_program(const LoadedArtifact& artifact,
                                             const ModuleOptions& options) {
  return std::make_unique<opencl::OpenClProgram>(artifact, options);
}

}  // namespace onnxc::runtime
