#include "driver/tuning/final_round.h"

#include <algorithm>
#include <chrono>
#include <sstream>

#include "driver/artifact/build_artifact.h"
#include "driver/artifact/loaded_model.h"

namespace onnxc {
namespace {

constexpr size_t kFewestTurns = 3;
/// This share of the timing budget decides between configs. The rest measures the times that the
/// user is told.
constexpr double kShareForChoosing = 0.75;

/// Returns the seconds of each task in one run of each variant, after a run that warms the caches.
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

/// A turn runs the tuned model and then the untuned one. Each turn has the seconds of every task.
struct Turns {
  std::vector<std::vector<double>> tuned;
  std::vector<std::vector<double>> untuned;
};

Turns take_turns(LoadedModel& tuned, LoadedModel& untuned, double seconds) {
  // The first runs are discarded, because a driver may compile kernels then.
  time_tasks(tuned);
  time_tasks(untuned);
  const runtime::Deadline end = runtime::deadline_after(seconds);
  Turns turns;
  while (std::chrono::steady_clock::now() < end) {
    turns.tuned.push_back(time_tasks(tuned));
    turns.untuned.push_back(time_tasks(untuned));
    throw_if_interrupted();
  }
  return turns;
}

/// Returns a workload's time over the turns. Noise only ever adds time, so the lower quartile is
/// steadier than the median.
double usual_seconds(const std::vector<std::vector<double>>& turns, const Workload& workload) {
  std::vector<double> totals;
  for (const std::vector<double>& tasks : turns) {
    totals.push_back(0);
    for (const size_t position : workload.positions) totals.back() += tasks.at(position);
  }
  const auto quartile = totals.begin() + std::ssize(totals) / 4;
  std::ranges::nth_element(totals, quartile);
  return *quartile;
}

/// Returns the configs that a build from the log would take now.
std::vector<Selection> current_selections(const FinalRound& round, const TuningLog& log) {
  std::ostringstream unheard;  // The real build prints these warnings later.
  Console quiet(unheard);
  return select_configs(round.workloads, round.target, log,
                        {.threads = round.threads, .weight_budget = round.weight_budget}, quiet);
}

bool have_same_configs(const std::vector<Selection>& some, const std::vector<Selection>& others) {
  return std::ranges::equal(some, others, {}, &Selection::config, &Selection::config);
}

LoadedModel build_and_load(const FinalRound& round, const std::vector<Selection>& selections,
                           Device& device) {
  // The timeout lets a slow board build the model and run it twice.
  double timeout = 300;
  for (const Workload& workload : round.workloads)
    timeout += 4e-8 * static_cast<double>(workload.task->flops()) *
               static_cast<double>(workload.positions.size());
  StepLog steps;
  return {device, build_artifact(round.variants, round.workloads, selections, round.target, steps),
          round.threads, timeout};
}

/// Returns log records that choose the fallback, for the workloads where the turns have shown it to
/// be no slower.
std::vector<Record> corrections_from(const Turns& turns, const FinalRound& round,
                                     const std::vector<Selection>& chosen,
                                     const std::vector<Selection>& fallbacks, Device& device) {
  std::vector<Record> corrections;
  for (size_t i = 0; i < round.workloads.size(); ++i) {
    const Workload& workload = round.workloads[i];
    const double tuned = usual_seconds(turns.tuned, workload);
    const double untuned = usual_seconds(turns.untuned, workload);
    // A task takes no time if it is in a branch that the made-up inputs do not reach.
    if (chosen[i].config == fallbacks[i].config || tuned < untuned || untuned == 0) continue;
    const Record timed{.device = device.processor(round.target.backend()).name,
                       .threads = round.threads,
                       .seconds = untuned / static_cast<double>(workload.positions.size()),
                       .timing = Timing::Measured,
                       .ratio = untuned / tuned};
    corrections.push_back(
        make_record(timed, RecordKind::Choice, round.target, *workload.task, fallbacks[i].config));
  }
  return corrections;
}

/// Returns the total seconds of one run of each variant.
double time_variants(LoadedModel& model) {
  double seconds = 0;
  for (uint32_t variant = 0; variant < model.manifest().variants.size(); ++variant) {
    model.select(variant);
    seconds += model.time_one_run();
  }
  return seconds;
}

double median_ms(std::vector<double> seconds) {
  const auto middle = seconds.begin() + std::ssize(seconds) / 2;
  std::ranges::nth_element(seconds, middle);
  return 1e3 * *middle;
}

void tell_whole_times(LoadedModel& tuned, LoadedModel& untuned, double seconds, Console& console) {
  const runtime::Deadline end = runtime::deadline_after(seconds);
  std::vector<double> tuned_runs;
  std::vector<double> untuned_runs;
  while (tuned_runs.size() < kFewestTurns || std::chrono::steady_clock::now() < end) {
    tuned_runs.push_back(time_variants(tuned));
    untuned_runs.push_back(time_variants(untuned));
    throw_if_interrupted();
  }
  const size_t variants = tuned.manifest().variants.size();
  console.say(fmt::format("the whole model takes {:.3g} ms tuned and {:.3g} ms untuned{}",
                          median_ms(tuned_runs), median_ms(untuned_runs),
                          variants > 1 ? fmt::format(", summed over {} variants", variants) : ""));
}

constexpr std::string_view kNothingFaster =
    "no config has beaten the untuned ones, so the model is as fast as without tuning";

void correct_and_time(const FinalRound& round, Device& device, TuningLog& log, Console& console) {
  const std::vector<Selection> chosen = current_selections(round, log);
  std::vector<Selection> fallbacks;
  fallbacks.reserve(chosen.size());
  for (const Workload& workload : round.workloads)
    fallbacks.push_back(
        {working_fallback(workload, TaskHistory(log, round.target, *workload.task))});
  if (have_same_configs(chosen, fallbacks)) return console.say(kNothingFaster);

  LoadedModel tuned = build_and_load(round, chosen, device);
  LoadedModel untuned = build_and_load(round, fallbacks, device);
  const Turns turns = take_turns(tuned, untuned, kShareForChoosing * round.seconds);
  if (turns.tuned.size() < kFewestTurns)
    return console.note(
        "there was too little time to time the whole model, so the trials alone decide");

  const double seconds = (1 - kShareForChoosing) * round.seconds;
  const std::vector<Record> corrections = corrections_from(turns, round, chosen, fallbacks, device);
  if (corrections.empty()) return tell_whole_times(tuned, untuned, seconds, console);
  log.append(corrections);
  const std::vector<Selection> corrected = current_selections(round, log);
  if (have_same_configs(corrected, fallbacks)) return console.say(kNothingFaster);
  tuned.release();  // A board may lack room for three models.
  LoadedModel final_model = build_and_load(round, corrected, device);
  tell_whole_times(final_model, untuned, seconds, console);
}

}  // namespace

void run_final_round(const FinalRound& round, Device& device, TuningLog& log, Console& console) {
  try {
    correct_and_time(round, device, log, console);
  } catch (const DeviceFailure& failure) {
    console.note(fmt::format("the whole model could not be timed, so the log stays as it is: {}",
                             failure.what()));
  }
}

}  // namespace onnxc
