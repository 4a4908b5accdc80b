#include "tuner/tuning_log.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "backends/templates.h"
#include "ir/printer.h"

namespace onnxc {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr std::array<std::string_view, 3> kTimingNames{"estimated", "simulated", "measured"};
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string to_line(const Record& record) {
  const Json object{{"format_version", kFormatVersion},
                    {"record", record.is_choice ? "choice" : "trial"},
                    {"target", record.target},
                    {"device", record.device},
                    {"threads", record.threads},
                    {"task", record.task},
                    {"template", record.config.template_name},
                    {"template_version", record.template_version},
                    {"config", record.config.knobs},
                    {"seconds", record.seconds},
                    {"timing", to_string(record.timing)},
                    {"key", record.key}};
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

/// The record, or why the line is none.
std::variant<Record, std::string_view> parse_line(const std::string& line) {
  const Json object = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return "is cut short or is no JSON object";
  try {
    if (object.at("format_version").get<int>() > kFormatVersion)
      return "was written by a newer onnxc";
    const auto timing = std::ranges::find(kTimingNames, object.at("timing").get<std::string>());
    const auto kind = object.at("record").get<std::string>();
    Record record{.is_choice = kind == "choice",
                  .target = object.at("target"),
                  .device = object.at("device"),
                  .threads = object.at("threads"),
                  .task = object.at("task"),
                  .key = object.at("key"),
                  .config = {object.at("template"), object.at("config")},
                  .template_version = object.at("template_version"),
                  .seconds = object.at("seconds"),
                  .timing = static_cast<Timing>(timing - kTimingNames.begin())};
    if (timing == kTimingNames.end() || (kind != "choice" && kind != "trial") ||
        record.threads < 1 || record.seconds <= 0)
      return "has an impossible value";
    return record;
  } catch (const Json::exception&) {
    return "lacks a field, or has one of the wrong type";
  }
}

/// Adds `text` to the file, after ending a last line that was cut short.
void append_text(const std::filesystem::path& path, std::string text) {
  std::error_code ignored;  // Opening the file tells the cause.
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), ignored);
  const int file = open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  bool written = file >= 0;
  if (written) {
    flock(file, LOCK_EX);  // Against other tuners; closing releases it.
    char last = '\n';
    if (pread(file, &last, 1, lseek(file, 0, SEEK_END) - 1) == 1 && last != '\n' && !text.empty())
      text = '\n' + text;
    errno = ENOSPC;  // What a short write means.
    written = write(file, text.data(), text.size()) == std::ssize(text);
  }
  const int error = errno;
  close(file);
  if (!written)
    throw UserError("cannot write the tuning log {}: {}; name another file with --log",
                    path.string(), std::strerror(error));
}

}  // namespace

std::string_view to_string(Timing timing) { return kTimingNames.at(static_cast<size_t>(timing)); }

Record make_record(Record conditions, const Target& target, const Task& task, const Config& config,
                   double seconds) {
  conditions.task = task.name;
  conditions.key = task.key();
  conditions.config = config;
  conditions.template_version = find_template(target, config.template_name)->version;
  conditions.seconds = seconds;
  return conditions;
}

TuningLog::TuningLog(std::filesystem::path path, Console& console) : path_(std::move(path)) {
  std::error_code ignored;
  if (!std::filesystem::exists(path_, ignored)) return;
  if (std::filesystem::is_directory(path_, ignored))
    throw UserError("the tuning log {} is a folder; give --log a file's name", path_.string());
  std::ifstream file(path_, std::ios::binary);
  if (!file)
    throw UserError("cannot read the tuning log {}: {}", path_.string(), std::strerror(errno));

  std::string first_problem;
  int skipped = 0;
  bool looks_like_log = false;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    auto parsed = parse_line(line);
    if (auto* record = std::get_if<Record>(&parsed)) {
      add(std::move(*record));
    } else if (skipped++ == 0) {
      first_problem = fmt::format("line {} {}", number, std::get<std::string_view>(parsed));
    }
    constexpr std::string_view kStart = R"({"format_version")";
    looks_like_log |= line.starts_with(kStart) || (line.size() > 1 && kStart.starts_with(line));
  }
  if (skipped > 0 && records_.empty() && !looks_like_log)
    throw UserError(
        "{} is not an onnxc tuning log, which is UTF-8 text with one JSON record on each line; "
        "give --log another file",
        path_.string());
  if (skipped > 0)
    console.warn(
        fmt::format("skipped {} of the lines in {}: {}", skipped, path_.string(), first_problem));
}

void TuningLog::check_writable() const { append_text(path_, ""); }

void TuningLog::append(Record record) {
  append_text(path_, to_line(record));
  add(std::move(record));
}

void TuningLog::add(Record record) {
  by_key_.emplace(record.key, records_.size());
  records_.push_back(std::move(record));
}

std::vector<const Record*> TuningLog::records_for(const Target& target, const Task& task) const {
  std::vector<const Record*> found;
  for (auto [entry, end] = by_key_.equal_range(task.key()); entry != end; ++entry) {
    const Record& record = records_[entry->second];
    if (record.target == target.name() && is_valid(record.config, task, target) &&
        find_template(target, record.config.template_name)->version == record.template_version)
      found.push_back(&record);
  }
  return found;
}

std::optional<Record> TuningLog::choice_for(const Target& target, const Task& task,
                                            std::optional<int> threads) const {
  const auto rank = [&](const Record& record) {
    return std::pair(record.timing, record.threads == threads);
  };
  std::optional<Record> best;
  for (const Record* record : records_for(target, task))
    if (record->is_choice && (!best || rank(*record) >= rank(*best))) best = *record;
  return best;
}

std::optional<std::string> TuningLog::explain_absence(const Target& target,
                                                      const Task& task) const {
  std::error_code ignored;
  if (!std::filesystem::exists(path_, ignored))
    return fmt::format("There is no log at {}", path_.string());
  std::optional<std::string> reason;
  for (auto [entry, end] = by_key_.equal_range(task.key()); entry != end; ++entry) {
    const Record& record = records_[entry->second];
    if (!record.is_choice) continue;
    if (record.target == target.name())
      return fmt::format("{} has configs for them that this version of onnxc cannot build",
                         path_.string());
    reason = fmt::format("{} has records for them, but for the target {}", path_.string(),
                         quote(record.target));
  }
  return reason;
}

}  // namespace onnxc
