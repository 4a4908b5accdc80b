#include "tuner/task_history.h"

#include <algorithm>

#include "backends/templates.h"
#include "tuner/kernel_hash.h"
#include "tuner/log_migration.h"

namespace onnxc {
namespace {

/// A logged config becomes usable once it is migrated and found valid for the task.
struct UsableConfig {
  Config config;
  std::vector<int> template_versions;
};

std::optional<UsableConfig> usable_config(const Config& logged, const Task& task,
                                          const Target& target) {
  Config config = has_hashed_stage(logged) ? with_stage_configs(logged, task, target) : logged;
  if (!is_valid(config, task, target)) return std::nullopt;
  std::vector<int> versions = template_versions(config, target);
  return UsableConfig{std::move(config), std::move(versions)};
}

}  // namespace

TaskHistory::TaskHistory(const TuningLog& log, const Target& target, const Task& task)
    : target_(target), task_(task), signature_(signature_of(task)) {
  const std::string target_name = target.name();
  std::map<Config, std::optional<UsableConfig>> by_logged_config;
  for (const Record* record : log.records_of(signature_.problem)) {
    if (record->target != target_name) continue;
    const auto [entry, is_new] = by_logged_config.try_emplace(record->config);
    std::optional<UsableConfig>& usable = entry->second;
    if (is_new) usable = usable_config(record->config, task, target);
    if (!usable) continue;
    if (has_hashed_stage(record->config)) {
      Record& migrated = migrated_.emplace_back(*record);
      migrated.config = usable->config;
      // Every template had version 1 for as long as logs were written in format 1.
      migrated.template_versions.resize(usable->template_versions.size(), 1);
      record = &migrated;
    }
    if (record->template_versions == usable->template_versions) records_.push_back(record);
  }
}

bool TaskHistory::is_current(const Record& record) const {
  // Another class of epilogue means another kernel, so such a record needs no lowering.
  if (record.kernel_hash.empty() || record.signature.epilogue != signature_.epilogue) return false;
  const auto [entry, is_new] = kernel_hashes_.try_emplace(record.config);
  if (is_new) entry->second = kernel_hash(task_, target_, record.config);
  return record.kernel_hash == entry->second;
}

/// A failure without a hash may be about today's kernel, so builds stay clear of its config. The
/// tuner does not count it as current, and may clear the config by choosing it again.
bool TaskHistory::failure_applies(const Record& failure) const {
  return failure.kernel_hash.empty() || is_current(failure);
}

bool TaskHistory::is_banned(const Config& config) const {
  return std::ranges::any_of(records_, [&](const Record* record) {
    return record->bans_kernel() && record->config == config && failure_applies(*record);
  });
}

const Record* TaskHistory::choose(std::span<const Record* const> records,
                                  std::optional<int> threads) const {
  const std::vector<const Record*> choices =
      latest_choices(records, [&](const Record& failure) { return failure_applies(failure); });
  if (choices.size() <= 1) return choices.empty() ? nullptr : choices.front();
  return *std::ranges::max_element(choices, {}, [&](const Record* choice) {
    // The key outlasts a change of the kernel, and the kernel outlasts a change of the printer.
    const bool is_own = choice->signature.key_hash == signature_.key_hash || is_current(*choice);
    return std::tuple(choice->timing, choice->threads == threads, is_own,
                      choice->signature.epilogue == signature_.epilogue);
  });
}

TaskHistory::EarlierRuns TaskHistory::earlier_runs(const Record& conditions) const {
  std::vector<const Record*> records = records_;
  std::erase_if(records,
                [&](const Record* record) { return !record->has_conditions_of(conditions); });
  const Record* best = choose(records, conditions.threads);
  std::erase_if(records, [&](const Record* record) { return !is_current(*record); });
  return {std::move(records), best != nullptr && is_current(*best)};
}

}  // namespace onnxc
