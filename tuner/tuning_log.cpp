#include "tuner/tuning_log.h"

#include <sstream>

#include "tuner/log_file.h"
#include "tuner/record_json.h"

namespace onnxc {

TuningLog::TuningLog(std::filesystem::path path, Console& console) : path_(std::move(path)) {
  std::error_code ignored;
  if (!std::filesystem::exists(path_, ignored)) return;
  std::vector<LogLine> lines = read_log_file(path_, console, NewerLog::Refuse);
  records_.reserve(lines.size());
  for (LogLine& line : lines)
    if (line.record) add(std::move(*line.record));
}

void TuningLog::check_writable() const { append_to_log_file(path_, ""); }

void TuningLog::append(const std::vector<Record>& records) {
  std::string lines;
  for (const Record& record : records) lines += to_line(record);
  append_to_log_file(path_, lines);
  for (const Record& record : records) add(record);
}

void TuningLog::reload() {
  // A special file such as /dev/null would not give back the records that were written to it.
  if (std::error_code ignored; !std::filesystem::is_regular_file(path_, ignored)) return;
  std::ostringstream repeated_warnings;
  Console silent(repeated_warnings);
  *this = TuningLog(path_, silent);
}

void TuningLog::add(Record record) {
  const size_t position = records_.size();
  by_problem_[record.signature.problem].push_back(position);
  for (const Problem& stage : record.signature.problem.stages) {
    std::vector<size_t>& positions = by_stage_[stage];
    // Two stages of one task may have the same problem.
    if (positions.empty() || positions.back() != position) positions.push_back(position);
  }
  records_.push_back(std::move(record));
}

std::vector<const Record*> TuningLog::look_up(const Index& index, const Problem& problem) const {
  std::vector<const Record*> found;
  if (const auto entry = index.find(problem); entry != index.end())
    for (const size_t position : entry->second) found.push_back(&records_[position]);
  return found;
}

std::vector<const Record*> TuningLog::records_of(const Problem& problem) const {
  return look_up(by_problem_, problem);
}

std::vector<const Record*> TuningLog::records_with_stage(const Problem& stage) const {
  return look_up(by_stage_, stage);
}

std::vector<const Problem*> TuningLog::problems() const {
  std::vector<const Problem*> all;
  all.reserve(by_problem_.size());
  for (const auto& [problem, positions] : by_problem_) all.push_back(&problem);
  return all;
}

}  // namespace onnxc
