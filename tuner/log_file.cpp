#include "tuner/log_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>

#include "support/descriptor.h"
#include "tuner/record_json.h"

namespace onnxc {
namespace {

std::string read_locked(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  ssize_t count = -1;
  if (file.get() >= 0) {
    flock(file.get(), LOCK_SH);  // Another tuner may be in the middle of a line.
    std::array<char, 1 << 16> chunk{};
    while ((count = read(file.get(), chunk.data(), chunk.size())) > 0)
      content.append(chunk.data(), count);
  }
  if (count < 0 && errno == EISDIR)
    throw UserError("the tuning log {} is a folder; name a file", path.string());
  if (count < 0)
    throw UserError("cannot read the tuning log {}: {}", path.string(), std::strerror(errno));
  return content;
}

std::string without_editors_marks(std::string line) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  // A power cut can leave zeros where a line was to be.
  constexpr std::string_view kBlanks(" \t\r\0", 4);
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  line.erase(line.find_last_not_of(kBlanks) + 1);
  return line.erase(0, line.find_first_not_of(kBlanks));
}

/// This text occurs only at the start of a record, because quotes inside its strings are escaped.
constexpr std::string_view kStartOfRecord = R"({"format_version")";

bool starts_like_record(const std::string& line) {
  return line.starts_with(kStartOfRecord) || (line.size() > 1 && kStartOfRecord.starts_with(line));
}

/// `cat` joins a log's last line to the next log's first, if it is torn or lacks its line break.
std::vector<std::string> split_joined_records(const std::string& line) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < line.size();) {
    const size_t end = std::min(line.find(kStartOfRecord, start + 1), line.size());
    parts.push_back(without_editors_marks(line.substr(start, end - start)));
    start = end;
  }
  // A line that starts with something else, such as '#', is commented out, and stays in one piece.
  return starts_like_record(parts.front()) ? parts : std::vector{line};
}

/// Counts the lines that were skipped for one kind of reason, and remembers the first.
struct PassedLines {
  size_t count = 0;
  int first_number = 0;
  std::string first_reason;

  void add(int number, std::string_view reason) {
    if (count++ > 0) return;
    first_number = number;
    first_reason = reason;
  }
};

/// Sorts a log's lines into records, newer records and damage.
struct LogReader {
  std::vector<LogLine> lines;
  PassedLines newer;
  PassedLines damaged;
  bool looks_like_log = false;
  RecordParser parser;

  void read(int number, const std::string& text) {
    looks_like_log |= starts_like_record(text);
    auto parsed = parser.parse(text);
    if (auto* record = std::get_if<Record>(&parsed))
      return lines.push_back({text, std::move(*record)});
    const UnreadableLine& problem = std::get<UnreadableLine>(parsed);
    if (problem.is_newer) {
      lines.push_back({text, std::nullopt});
      return newer.add(number, problem.reason);
    }
    const std::vector<std::string> parts = split_joined_records(text);
    if (parts.size() == 1) return damaged.add(number, problem.reason);
    for (const std::string& part : parts) read(number, part);
  }
};

[[noreturn]] void fail_to_write(const std::filesystem::path& path, int error) {
  const bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  throw UserError("cannot write the tuning log {}: {}; {}", path.string(), std::strerror(error),
                  is_full ? "its records so far are intact, so make room and repeat the command"
                          : "name another file");
}

}  // namespace

std::vector<LogLine> read_log_file(const std::filesystem::path& path, Console& console,
                                   NewerLog newer_log) {
  LogReader reader;
  std::istringstream content(read_locked(path));
  std::string raw_line;
  for (int number = 1; std::getline(content, raw_line); ++number)
    if (const std::string line = without_editors_marks(raw_line); !line.empty())
      reader.read(number, line);

  const auto& [lines, newer, damaged, looks_like_log, parser] = reader;
  if (damaged.count > 0 && lines.empty() && !looks_like_log)
    throw UserError(
        "{} is not an onnxc tuning log, which is UTF-8 text with one JSON record on each line; "
        "name another file",
        path.string());
  if (newer_log == NewerLog::Refuse && newer.count > 0 && newer.count == lines.size())
    throw UserError(
        "the tuning log {} was written by a newer onnxc, in a format that this one cannot read; "
        "update onnxc, or name another file with --log",
        path.string());
  if (damaged.count > 0)
    console.warn(fmt::format(
        "skipped {} in {}: line {} {}\n  The other records serve. Mend or delete such lines to end "
        "this warning; --tune repeats any trial that they held.",
        counted(damaged.count, "line"), path.string(), damaged.first_number, damaged.first_reason));
  if (newer.count > 0)
    console.warn(fmt::format(
        "{} has {} that a newer onnxc wrote, the first in line {}\n  They are kept, but not used. "
        "Update onnxc to use them, or --tune again with this one.",
        path.string(), counted(newer.count, "record"), newer.first_number));
  return std::move(reader.lines);
}

void append_to_log_file(const std::filesystem::path& path, std::string lines) {
  std::error_code ignored;  // If this fails, opening the file reports the cause.
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), ignored);
  const Descriptor file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_to_write(path, errno);
  flock(file.get(), LOCK_EX);  // Other tuners wait until the file is closed.

  const off_t size = lseek(file.get(), 0, SEEK_END);
  char last = '\n';
  const bool is_torn = pread(file.get(), &last, 1, size - 1) == 1 && last != '\n';
  if (is_torn && !lines.empty()) lines.insert(lines.begin(), '\n');
  for (std::string_view rest = lines; !rest.empty();) {
    const ssize_t written = write(file.get(), rest.data(), rest.size());
    if (written < 0) {
      const int error = errno;
      // The partial write is undone. If that fails too, readers will skip the torn line.
      [[maybe_unused]] const int status = ftruncate(file.get(), size);
      fail_to_write(path, error);
    }
    rest.remove_prefix(written);
  }
}

}  // namespace onnxc
