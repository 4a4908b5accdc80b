#pragma once

#include <algorithm>
#include <array>
#include <functional>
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
  /// Whether the knob affects how weights are packed. Configs that agree in all such knobs can
  /// share their weights. Only CPU templates mark any.
  bool shapes_weights = false;
};
constexpr bool kShapesWeights = true;

/// Ties a member of a template's struct of knobs to its name and limits.
template <typename Knobs>
struct Knob {
  int64_t Knobs::* member;
  KnobLimits limits;
};

/// Returns a template's knobs, followed by one more.
template <typename Knobs, size_t Count>
constexpr std::array<Knob<Knobs>, Count + 1> with_knob(const std::array<Knob<Knobs>, Count>& knobs,
                                                       Knob<Knobs> more) {
  std::array<Knob<Knobs>, Count + 1> all{};
  *std::ranges::copy(knobs, all.begin()).out = more;
  return all;
}

/// A knob that counts parts of a tensor has this maximum. Its template clamps it to the tensor.
constexpr int64_t kNoLimit = kMaxElements;

/// A kernel template is a family of kernels. The tuner and the driver see it through this struct.
struct KernelTemplate {
  std::string_view name;
  /// The version goes up when the knobs change their meaning, which retires the template's records.
  /// A change to the kernel alone needs no new version, since records hold a hash of the kernel.
  int version = 1;
  std::vector<KnobLimits> knobs;
  std::function<bool(const Task&)> accepts;
  std::function<std::vector<Candidate>(const Task&, const Target&, int threads)> candidates;
  std::function<LoweredTask(const Task&, const Target&, const Config&)> lower;
  /// Returns the bytes by which a config's packing makes the weights grow, ignoring padding.
  std::function<int64_t(const Task&, const Target&, const Config&)> extra_weight_bytes =
      [](const Task&, const Target&, const Config&) { return int64_t{0}; };
  /// Whether the template's configs hold a config for each of a fused task's stages.
  bool has_stage_configs = false;
};

/// Each kind of device has one set of templates.
struct TemplateSet {
  std::vector<KernelTemplate> special;
  /// This template builds the tasks that none of the special ones accepts.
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
Candidate candidate_of(std::string_view name, const T& instance, const typename T::Knobs& knobs,
                       double estimated_seconds) {
  Candidate candidate{
      {std::string(name), {}}, estimated_seconds, extra_weight_bytes_of(instance, knobs)};
  for (const auto& knob : T::kKnobs)
    candidate.config.knobs.emplace(knob.limits.name, knobs.*knob.member);
  return candidate;
}

template <typename T>
std::vector<typename T::Knobs> candidates_of(const T& instance, int threads) {
  if constexpr (requires { instance.candidates(threads); }) {
    return instance.candidates(threads);
  } else {
    return instance.candidates();
  }
}

/// Does all of `make_template`'s work but that of listing the candidates.
template <typename T>
KernelTemplate template_without_candidates(std::string_view name, int version,
                                           bool (*accepts)(const Task&)) {
  KernelTemplate result{name, version, {}, accepts};
  for (const auto& knob : T::kKnobs) result.knobs.push_back(knob.limits);
  result.lower = [](const Task& task, const Target& target, const Config& config) {
    return T(task, target).lower(knobs_of<T>(config));
  };
  result.extra_weight_bytes = [](const Task& task, const Target& target, const Config& config) {
    return extra_weight_bytes_of(T(task, target), knobs_of<T>(config));
  };
  return result;
}

/// Makes a KernelTemplate of a class `T` that has:
///
///     struct Knobs { ... };                      // Plain int64_t members.
///     static constexpr std::array kKnobs{...};   // A Knob for each of them.
///     static bool accepts(const Task&);          // Unless it is given as an argument.
///     T(const Task&, const Target&);
///     std::vector<Knobs> candidates() const;     // From the hardware. It may take `int threads`.
///     double cycles(const Knobs&, int threads) const;
///     LoweredTask lower(const Knobs&) const;
///     int64_t extra_weight_bytes(const Knobs&) const;   // Only if there can be any.
template <typename T>
KernelTemplate make_template(std::string_view name, int version,
                             bool (*accepts)(const Task&) = T::accepts) {
  KernelTemplate result = template_without_candidates<T>(name, version, accepts);
  result.candidates = [name](const Task& task, const Target& target, int threads) {
    const T instance(task, target);
    std::vector<Candidate> candidates;
    for (const typename T::Knobs& knobs : candidates_of(instance, threads))
      candidates.push_back(candidate_of(
          name, instance, knobs, instance.cycles(knobs, threads) / (target.gigahertz * 1e9)));
    return candidates;
  };
  return result;
}

}  // namespace onnxc
