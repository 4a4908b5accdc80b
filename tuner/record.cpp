#include "tuner/record.h"

#include <algorithm>
#include <array>

#include "backends/templates.h"
#include "support/shallow_json.h"
#include "targets/presets.h"
#include "targets/target_file.h"

namespace onnxc {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr std::array<std::string_view, 3> kTimingNames{"estimated", "simulated", "measured"};
constexpr std::array<std::string_view, 3> kRecordKindNames{"trial", "choice", "failure"};

/// Sets `value` to the enumerator that `text` names, and tells whether there is one.
template <typename Enumeration>
bool read_name(const Json& text, std::span<const std::string_view> names, Enumeration& value) {
  const auto found = std::ranges::find(names, text.get<std::string>());
  if (found != names.end()) value = static_cast<Enumeration>(found - names.begin());
  return found != names.end();
}

/// The library would round or wrap any other number.
bool is_integer_from(const Json& value, int least) {
  return value.is_number_integer() && value.get<double>() >= least &&
         value.get<double>() <= INT32_MAX;
}

bool holds_integers(const Json& values) {
  return std::ranges::all_of(values, [](const Json& value) {
    return value.is_number_integer() &&
           (!value.is_number_unsigned() || value.get<uint64_t>() <= INT64_MAX);
  });
}

bool has_sound_numbers(const Json& object) {
  return is_integer_from(object.at("format_version"), 1) &&
         is_integer_from(object.at("threads"), 1) &&
         is_integer_from(object.at("template_version"), 0) && holds_integers(object.at("config")) &&
         holds_integers(object.value("shape", Json::array()));
}

/// Logs of release 0.1.0 give two templates a knob that only repeats the target's register count.
void migrate(Config& config) {
  if (config.template_name == "fused_lines" || config.template_name == "separate_stages")
    config.knobs.erase("registers");
}

/// Nothing if a value is impossible. Throws Json::exception for a missing or mistyped field.
std::optional<Record> read_record(const Json& object) {
  if (!has_sound_numbers(object)) return std::nullopt;
  Record record{.target = object.at("target"),
                .device = object.at("device"),
                .threads = object.at("threads"),
                .task = object.at("task"),
                .key = object.at("key"),
                .config = {object.at("template"), object.at("config")},
                .template_version = object.at("template_version"),
                .shape = object.value("shape", Shape())};
  migrate(record.config);
  if (!read_name(object.at("record"), kRecordKindNames, record.kind) ||
      !read_name(object.at("timing"), kTimingNames, record.timing))
    return std::nullopt;
  if (record.kind == RecordKind::Failure) {
    record.message = object.at("message");
    if (!read_name(object.at("cause"), kFailureCauseNames, record.cause)) return std::nullopt;
    return record;
  }
  record.seconds = object.at("seconds");
  if (object.contains("ratio")) record.ratio = object["ratio"].get<double>();
  if (object.contains("target_fields")) record.target_json = object["target_fields"].dump();
  if (record.seconds <= 0 || record.ratio.value_or(1) <= 0) return std::nullopt;
  return record;
}

/// A Mali keeps its name when its driver has other limits or extensions than the usual ones.
bool is_told_by_name(const Target& target) {
  return has_builtin_name(target) && (!target.kind_traits().has_several_drivers ||
                                      to_json(target) == to_json(*find_target(target.name())));
}

}  // namespace

std::string_view to_string(Timing timing) { return kTimingNames.at(static_cast<size_t>(timing)); }

Record make_record(Record conditions, RecordKind kind, const Target& target, const Task& task,
                   const Config& config) {
  conditions.kind = kind;
  conditions.target = target.name();
  conditions.task = task.name;
  conditions.shape = task.result().type.shape;
  conditions.key = task.key();
  conditions.config = config;
  conditions.template_version = find_template(target, config.template_name)->version;
  if (kind == RecordKind::Choice && !is_told_by_name(target))
    conditions.target_json = to_json(target);
  return conditions;
}

std::string to_line(const Record& record) {
  Json object{{"format_version", kFormatVersion},
              {"record", kRecordKindNames.at(static_cast<size_t>(record.kind))},
              {"target", record.target},
              {"device", record.device},
              {"threads", record.threads},
              {"task", record.task},
              {"shape", record.shape},
              {"template", record.config.template_name},
              {"template_version", record.template_version},
              {"config", record.config.knobs}};
  if (record.kind == RecordKind::Failure) {
    object["cause"] = to_string(record.cause);
    object["message"] = record.message;
  } else {
    object["seconds"] = record.seconds;
    if (record.ratio) object["ratio"] = *record.ratio;
  }
  object["timing"] = to_string(record.timing);
  if (!record.target_json.empty()) object["target_fields"] = Json::parse(record.target_json);
  object["key"] = record.key;
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::variant<Record, UnreadableLine> parse_record(const std::string& line) {
  try {
    const Json object = parse_shallow_json(line, /*allows_comments=*/false);
    if (object.at("format_version").get<double>() > kFormatVersion)
      return UnreadableLine{"was written by a newer onnxc", /*is_newer=*/true};
    if (std::optional<Record> record = read_record(object)) return std::move(*record);
    return UnreadableLine{"has an impossible value"};
  } catch (const UserError&) {
    return UnreadableLine{"is cut short or is no JSON object"};
  } catch (const Json::exception&) {
    return UnreadableLine{"lacks a field, or has one of the wrong type"};
  }
}

const Record* best_choice(std::span<const Record* const> records, std::optional<int> threads) {
  const auto rank = [&](const Record* record) {
    return std::pair(record->timing, record->threads == threads);
  };
  const Record* best = nullptr;
  for (size_t i = 0; i < records.size(); ++i) {
    const Record* choice = records[i];
    if (!choice->is_choice() || (best != nullptr && rank(choice) < rank(best))) continue;
    const bool has_failed = std::ranges::any_of(records.subspan(i), [&](const Record* later) {
      return later->condemns_config() && later->config == choice->config &&
             (later->device == choice->device || later->timing > choice->timing);
    });
    if (!has_failed) best = choice;
  }
  return best;
}

}  // namespace onnxc
