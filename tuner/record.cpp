#include "tuner/record.h"

#include <algorithm>
#include <map>
#include <set>

#include "backends/templates.h"
#include "targets/presets.h"
#include "targets/target_file.h"
#include "tuner/kernel_hash.h"

namespace onnxc {
namespace {

/// Whether the target's name describes it fully. A Mali's may not, since it keeps its name when its
/// driver has other limits or extensions than the usual ones.
bool is_described_by_name(const Target& target) {
  return has_builtin_name(target) && (!target.kind_traits().has_several_drivers ||
                                      to_json(target) == to_json(*find_target(target.name())));
}

}  // namespace

TaskSignature signature_of(const Task& task) {
  return {hash_of_key(task.key()), epilogue_of(task), problem_of(task)};
}

std::vector<int> template_versions(const Config& config, const Target& target) {
  std::vector<int> versions{find_template(target, config.template_name)->version};
  for (const Config& stage : config.stages)
    versions.push_back(find_template(target, stage.template_name)->version);
  return versions;
}

Record make_record(Record conditions, RecordKind kind, const Target& target, const Task& task,
                   const Config& config) {
  conditions.kind = kind;
  conditions.target = target.name();
  conditions.task = task.name;
  conditions.shape = typical(task.result().type.shape);
  conditions.signature = signature_of(task);
  conditions.kernel_hash = kernel_hash(task, target, config);
  conditions.config = config;
  conditions.template_versions = template_versions(config, target);
  if (kind == RecordKind::Choice && !is_described_by_name(target))
    conditions.target_json = to_json(target);
  return conditions;
}

std::vector<const Record*> latest_choices(std::span<const Record* const> records,
                                          const std::function<bool(const Record&)>& still_applies) {
  std::vector<const Record*> choices;
  std::set<std::tuple<std::string_view, Timing, int>> settled;
  std::map<Config, std::vector<const Record*>> later_failures;
  for (size_t index = records.size(); index-- > 0;) {
    const Record* record = records[index];
    if (record->bans_kernel()) later_failures[record->config].push_back(record);
    const std::tuple<std::string_view, Timing, int> group(record->signature.key_hash,
                                                          record->timing, record->threads);
    if (!record->is_choice() || settled.contains(group)) continue;
    const auto overrules = [&](const Record* failure) {
      return (failure->device == record->device || failure->timing > record->timing) &&
             still_applies(*failure);
    };
    if (std::ranges::any_of(later_failures[record->config], overrules)) continue;
    settled.insert(group);
    choices.push_back(record);
  }
  return choices;
}

const Record* best_choice(std::span<const Record* const> records, std::optional<int> threads) {
  const std::vector<const Record*> choices =
      latest_choices(records, [](const Record&) { return true; });
  const auto best = std::ranges::max_element(choices, {}, [&](const Record* choice) {
    return std::pair(choice->timing, choice->threads == threads);
  });
  return best == choices.end() ? nullptr : *best;
}

}  // namespace onnxc
