#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "backends/common/config.h"
#include "backends/common/lowered_task.h"
#include "ir/target.h"
#include "ir/task.h"

namespace onnxc {

/// A template gives a correct kernel for any knobs within their limits, so a config from a log
/// needs no other check.
struct KnobLimits {
  std::string_view name;
  int64_t min = 0;
  int64_t max = 0;
  /// On a CPU, configs that agree in all such knobs pack their weights alike. GPUs mark none.
  bool shapes_weights = false;
};
constexpr bool kShapesWeights = true;

/// One member of a template's struct of knobs.
template <typename Knobs>
struct Knob {
  int64_t Knobs::* member;
  KnobLimits limits;
};

/// A template's knobs, followed by one more.
template <typename Knobs, size_t Count>
constexpr std::array<Knob<Knobs>, Count + 1> with_knob(const std::array<Knob<Knobs>, Count>& knobs,
                                                       Knob<Knobs> more) {
  std::array<Knob<Knobs>, Count + 1> all{};
  *std::ranges::copy(knobs, all.begin()).out = more;
  return all;
}

/// For knobs that count parts of a tensor; a template clamps them to what there is.
constexpr int64_t kNoLimit = kMaxElements;

/// What a GPU's assembler says that a thread of a kernel needs.
struct KernelResources {
  int registers = 0;
  int spilled_bytes = 0;
};

/// The seconds that the cost model gives each of a device's limits in one launch, by name.
using CostTerms = std::map<std::string_view, double>;

/// A family of kernels, as the tuner and the driver see it.
struct KernelTemplate {
  std::string_view name;
  /// Goes up when the knobs change their meaning. Records of other versions are then not used.
  int version = 1;
  std::vector<KnobLimits> knobs;
  std::function<bool(const Task&)> accepts;
  std::function<std::vector<Candidate>(const Task&, const Target&, int threads)> candidates;
  std::function<LoweredTask(const Task&, const Target&, const Config&)> lower;
  /// By how many bytes a config's packing makes the weights grow, a little padding apart.
  std::function<int64_t(const Task&, const Target&, const Config&)> extra_weight_bytes =
      [](const Task&, const Target&, const Config&) { return int64_t{0}; };
  /// GPUs only: a config's time in seconds, estimated again with the resources of each launch
  /// known.
  std::function<double(const Task&, const Target&, const Config&, std::span<const KernelResources>)>
      estimate_with;
  /// The terms of each launch's estimate, for fitting the cost model. Only GPUs' models have any.
  std::function<std::vector<CostTerms>(const Task&, const Target&, const Config&)> cost_terms =
      [](const Task&, const Target&, const Config&) { return std::vector<CostTerms>(); };
};

/// The templates of one kind of device.
struct TemplateSet {
  std::vector<KernelTemplate> special;
  /// Takes the tasks that no other does.
  KernelTemplate generic;
};

template <typename T>
typename T::Knobs knobs_of(const Config& config) {
  typename T::Knobs knobs{};
  for (const auto& knob : T::kKnobs)
    knobs.*knob.member = config.knobs.at(std::string(knob.limits.name));
  return knobs;
}

template <typename T>
int64_t extra_weight_bytes_of(const T& instance, const typename T::Knobs& knobs) {
  if constexpr (requires { instance.extra_weight_bytes(knobs); })
    return instance.extra_weight_bytes(knobs);
  return 0;
}

template <typename T>
std::vector<typename T::Knobs> candidates_of(const T& instance, int threads) {
  if constexpr (requires { instance.candidates(threads); }) {
    return instance.candidates(threads);
  } else {
    return instance.candidates();
  }
}

/// Makes a KernelTemplate of a class `T` that has:
///
///     struct Knobs { ... };                      // Plain int64_t members.
///     static constexpr std::array kKnobs{...};   // A Knob for each of them.
///     static bool accepts(const Task&);
///     T(const Task&, const Target&);
///     std::vector<Knobs> candidates() const;     // From the hardware. It may take `int threads`.
///     double cycles(const Knobs&, int threads) const;
///     LoweredTask lower(const Knobs&) const;
///     int64_t extra_weight_bytes(const Knobs&) const;   // Only if there can be any.
template <typename T>
KernelTemplate make_template(std::string_view name, int version) {
  KernelTemplate result{name, version, {}, T::accepts};
  for (const auto& knob : T::kKnobs) result.knobs.push_back(knob.limits);

  result.candidates = [name](const Task& task, const Target& target, int threads) {
    const T instance(task, target);
    std::vector<Candidate> candidates;
    for (const typename T::Knobs& knobs : candidates_of(instance, threads)) {
      Candidate candidate{{std::string(name), {}},
                          instance.cycles(knobs, threads) / (target.gigahertz * 1e9),
                          extra_weight_bytes_of(instance, knobs)};
      for (const auto& knob : T::kKnobs)
        candidate.config.knobs.emplace(knob.limits.name, knobs.*knob.member);
      candidates.push_back(std::move(candidate));
    }
    return candidates;
  };

  result.lower = [](const Task& task, const Target& target, const Config& config) {
    return T(task, target).lower(knobs_of<T>(config));
  };
  result.extra_weight_bytes = [](const Task& task, const Target& target, const Config& config) {
    return extra_weight_bytes_of(T(task, target), knobs_of<T>(config));
  };
  return result;
}

}  // namespace onnxc
