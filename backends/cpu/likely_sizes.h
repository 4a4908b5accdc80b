#pragma once

// One config serves every size of an open task, so it is judged at several: the typical size, a
// smaller one and two larger ones.

#include <cmath>
#include <vector>

#include "backends/common/kernel_template.h"

namespace onnxc::cpu {

/// A task with its sizes fixed at values that runs are likely to have.
struct LikelyTask {
  Task task;
  double share = 0;  ///< The shares of a task's likely sizes add up to 1.
};

/// The typical size comes first. A task of fixed shape gives none.
std::vector<LikelyTask> at_likely_sizes(const Task& task);

/// Returns an extent's value at the largest of the likely sizes.
int64_t ample(const Extent& extent);

/// Does the work of `make_template`, but estimates an open task by the geometric mean of its times
/// at the likely sizes. All but the typical one only stand for the sizes around them, so a template
/// whose tiles may happen to fit one can say, in `luck`, how much slower it is on those.
template <typename T>
KernelTemplate make_template_for_likely_sizes(std::string_view name, int version,
                                              bool (*accepts)(const Task&) = T::accepts) {
  KernelTemplate result = make_template<T>(name, version, accepts);
  result.candidates = [name, of_fixed = result.candidates](const Task& task, const Target& target,
                                                           int threads) {
    const std::vector<LikelyTask> likely = at_likely_sizes(task);
    if (likely.empty()) return of_fixed(task, target, threads);
    const T open(task, target);
    const std::vector<typename T::Knobs> all = candidates_of(open, threads);
    std::vector<double> seconds(all.size(), 1 / (target.gigahertz * 1e9));
    for (const LikelyTask& one : likely) {
      const T instance(one.task, target);
      for (size_t i = 0; i < all.size(); ++i) {
        double cycles = instance.cycles(all[i], threads);
        if constexpr (requires { &T::luck; })
          if (&one != &likely.front()) cycles *= open.luck(all[i], one.task);
        seconds[i] *= std::pow(cycles, one.share);
      }
    }
    const T typical(likely.front().task, target);
    std::vector<Candidate> candidates;
    candidates.reserve(all.size());
    for (size_t i = 0; i < all.size(); ++i)
      candidates.push_back(candidate_of(name, typical, all[i], seconds[i]));
    return candidates;
  };
  return result;
}

}  // namespace onnxc::cpu
