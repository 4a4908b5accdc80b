#include "tuner/select_configs.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "support/quote.h"
#include "tuner/logged_choice.h"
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

/// A lookup holds what the log offers one workload.
struct LogLookup {
  LogLookup(const Workload& of, const Target& target, const TuningLog& log,
            std::optional<int> threads)
      : workload(of), history(log, target, *of.task) {
    if (of.is_tunable()) choice = logged_choice(of, history, target, log, threads);
  }

  const Workload& workload;
  TaskHistory history;
  std::optional<Record> choice;
  /// Whether the log's first choice had to be given up because its weights are too large.
  bool is_over_budget = false;
};

/// Returns the fastest of the workload's working candidates among the trials that led to `choice`.
std::optional<Record> best_trial(const LogLookup& lookup, const Record& choice) {
  const Record* best = nullptr;
  for (const Record* record : lookup.history.records()) {
    const bool led_to_choice = record->kind == RecordKind::Trial &&
                               record->has_conditions_of(choice) &&
                               record->signature.key_hash == choice.signature.key_hash;
    if (led_to_choice && (best == nullptr || record->seconds < best->seconds) &&
        std::ranges::count(lookup.workload.candidates, record->config, &Candidate::config) > 0 &&
        !lookup.history.is_banned(record->config))
      best = record;
  }
  return best == nullptr ? std::nullopt : std::optional(*best);
}

/// A log that was tuned for a larger artifact or for another model may choose more weights than the
/// budget allows. Each choice that exceeds its workload's share then gives way to the best trial
/// within that share, or to the fallback.
void keep_within_budget(std::deque<LogLookup>& lookups, int64_t budget, const Target& target) {
  std::vector<int64_t> bytes;
  int64_t total = 0;
  for (const LogLookup& lookup : lookups) {
    const Config& config =
        lookup.choice ? lookup.choice->config : lookup.workload.fallback().config;
    total += bytes.emplace_back(extra_weight_bytes(lookup.workload, config, target));
  }
  if (total <= budget) return;
  for (size_t i = 0; i < lookups.size(); ++i) {
    LogLookup& lookup = lookups[i];
    lookup.is_over_budget = lookup.choice && bytes[i] > weight_share(lookup.workload);
    if (lookup.is_over_budget) lookup.choice = best_trial(lookup, *lookup.choice);
  }
}

/// Says why a workload has no choice, if there is more to say than that it was never tuned.
std::optional<std::string> explain_absence(const LogLookup& lookup, const Target& target,
                                           const TuningLog& log) {
  if (lookup.is_over_budget) return "The log's configs for them need a larger --max-size";
  const std::string path = log.path().string();
  if (std::error_code ignored; !std::filesystem::exists(log.path(), ignored))
    return fmt::format("There is no log at {}", path);
  const Record* for_other_target = nullptr;
  for (const Record* record : log.records_of(lookup.history.signature().problem)) {
    if (!record->is_choice()) continue;
    if (record->target == target.name())
      return fmt::format(
          "{} has configs for them that have since failed, or that this version of onnxc cannot "
          "build or finds too inexact for them",
          path);
    for_other_target = record;
  }
  if (for_other_target == nullptr) return std::nullopt;
  return fmt::format("{} has records for them, but for the target {}", path,
                     quote(for_other_target->target));
}

/// The findings are gathered over all workloads, so that the user gets one message of each kind.
struct Findings {
  size_t tunable = 0;
  double estimated_seconds = 0;
  std::vector<const Workload*> untuned;
  std::optional<std::string> why_untuned;
  size_t inherited = 0;
  size_t unmeasured = 0;
  std::set<std::string_view> unmeasured_timings;
  std::set<int> other_thread_counts;
};

/// The description takes at most four lines, however many tasks are untuned.
std::string describe_untuned(Findings& findings, const std::string& command) {
  constexpr size_t kMostListed = 3;
  std::vector<const Workload*>& untuned = findings.untuned;
  std::ranges::sort(untuned, {},
                    [](const Workload* one) { return std::pair(-one->estimated_seconds(), one); });
  double total_percent = 0;
  std::vector<std::string> listed;
  for (const Workload* workload : untuned) {
    const double percent = 100 * workload->estimated_seconds() / findings.estimated_seconds;
    total_percent += percent;
    if (listed.size() < kMostListed)
      listed.push_back(fmt::format("{} ({:.0f}%)", describe(*workload->task), percent));
  }
  if (untuned.size() > kMostListed)
    listed.push_back(fmt::format("and {} more", untuned.size() - kMostListed));
  const std::string reason = findings.why_untuned ? "\n  " + *findings.why_untuned + "." : "";
  return fmt::format(
      "{} of {} tunable tasks have no tuning record and use a fallback config; they take an "
      "estimated {:.0f}% of the time:\n  {}{}\n  To tune them: {}",
      untuned.size(), findings.tunable, total_percent, fmt::join(listed, ", "), reason, command);
}

void report(Findings& findings, const TuningLog& log, const SelectionOptions& options,
            Console& console) {
  if (const size_t found = findings.tunable - findings.untuned.size(); found > 0) {
    const std::string inherited =
        findings.inherited > 0 ? fmt::format(" ({} from similar tasks)", findings.inherited) : "";
    console.say(fmt::format("using the records in {} for {} of {} tunable tasks{}",
                            log.path().string(), found, findings.tunable, inherited));
  }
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

const Config& working_fallback(const Workload& workload, const TaskHistory& history) {
  for (const Candidate& candidate : workload.candidates)
    if (!history.is_banned(candidate.config)) return candidate.config;
  return workload.fallback().config;
}

std::vector<Selection> select_configs(const std::vector<Workload>& workloads, const Target& target,
                                      const TuningLog& log, const SelectionOptions& options,
                                      Console& console) {
  std::deque<LogLookup> lookups;
  for (const Workload& workload : workloads)
    lookups.emplace_back(workload, target, log, options.threads);
  keep_within_budget(lookups, options.weight_budget, target);

  std::vector<Selection> selections;
  Findings findings;
  for (const LogLookup& lookup : lookups) {
    const Workload& workload = lookup.workload;
    const std::optional<Record>& choice = lookup.choice;
    findings.estimated_seconds += workload.estimated_seconds();
    if (!workload.is_tunable()) {
      selections.push_back({workload.fallback().config, runtime::ConfigOrigin::Fixed});
      continue;
    }
    ++findings.tunable;
    if (!choice) {
      selections.push_back(
          {working_fallback(workload, lookup.history), runtime::ConfigOrigin::Fallback});
      findings.untuned.push_back(&workload);
      if (!findings.why_untuned) findings.why_untuned = explain_absence(lookup, target, log);
      continue;
    }
    selections.push_back({choice->config, origin_of(choice->timing)});
    if (choice->signature.key_hash != lookup.history.signature().key_hash) ++findings.inherited;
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
