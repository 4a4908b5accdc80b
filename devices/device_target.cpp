#include "devices/device_target.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/console.h"
#include "support/quote.h"
#include "targets/cuda_targets.h"
#include "targets/opencl_targets.h"
#include "targets/presets.h"

namespace onnxc {
namespace {

/// Returns why the device cannot run the target's code, or nothing if it can.
std::optional<std::string> find_mismatch(const Target& target,
                                         const runtime::DeviceDescription& device) {
  if (device.architecture != target.kind) return fmt::format("it is {}", device.architecture);
  std::vector<std::string> missing = target.features;
  std::erase_if(missing, [&](const std::string& feature) {
    return std::ranges::count(device.features, feature) > 0;
  });
  if (missing.empty()) return std::nullopt;
  return fmt::format("it lacks {}", fmt::join(missing, ", "));
}

Fit fit_cpu(const Target& target, Naming naming, const runtime::DeviceDescription& cpu) {
  const Target best = best_target_for(cpu);
  return {best,
          find_mismatch(naming == Naming::Kind && best.kind == target.kind ? best : target, cpu)};
}

Fit fit_cuda(const Target& target, Naming naming, const runtime::CudaDescription& gpu) {
  const auto capability = static_cast<int>(10 * gpu.compute_major + gpu.compute_minor);
  Fit fit{cuda_target(capability, static_cast<int>(gpu.multiprocessors)), {}};
  const bool takes_any =
      naming == Naming::Kind || target.name() == find_preset(target.kind, "")->target.name();
  const bool is_same =
      fit.best && fit.best->gpu->compute_capability == target.gpu->compute_capability &&
      (!has_builtin_name(target) ||
       (named_capability(target) == capability && fit.best->features == target.features));
  if (!fit.best || !(takes_any || is_same))
    fit.mismatch = fmt::format("its GPU is {}, an sm_{} with {} multiprocessors", quote(gpu.name),
                               capability, gpu.multiprocessors);
  return fit;
}

Fit fit_opencl(const Target& target, Naming naming, const runtime::OpenClDescription& device) {
  Fit fit{
      opencl_target(target.kind, {.name = device.name,
                                  .platform = device.platform,
                                  .is_gpu = device.is_gpu,
                                  .compute_units = static_cast<int>(device.compute_units),
                                  .largest_work_group = device.max_work_group_size,
                                  .local_bytes = static_cast<int64_t>(device.local_memory_bytes),
                                  .has_local_memory = device.dedicated_local_memory,
                                  .extensions = device.extensions}),
      {}};
  const bool is_same = fit.best->name() == target.name() ||
                       (naming == Naming::Mali && fit.best->name() == name_under_mesa(target));
  if ((naming == Naming::Model || naming == Naming::Mali) && !is_same)
    fit.mismatch = fmt::format("its OpenCL device is {}, with {}", quote(device.name),
                               counted(device.compute_units, "compute unit"));
  if (naming == Naming::File && target.gpu->threads_per_block > device.max_work_group_size)
    fit.mismatch = fmt::format("its work-groups have at most {} items, not {}",
                               device.max_work_group_size, target.gpu->threads_per_block);
  return fit;
}

}  // namespace

Target best_target_for(const runtime::DeviceDescription& device) {
  const Preset* best = nullptr;
  const auto rank = [](const Preset& preset) {
    return std::pair(preset.arm_part != 0, preset.target.features.size());
  };
  for (const Preset& preset : presets()) {
    const bool is_other_core =
        preset.arm_part != 0 &&
        (device.midr_implementer != preset.arm_implementer || device.midr_part != preset.arm_part);
    if (!is_other_core && !find_mismatch(preset.target, device) &&
        (best == nullptr || rank(preset) > rank(*best)))
      best = &preset;
  }
  if (best == nullptr)
    throw UserError(
        "no target suits this {} CPU, whose features are [{}]; `onnxc targets` lists what each "
        "needs",
        device.architecture, fmt::join(device.features, ", "));
  return best->target;
}

Fit fit_device(const Target& target, Naming naming, Device& device) {
  try {
    switch (target.backend()) {
      case Backend::Cpu: return fit_cpu(target, naming, device.description());
      case Backend::Cuda: return fit_cuda(target, naming, device.cuda());
      case Backend::OpenCl: return fit_opencl(target, naming, device.opencl());
    }
  } catch (const DeviceFailure& failure) {
    if (failure.cause() != FailureCause::Refusal) throw;
    return {std::nullopt, failure.what()};
  }
  throw InternalError("unknown back end");
}

}  // namespace onnxc
