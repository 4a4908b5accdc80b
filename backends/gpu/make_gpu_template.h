#pragma once

#include <algorithm>
#include <vector>

#include "backends/common/kernel_template.h"
#include "backends/gpu/launch_cost.h"

namespace onnxc::gpu {

/// Makes a KernelTemplate of a class like that for `make_template`, but which has, in place of
/// `cycles`:
///
///     std::vector<LaunchCost> costs(const Knobs&) const;   // One for each launch.
///
/// Candidates that do not fit the GPU are dropped, unless none does. That happens only under
/// OpenCL, where such a kernel is slow but still runs.
template <typename T>
KernelTemplate make_gpu_template(std::string_view name, int version) {
  struct Costed : T {
    Costed(const Task& task, const Target& target) : T(task, target), device(target) {}
    std::vector<typename T::Knobs> candidates() const {
      std::vector<typename T::Knobs> all = T::candidates();
      const auto is_too_large = [&](const typename T::Knobs& knobs) {
        return !std::ranges::all_of(T::costs(knobs),
                                    [&](const LaunchCost& launch) { return fits(launch, device); });
      };
      if (!device.backend_traits().runs_oversized_kernels ||
          !std::ranges::all_of(all, is_too_large))
        std::erase_if(all, is_too_large);
      return all;
    }
    LoweredTask lower(const typename T::Knobs& knobs) const {
      LoweredTask lowered = T::lower(knobs);
      const std::vector<LaunchCost> launches = T::costs(knobs);
      for (size_t i = 0; i < launches.size(); ++i)
        lowered.launches.at(i).kernel.min_occupancy = wanted_resident_blocks(launches[i], device);
      return lowered;
    }
    double cycles(const typename T::Knobs& knobs, int /*threads*/) const {
      return launch_cycles(T::costs(knobs), device);
    }
    const Target& device;
  };
  KernelTemplate result = make_template<Costed>(name, version);
  result.estimate_with = [](const Task& task, const Target& target, const Config& config,
                            std::span<const KernelResources> measured) {
    return launch_cycles(T(task, target).costs(knobs_of<T>(config)), target, measured) /
           (target.gigahertz * 1e9);
  };
  result.cost_terms = [](const Task& task, const Target& target, const Config& config) {
    std::vector<CostTerms> terms;
    for (const LaunchCost& launch : T(task, target).costs(knobs_of<T>(config)))
      terms.push_back(cost_terms(launch, target));
    return terms;
  };
  return result;
}

}  // namespace onnxc::gpu
