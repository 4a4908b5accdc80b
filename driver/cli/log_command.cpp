#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "driver/cli/commands.h"
#include "driver/cli/output.h"
#include "driver/reports/table.h"
#include "ir/printer.h"
#include "support/files.h"
#include "support/wrong_call.h"
#include "tuner/log_file.h"
#include "tuner/record_json.h"
#include "tuner/tuning_log.h"
#include "tuner/workload.h"

namespace onnxc {
namespace {

/// A summary holds a task's choice for one target and thread count, and counts its trials.
struct LogSummary {
  const Record* choice = nullptr;
  int trials = 0;
  int failures = 0;
};

/// This counts how often each line occurs in a log.
using LineCounts = std::map<std::string, int>;

/// Returns the files' lines in order, except those that an earlier file or `known` has. Equal lines
/// in one file are different events, such as two failures of a config, so their repeats are kept.
std::vector<LogLine> read_distinct_lines(const Words& files, LineCounts known, Console& console) {
  std::vector<LogLine> lines;
  for (const std::string& file : files) {
    LineCounts seen;
    for (LogLine& line : read_log_file(file, console, NewerLog::Keep)) {
      if (++seen[line.text] <= known[line.text]) continue;
      ++known[line.text];
      lines.push_back(std::move(line));
    }
  }
  return lines;
}

Words default_logs() {
  Words files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(kDefaultLogFolder, ignored))
    if (has_extension(entry.path(), ".jsonl")) files.push_back(entry.path());
  if (files.empty())
    throw UserError("there is no log in {}; name one, or make one with --tune", kDefaultLogFolder);
  std::ranges::sort(files);
  return files;
}

/// The summaries are sorted by target and thread count, and then with the slowest task first.
std::vector<LogSummary> summarize(const std::vector<LogLine>& lines) {
  std::map<std::tuple<std::string, int, std::string>, std::vector<const Record*>> by_task;
  for (const LogLine& line : lines)
    if (const std::optional<Record>& record = line.record)
      by_task[{record->target, record->threads, record->signature.key_hash}].push_back(&*record);

  std::vector<LogSummary> summaries;
  for (const auto& [task, records] : by_task) {
    LogSummary summary{best_choice(records, std::nullopt)};
    for (const Record* record : records) {
      summary.trials += record->is_choice() ? 0 : 1;
      summary.failures += record->kind == RecordKind::Failure ? 1 : 0;
    }
    if (summary.choice != nullptr) summaries.push_back(summary);
  }
  std::ranges::sort(summaries, {}, [](const LogSummary& summary) {
    const Record& choice = *summary.choice;
    return std::tuple(choice.target, choice.threads, -choice.seconds, summary.choice);
  });
  return summaries;
}

void print_summaries(const std::vector<LogSummary>& summaries) {
  std::string heading;
  for (const auto& [choice, trials, failures] : summaries) {
    const std::string group =
        fmt::format("{}, {}", printable(choice->target), counted(choice->threads, "thread"));
    if (group != heading)
      print_text("{}{}\n{:>11}  {:<9}  {:>6}  {:>6}  {:<32}  {}\n", heading.empty() ? "" : "\n",
                 group, "ms", "timing", "trials", "failed", "task", "config");
    heading = group;
    print_text("{:>11.4f}  {:<9}  {:>6}  {:>6}  {:<32}  {}\n", choice->seconds * 1e3,
               to_string(choice->timing), trials, failures,
               printable(describe_task(choice->task, choice->shape)),
               printable(to_string(choice->config)));
  }
}

void show_logs(const Words& words, Console& console) {
  Words files;
  bool json = false;
  Flags flags("onnxc log show", "Prints the config that tuning chose for each task.",
              {"onnxc-tuning/cuda.jsonl"});
  flags.add_list({"logs", "LOG", "By default all in onnxc-tuning"}, files);
  flags.add_switch("--json", "Prints a JSON array of those records, with their counts of trials",
                   json);
  if (!flags.parse(words)) return;

  const std::vector<LogLine> lines =
      read_distinct_lines(files.empty() ? default_logs() : files, {}, console);
  const std::vector<LogSummary> summaries = summarize(lines);
  if (summaries.empty()) console.note("no task has a choice yet");
  if (!json) return print_summaries(summaries);
  OutputJson array = OutputJson::array();
  for (const auto& [choice, trials, failures] : summaries) {
    array.push_back(OutputJson::parse(to_line(*choice)));
    array.back().update({{"trials", trials}, {"failures", failures}});
  }
  print_json(array);
}

void merge_logs(const Words& words, Console& console) {
  Words files;
  std::optional<std::string> output;
  Flags flags("onnxc log merge",
              "Joins logs. Where two have a choice for one task, the later one's counts.",
              {"first.jsonl second.jsonl -o onnxc-tuning/cuda.jsonl"});
  flags.add_list({"logs", "LOG", "The logs to read", true}, files);
  flags.add({"-o,--output", "OUT.jsonl", "The log to add them to; by default they are printed"},
            output);
  if (!flags.parse(words)) return;

  LineCounts known;
  if (std::error_code ignored; output && std::filesystem::is_regular_file(*output, ignored))
    for (const LogLine& line : read_log_file(*output, console, NewerLog::Keep)) ++known[line.text];
  const std::vector<LogLine> lines = read_distinct_lines(files, std::move(known), console);
  std::string text;
  for (const LogLine& line : lines) text += line.text + "\n";
  // The lines are printed without escaping, so that the output is itself a log.
  if (!output) return fmt::print("{}", text);
  append_to_log_file(*output, text);
  console.say(fmt::format("added {} to {}", counted(lines.size(), "record"), *output));
}

}  // namespace

void log_command(const Invocation& invocation) {
  const Words& words = invocation.words;
  const std::string action = words.empty() ? "" : words[0];
  if (action == "show") return show_logs({words.begin() + 1, words.end()}, invocation.console);
  if (action == "merge") return merge_logs({words.begin() + 1, words.end()}, invocation.console);
  Flags flags("onnxc log", "Reads and joins tuning logs. Each command has its own --help.",
              {"show onnxc-tuning/cuda.jsonl", "merge first.jsonl second.jsonl -o both.jsonl"});
  if (action.starts_with('-') && !flags.parse(words)) return;
  throw WrongCall("`onnxc log` is followed by `show` or `merge`; see `onnxc log --help`");
}

}  // namespace onnxc
