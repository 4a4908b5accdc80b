#include "driver/reports/tuning_curves.h"

#include <map>

namespace onnxc {
namespace {

/// As in the tuner, a trial that was timed in turns with the best so far counts by its ratio, so
/// that a change in the machine's speed does not look like progress.
std::vector<TuningCurve::Trial> replay_trials(const std::vector<const Record*>& records,
                                              const Record& choice) {
  std::vector<TuningCurve::Trial> trials;
  // A config whose kernel has changed is a new point on the curve.
  std::map<std::pair<Config, std::string>, double> first_ms;
  std::optional<double> best_ms;
  for (const Record* record : records) {
    if (!record->has_conditions_of(choice)) continue;
    if (record->kind == RecordKind::Failure) {
      trials.push_back({record->config, std::nullopt});
      continue;
    }
    const double ms = record->ratio && best_ms ? *best_ms * *record->ratio : record->seconds * 1e3;
    const auto [entry, is_new] = first_ms.try_emplace({record->config, record->kernel_hash}, ms);
    if (is_new) trials.push_back({record->config, ms});
    if (record->is_choice()) best_ms = entry->second;
  }
  return trials;
}

}  // namespace

std::vector<TuningCurve> tuning_curves(const Profile& profile, const TuningLog& log) {
  std::map<std::string, std::vector<const Record*>> by_key_hash;
  for (const Record& record : log.records())
    if (record.target == profile.target) by_key_hash[record.signature.key_hash].push_back(&record);

  std::vector<TuningCurve> curves;
  for (size_t i = 0; i < profile.layers.size(); ++i) {
    const auto records = by_key_hash.extract(profile.layers[i].layer.info.key_hash);
    const Record* choice = records ? best_choice(records.mapped(), profile.threads) : nullptr;
    if (choice != nullptr && choice->timing != Timing::Estimated)
      curves.push_back({i, choice->timing, replay_trials(records.mapped(), *choice)});
  }
  return curves;
}

}  // namespace onnxc
