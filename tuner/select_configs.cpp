#include "tuner/select_configs.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "tuner/weight_budget.h"

namespace onnxc {
namespace {

runtime::ConfigOrigin origin_of(Timing timing) {
  switch (timing) {
    case Timing::Estimated: return runtime::ConfigOrigin::Estimated;
    case Timing::Simulated: return runtime::ConfigOrigin::Simulated;
    case Timing::Measured: return runtime::ConfigOrigin::Measured;
  }
  throw InternalError("unknown timing");
}

/// The fastest of the workload's working candidates among the trials that led to `choice`.
std::optional<Record> best_trial(const Workload& workload, const Record& choice,
                                 const Target& target, const TuningLog& log) {
  const std::set<Config> failed = log.failed_configs(target, *workload.task);
  std::optional<Record> best;
  for (const Record* record : log.records_for(target, *workload.task)) {
    const bool is_alike = record->kind == RecordKind::Trial && record->has_conditions_of(choice);
    if (is_alike && !failed.contains(record->config) &&
        (!best || record->seconds < best->seconds) &&
        std::ranges::count(workload.candidates, record->config, &Candidate::config) > 0)
      best = *record;
  }
  return best;
}

/// The log's choices. If it was tuned for a larger artifact or another model, and they pass the
/// budget, those that pass their workload's share give way to a trial within it, or to nothing.
std::vector<std::optional<Record>> choices_within_budget(const std::vector<Workload>& workloads,
                                                         const Target& target, const TuningLog& log,
                                                         const SelectionOptions& options) {
  std::vector<std::optional<Record>> choices;
  std::vector<int64_t> bytes;
  for (const Workload& workload : workloads) {
    choices.push_back(workload.is_tunable()
                          ? log.choice_for(target, *workload.task, options.threads)
                          : std::nullopt);
    bytes.push_back(extra_weight_bytes(
        workload, choices.back() ? choices.back()->config : workload.fallback().config, target));
  }
  if (std::reduce(bytes.begin(), bytes.end()) <= options.weight_budget) return choices;
  for (size_t i = 0; i < workloads.size(); ++i) {
    const Workload& workload = workloads[i];
    const int64_t share = std::ranges::max(workload.candidates, {}, &Candidate::extra_weight_bytes)
                              .extra_weight_bytes;
    if (bytes[i] > share * std::ssize(workload.positions))
      choices[i] = best_trial(workload, *choices[i], target, log);
  }
  return choices;
}

/// What a selection found, for the user.
struct Findings {
  size_t tunable = 0;
  double estimated_seconds = 0;
  std::vector<const Workload*> untuned;
  std::optional<std::string> why_untuned;
  size_t unmeasured = 0;
  std::set<std::string_view> unmeasured_timings;
  std::set<int> other_thread_counts;
};

std::string describe_untuned(Findings& findings, const std::string& command) {
  constexpr size_t kMostListed = 6;
  std::vector<const Workload*>& untuned = findings.untuned;
  std::ranges::sort(untuned, {},
                    [](const Workload* one) { return std::pair(-one->estimated_seconds(), one); });
  double seconds = 0;
  std::string list;
  for (size_t i = 0; i < untuned.size(); ++i) {
    seconds += untuned[i]->estimated_seconds();
    if (i < kMostListed)
      list += fmt::format("\n  {:3.0f}%  {}",
                          100 * untuned[i]->estimated_seconds() / findings.estimated_seconds,
                          describe(*untuned[i]->task));
  }
  if (untuned.size() > kMostListed)
    list += fmt::format("\n        and {} more", untuned.size() - kMostListed);
  if (findings.why_untuned) list += fmt::format("\n  {}.", *findings.why_untuned);
  return fmt::format(
      "{} of {} tunable tasks have no tuning record and use a fallback config; they take an "
      "estimated {:.0f}% of the time:{}\n  To tune them: {}",
      untuned.size(), findings.tunable, 100 * seconds / findings.estimated_seconds, list, command);
}

void report(Findings& findings, const TuningLog& log, const SelectionOptions& options,
            Console& console) {
  if (const size_t found = findings.tunable - findings.untuned.size(); found > 0)
    console.say(fmt::format("using the records in {} for {} of {} tunable tasks",
                            log.path().string(), found, findings.tunable));
  if (!findings.other_thread_counts.empty())
    console.note(
        fmt::format("some records were tuned with --threads {}, not {}; they serve, and tuning "
                    "again may gain a little",
                    fmt::join(findings.other_thread_counts, " or "), *options.threads));
  if (!findings.untuned.empty()) {
    const std::string message = describe_untuned(findings, options.tuning_command);
    if (options.strict) throw UserError("--strict: {}", message);
    console.warn(message);
  }
  if (findings.unmeasured > 0) {
    const std::string message = fmt::format(
        "the configs of {} of {} tunable tasks were {}, not measured; to measure them, use --tune "
        "with --device set to the real hardware",
        findings.unmeasured, findings.tunable, fmt::join(findings.unmeasured_timings, " or "));
    if (options.strict) throw UserError("--strict: {}", message);
    console.note(message);
  }
}

}  // namespace

const Config& working_fallback(const Workload& workload, const Target& target,
                               const TuningLog& log) {
  const std::set<Config> failed = log.failed_configs(target, *workload.task);
  for (const Candidate& candidate : workload.candidates)
    if (!failed.contains(candidate.config)) return candidate.config;
  return workload.fallback().config;
}

std::vector<Selection> select_configs(const std::vector<Workload>& workloads, const Target& target,
                                      const TuningLog& log, const SelectionOptions& options,
                                      Console& console) {
  std::vector<Selection> selections;
  Findings findings;
  const std::vector<std::optional<Record>> choices =
      choices_within_budget(workloads, target, log, options);
  for (const Workload& workload : workloads) {
    findings.estimated_seconds += workload.estimated_seconds();
    if (!workload.is_tunable()) {
      selections.push_back({workload.fallback().config, runtime::ConfigOrigin::Fixed});
      continue;
    }
    ++findings.tunable;
    const std::optional<Record>& choice = choices[selections.size()];
    if (!choice) {
      selections.push_back(
          {working_fallback(workload, target, log), runtime::ConfigOrigin::Fallback});
      findings.untuned.push_back(&workload);
      if (!findings.why_untuned)
        findings.why_untuned = log.choice_for(target, *workload.task, options.threads)
                                   ? "The log's configs for them need a larger --max-size"
                                   : log.explain_absence(target, *workload.task);
      continue;
    }
    selections.push_back({choice->config, origin_of(choice->timing)});
    if (options.threads && choice->threads != options.threads)
      findings.other_thread_counts.insert(choice->threads);
    if (choice->timing != Timing::Measured) {
      ++findings.unmeasured;
      findings.unmeasured_timings.insert(to_string(choice->timing));
    }
  }
  report(findings, log, options, console);
  return selections;
}

}  // namespace onnxc
