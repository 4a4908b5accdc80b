#include "tuner/logged_choice.h"

#include <algorithm>
#include <cmath>

#include "backends/separate_stages.h"
#include "backends/templates.h"
#include "tuner/log_migration.h"

namespace onnxc {
namespace {

/// Returns the `best_choice` on a target among records that may be of several tasks and targets.
const Record* best_choice_on(const Target& target, std::vector<const Record*> records,
                             std::optional<int> threads) {
  const std::string name = target.name();
  std::erase_if(records, [&](const Record* record) { return record->target != name; });
  return best_choice(records, threads);
}

/// Whether two configs, which may be of different templates, describe the same register tile. They
/// do if they have such knobs in common and agree in all of them. Knobs without a limit count parts
/// of a tensor, and are ignored since each template divides its work differently.
bool has_tile_of(const Config& config, const Config& other, const Target& target) {
  bool has_common_knob = false;
  for (const KnobLimits& knob : find_template(target, config.template_name)->knobs) {
    const auto theirs = other.knobs.find(std::string(knob.name));
    if (theirs == other.knobs.end() || knob.max == kNoLimit) continue;
    if (theirs->second != config.knobs.at(theirs->first)) return false;
    has_common_knob = true;
  }
  return has_common_knob;
}

/// Whether a config that was chosen in other surroundings may stand in for the fallback. The limit
/// keeps a record from making a build much slower than it would be without a log.
bool is_competitive(const Candidate& candidate, const Workload& workload) {
  constexpr double kSlowestBorrowed = 1.25;
  return candidate.estimated_seconds <= kSlowestBorrowed * workload.fallback().estimated_seconds;
}

/// Turns `source` into a choice of the best estimate that has the register tile of `tiled`. The
/// cost model has then made a part of the decision, so the result counts as estimated.
std::optional<Record> borrow_tile(const Workload& workload, const Config& tiled, Record source,
                                  const Target& target) {
  const auto found = std::ranges::find_if(workload.candidates, [&](const Candidate& candidate) {
    return is_competitive(candidate, workload) && has_tile_of(candidate.config, tiled, target);
  });
  if (found == workload.candidates.end() || source.timing == Timing::Estimated) return std::nullopt;
  source.config = found->config;
  source.timing = Timing::Estimated;
  return source;
}

/// Serves a fused task from the choices for its stages. Those say nothing about whether fusing
/// pays, so the fallback decides that.
std::optional<Record> choice_from_stages(const Workload& workload, const Target& target,
                                         const TuningLog& log, std::optional<int> threads) {
  const std::vector<Task> stages = anchored_stages(*workload.task);
  Config config = workload.fallback().config;
  const bool is_separated = !config.stages.empty();
  std::optional<Record> result;
  int64_t most_flops = -1;
  Timing least_timing = Timing::Measured;
  for (size_t index = 0; index < stages.size(); ++index) {
    const TaskHistory history(log, target, stages[index]);
    const Record* choice = history.choice(threads);
    if (choice == nullptr) {
      if (is_separated && !config.stages[index].knobs.empty()) least_timing = Timing::Estimated;
      continue;
    }
    least_timing = std::min(least_timing, choice->timing);
    if (is_separated) config.stages[index] = choice->config;
    // The heaviest stage that lends something speaks for the task.
    if (stages[index].flops() <= most_flops) continue;
    if (auto lent =
            is_separated ? *choice : borrow_tile(workload, choice->config, *choice, target)) {
      result = std::move(lent);
      most_flops = stages[index].flops();
    }
  }
  if (result && is_separated) {
    result->config = config;
    result->timing = least_timing;
  }
  return result;
}

/// Serves a plain task from the choice for a fused task in which its problem was a stage.
std::optional<Record> choice_from_fused_task(const Workload& workload, const Problem& problem,
                                             const Target& target, const TuningLog& log,
                                             std::optional<int> threads) {
  const Record* fused = best_choice_on(target, log.records_with_stage(problem), threads);
  if (fused == nullptr) return std::nullopt;
  const std::vector<Problem>& stages = fused->signature.problem.stages;
  const size_t index = std::ranges::find(stages, problem) - stages.begin();

  const Config* config = &fused->config;
  const Candidate* same = nullptr;
  if (has_hashed_stage(*config)) {
    same = find_hashed_stage(*config, workload.candidates);
  } else if (index < config->stages.size()) {
    config = &config->stages[index];
    const auto found = std::ranges::find(workload.candidates, *config, &Candidate::config);
    if (found != workload.candidates.end()) same = &*found;
  }
  if (same == nullptr || !is_competitive(*same, workload))
    return borrow_tile(workload, *config, *fused, target);
  Record choice = *fused;
  choice.config = same->config;
  return choice;
}

}  // namespace

std::optional<Record> logged_choice(const Workload& workload, const TaskHistory& history,
                                    const Target& target, const TuningLog& log,
                                    std::optional<int> threads) {
  const Record* own = history.choice(threads);
  if (own != nullptr && own->timing == Timing::Measured) return *own;
  std::optional<Record> borrowed =
      workload.task->stages.empty()
          ? choice_from_fused_task(workload, history.signature().problem, target, log, threads)
          : choice_from_stages(workload, target, log, threads);
  const bool is_better = borrowed && (own == nullptr || borrowed->timing > own->timing);
  if (is_better && !history.is_banned(borrowed->config)) return borrowed;
  return own == nullptr ? std::nullopt : std::optional(*own);
}

std::optional<Config> nearest_choice(const Task& task, const Target& target, const TuningLog& log,
                                     int threads) {
  const Problem problem = problem_of(task);
  std::optional<Config> nearest;
  double least_distance = INFINITY;
  for (const Problem* other : log.problems()) {
    const std::optional<double> apart = distance(problem, *other);
    if (!apart || *apart >= least_distance || *other == problem) continue;
    const Record* choice = best_choice_on(target, log.records_of(*other), threads);
    if (choice == nullptr || choice->timing == Timing::Estimated ||
        !is_valid(choice->config, task, target))
      continue;
    nearest = choice->config;
    least_distance = *apart;
  }
  return nearest;
}

}  // namespace onnxc
