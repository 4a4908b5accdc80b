#include "tuner/neighbours.h"

#include "backends/templates.h"
#include "tuner/weight_budget.h"

namespace onnxc {
namespace {

std::vector<Config> one_step_from(const Config& config) {
  // Small knobs count registers, where each one matters. Large ones count parts of a tensor.
  constexpr int64_t kLargestSmallKnob = 8;
  std::vector<Config> all;
  for (const auto& [name, value] : config.knobs) {
    const bool is_small = value <= kLargestSmallKnob;
    all.emplace_back(config).knobs[name] = is_small ? value - 1 : value * 2 / 3;
    all.emplace_back(config).knobs[name] = is_small ? value + 1 : value * 3 / 2;
  }
  for (size_t stage = 0; stage < config.stages.size(); ++stage)
    for (Config& of_stage : one_step_from(config.stages[stage]))
      all.emplace_back(config).stages[stage] = std::move(of_stage);
  return all;
}

}  // namespace

std::vector<Config> neighbours_of(const Config& config, const Workload& workload,
                                  const Target& target) {
  const int64_t extra_bytes = extra_weight_bytes(workload, config, target);
  std::vector<Config> neighbours = one_step_from(config);
  std::erase_if(neighbours, [&](const Config& one) {
    return !is_valid(one, *workload.task, target) ||
           extra_weight_bytes(workload, one, target) != extra_bytes;
  });
  return neighbours;
}

}  // namespace onnxc
