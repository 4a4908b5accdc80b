#include "tuner/logged_choice.h"

#include <algorithm>
#include <cmath>

#include "backends/separate_stages.h"
#include "backends/templates.h"
#include "ir/weight_limits.h"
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

/// Turns `source` into a choice of the best estimate that has the same register tile. The
/// cost model has then made a part of the decision, so the result counts as estimated.
std::optional<Record> borrow_tile(const Workload& workload, Record source, const Target& target) {
  const auto found = std::ranges::find_if(workload.candidates, [&](const Candidate& candidate) {
    return is_competitive(candidate, workload) &&
           has_tile_of(candidate.config, source.config, target);
  });
  if (found == workload.candidates.end() || source.timing == Timing::Estimated) return std::nullopt;
  source.config = found->config;
  source.timing = Timing::Estimated;
  return source;
}

/// Finds the best choice for a fused task in which `problem` was a stage. If that choice holds a
/// config for each stage, the result has this stage's config in place of the whole one.
std::optional<Record> choice_as_stage(const Problem& problem, const Target& target,
                                      const TuningLog& log, std::optional<int> threads) {
  const Record* fused = best_choice_on(target, log.records_with_stage(problem), threads);
  if (fused == nullptr) return std::nullopt;
  Record choice = *fused;
  const std::vector<Problem>& stages = fused->signature.problem.stages;
  const size_t index = std::ranges::find(stages, problem) - stages.begin();
  if (index < fused->config.stages.size()) {
    choice.config = fused->config.stages[index];
    choice.template_versions = {fused->template_versions.at(1 + index)};
  }
  const KernelTemplate* family = find_template(target, choice.config.template_name);
  if (family == nullptr || family->version != choice.template_versions.front()) return std::nullopt;
  return choice;
}

/// Turns the result of `choice_as_stage` into a choice of one of the workload's candidates.
std::optional<Record> adapt_stage_choice(const Workload& workload, Record choice,
                                         const Target& target) {
  const Candidate* same = nullptr;
  if (has_hashed_stage(choice.config)) {
    same = find_hashed_stage(choice.config, workload.candidates);
  } else if (const auto found =
                 std::ranges::find(workload.candidates, choice.config, &Candidate::config);
             found != workload.candidates.end()) {
    same = &*found;
  }
  if (same == nullptr || !is_competitive(*same, workload))
    return borrow_tile(workload, std::move(choice), target);
  choice.config = same->config;
  return choice;
}

/// Finds what the log has for a stage, either from when it was a task of its own or from when it
/// was part of another fused task. If `must_build_stage`, the config is valid for the stage alone.
std::optional<Record> choice_for_stage(const Task& stage, bool must_build_stage,
                                       const Target& target, const TuningLog& log,
                                       std::optional<int> threads) {
  const TaskHistory history(log, target, stage);
  if (const Record* own = history.choice(threads)) return *own;
  std::optional<Record> choice = choice_as_stage(history.signature().problem, target, log, threads);
  if (!choice || !must_build_stage) return choice;
  const Workload alone{&stage, {}, candidates_for(stage, target, choice->threads)};
  return adapt_stage_choice(alone, std::move(*choice), target);
}

/// Serves a fused task from the choices for its stages. Those say nothing about whether fusing
/// pays, so the fallback decides that.
std::optional<Record> choice_from_stages(const Workload& workload, const Target& target,
                                         const TuningLog& log, std::optional<int> threads) {
  const std::vector<Task> stages = anchored_stages(*workload.task);
  Config config = workload.fallback().config;
  const bool is_separated = !config.stages.empty();
  std::optional<Record> of_heaviest;
  int64_t most_flops = -1;
  Timing least_timing = Timing::Measured;
  for (size_t index = 0; index < stages.size(); ++index) {
    std::optional<Record> choice =
        choice_for_stage(stages[index], is_separated, target, log, threads);
    if (is_separated) {
      if (choice) config.stages[index] = choice->config;
      // A stage that has knobs but no record is left to the cost model.
      if (!config.stages[index].knobs.empty())
        least_timing = std::min(least_timing, choice ? choice->timing : Timing::Estimated);
    } else if (choice) {
      choice = borrow_tile(workload, std::move(*choice), target);
    }
    if (choice && stages[index].flops() > most_flops) {
      of_heaviest = std::move(choice);
      most_flops = stages[index].flops();
    }
  }
  if (of_heaviest && is_separated) {
    of_heaviest->config = config;
    of_heaviest->timing = std::min(of_heaviest->timing, least_timing);
  }
  return of_heaviest;
}

/// Serves a GPU's fused task whose stages all have choices from when they were tasks. A GPU's
/// estimates are too rough to overrule timings, so timed stages stay apart. If a choice was only
/// estimated, today's best estimate takes its place.
std::optional<Record> choice_from_former_tasks(const Workload& workload, const Target& target,
                                               const TuningLog& log, std::optional<int> threads) {
  const auto apart = std::ranges::find_if(
      workload.candidates, [](const Candidate& one) { return !one.config.stages.empty(); });
  if (!target.gpu || apart == workload.candidates.end()) return std::nullopt;
  Config config = apart->config;
  std::optional<Record> least_trusted;
  for (size_t index = 0; const Task& stage : anchored_stages(*workload.task)) {
    const TaskHistory history(log, target, stage);
    const Record* own = history.choice(threads);
    if (own == nullptr) return std::nullopt;
    config.stages[index++] = own->config;
    if (!least_trusted || own->timing < least_trusted->timing) least_trusted = *own;
  }
  if (least_trusted)
    least_trusted->config =
        least_trusted->timing == Timing::Estimated ? workload.fallback().config : config;
  return least_trusted;
}

/// Returns the problem with Int16 activations in place of bytes.
Problem with_widened_bytes(Problem problem) {
  for (Problem& stage : problem.stages) stage = with_widened_bytes(std::move(stage));
  for (Problem::Tensor& tensor : problem.tensors)
    if ((tensor.type == "int8" || tensor.type == "uint8") && tensor.layout != "constant")
      tensor.type = "int16";
  return problem;
}

/// A CPU without a dot product has a layer's activations as bytes or as Int16, as the weights
/// allow. This serves the former from a choice for the latter. Its tile may not fit the registers
/// of short sums, and today's best estimate then takes its place.
std::optional<Record> choice_from_widened(const Workload& workload, const Problem& problem,
                                          const Target& target, const TuningLog& log,
                                          std::optional<int> threads) {
  const Problem widened = with_widened_bytes(problem);
  if (widened == problem || weight_limits(target).empty()) return std::nullopt;
  const Record* own = best_choice_on(target, log.records_of(widened), threads);
  std::optional<Record> choice =
      own != nullptr ? *own : choice_as_stage(widened, target, log, threads);
  if (!choice) return std::nullopt;
  if (std::optional<Record> adapted = adapt_stage_choice(workload, *choice, target)) return adapted;
  choice->config = workload.fallback().config;
  choice->timing = Timing::Estimated;
  return choice;
}

std::optional<Record> borrowed_choice(const Workload& workload, const Problem& problem,
                                      const Target& target, const TuningLog& log,
                                      std::optional<int> threads) {
  if (!problem.stages.empty()) {
    std::optional<Record> choice = choice_from_former_tasks(workload, target, log, threads);
    return choice ? choice : choice_from_stages(workload, target, log, threads);
  }
  std::optional<Record> choice = choice_as_stage(problem, target, log, threads);
  return choice ? adapt_stage_choice(workload, std::move(*choice), target) : std::nullopt;
}

}  // namespace

std::optional<Record> logged_choice(const Workload& workload, const TaskHistory& history,
                                    const Target& target, const TuningLog& log,
                                    std::optional<int> threads) {
  const Record* own = history.choice(threads);
  if (own != nullptr && own->timing == Timing::Measured) return *own;
  std::optional<Record> borrowed =
      borrowed_choice(workload, history.signature().problem, target, log, threads);
  if (!borrowed && own == nullptr)
    borrowed = choice_from_widened(workload, history.signature().problem, target, log, threads);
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
