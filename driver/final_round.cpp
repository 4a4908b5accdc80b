#include "driver/final_round.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "driver/build_artifact.h"
#include "driver/loaded_model.h"

namespace onnxc {
namespace {

constexpr size_t kFewestTurns = 3;

/// The seconds of each task in one run of each variant, after a run that warms the caches.
std::vector<double> time_tasks(LoadedModel& model) {
  std::vector<double> seconds;
  for (uint32_t variant = 0; variant < model.manifest().variants.size(); ++variant) {
    model.select(variant);
    const std::vector<uint64_t> launches = model.time_launches(2).launch_nanoseconds.at(1);
    double of_task = 0;
    for (size_t i = 0; i < launches.size(); ++i) {
      of_task += 1e-9 * static_cast<double>(launches[i]);
      if (model.variant().launches[i].layer) seconds.push_back(std::exchange(of_task, 0));
    }
  }
  return seconds;
}

/// For each turn, the seconds of each task.
struct Turns {
  std::vector<std::vector<double>> tuned;
  std::vector<std::vector<double>> untuned;
};

Turns take_turns(LoadedModel& tuned, LoadedModel& untuned, double seconds) {
  // A driver may compile at the first run.
  time_tasks(tuned);
  time_tasks(untuned);
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  Turns turns;
  while (std::chrono::steady_clock::now() < end) {
    turns.tuned.push_back(time_tasks(tuned));
    turns.untuned.push_back(time_tasks(untuned));
    throw_if_interrupted();
  }
  return turns;
}

/// Noise only ever adds time, so the lower quartile is steadier than the median.
double usual_seconds(const std::vector<std::vector<double>>& turns, const Workload& workload) {
  std::vector<double> sums;
  for (const std::vector<double>& tasks : turns) {
    sums.push_back(0);
    for (const size_t position : workload.positions) sums.back() += tasks.at(position);
  }
  const auto quartile = sums.begin() + std::ssize(sums) / 4;
  std::ranges::nth_element(sums, quartile);
  return std::max(*quartile, 1e-9);
}

}  // namespace

void run_final_round(std::span<const ModelVariant> variants, const std::vector<Workload>& workloads,
                     const Target& target, Device& device, int threads, double seconds,
                     TuningLog& log, Console& console) {
  std::vector<Selection> chosen;
  std::vector<Selection> fallbacks;
  for (const Workload& workload : workloads) {
    const std::optional<Record> choice = log.choice_for(target, *workload.task, threads);
    fallbacks.push_back({working_fallback(workload, target, log)});
    chosen.push_back(choice ? Selection{choice->config} : fallbacks.back());
  }
  if (std::ranges::equal(chosen, fallbacks, {}, &Selection::config, &Selection::config)) return;

  // Time enough for a slow board to build the model and to run it twice.
  double timeout = 300;
  for (const Workload& workload : workloads)
    timeout += 4e-8 * static_cast<double>(workload.task->flops()) *
               static_cast<double>(workload.positions.size());
  Turns turns;
  try {
    StageLog stages;
    LoadedModel tuned(device, build_artifact(variants, workloads, chosen, target, stages), threads,
                      timeout);
    LoadedModel untuned(device, build_artifact(variants, workloads, fallbacks, target, stages),
                        threads, timeout);
    turns = take_turns(tuned, untuned, seconds);
  } catch (const DeviceFailure& failure) {
    return console.note(fmt::format(
        "the whole model could not be timed, so the trials alone decide: {}", failure.what()));
  }

  if (turns.tuned.size() < kFewestTurns)
    return console.note(
        "there was too little time to time the whole model, so the trials alone decide");

  double best_total = 0;
  double untuned_total = 0;
  std::vector<Record> corrections;
  for (size_t i = 0; i < workloads.size(); ++i) {
    const double tuned = usual_seconds(turns.tuned, workloads[i]);
    const double untuned = usual_seconds(turns.untuned, workloads[i]);
    const bool differs = chosen[i].config != fallbacks[i].config;
    untuned_total += untuned;
    best_total += differs ? std::min(tuned, untuned) : untuned;
    if (!differs || tuned < untuned) continue;
    const Record timed{.device = device.processor(target.backend()).name,
                       .threads = threads,
                       .seconds = untuned / static_cast<double>(workloads[i].positions.size()),
                       .timing = Timing::Measured,
                       .ratio = untuned / tuned};
    corrections.push_back(
        make_record(timed, RecordKind::Choice, target, *workloads[i].task, fallbacks[i].config));
  }
  if (!corrections.empty()) log.append(corrections);
  console.say(fmt::format("the whole model takes {:.3g} ms tuned and {:.3g} ms untuned",
                          1e3 * best_total, 1e3 * untuned_total));
}

}  // namespace onnxc
