#include "tuner/log_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <sstream>

#include "tuner/descriptor.h"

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

bool starts_like_record(const std::string& line) {
  constexpr std::string_view kStart = R"({"format_version")";
  return line.starts_with(kStart) || (line.size() > 1 && kStart.starts_with(line));
}

[[noreturn]] void fail_to_write(const std::filesystem::path& path, int error) {
  const bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  throw UserError("cannot write the tuning log {}: {}; {}", path.string(), std::strerror(error),
                  is_full ? "its records so far are intact, so make room and repeat the command"
                          : "name another file");
}

}  // namespace

std::vector<LogLine> read_log_file(const std::filesystem::path& path, Console& console) {
  std::vector<LogLine> lines;
  std::string first_problem;
  int skipped = 0;
  bool looks_like_log = false;
  std::istringstream content(read_locked(path));
  std::string raw_line;
  for (int number = 1; std::getline(content, raw_line); ++number) {
    const std::string line = without_editors_marks(raw_line);
    if (line.empty()) continue;
    looks_like_log |= starts_like_record(line);
    auto parsed = parse_record(line);
    if (auto* record = std::get_if<Record>(&parsed)) {
      lines.push_back({line, std::move(*record)});
      continue;
    }
    const UnreadableLine& problem = std::get<UnreadableLine>(parsed);
    if (problem.is_newer) lines.push_back({line, std::nullopt});
    if (skipped++ == 0) first_problem = fmt::format("line {} {}", number, problem.reason);
  }
  if (skipped > 0 && lines.empty() && !looks_like_log)
    throw UserError(
        "{} is not an onnxc tuning log, which is UTF-8 text with one JSON record on each line; "
        "name another file",
        path.string());
  if (skipped > 0)
    console.warn(
        fmt::format("skipped {} of the lines in {}: {}", skipped, path.string(), first_problem));
  return lines;
}

void append_to_log_file(const std::filesystem::path& path, std::string lines) {
  std::error_code ignored;  // Opening the file tells the cause.
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), ignored);
  const Descriptor file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_to_write(path, errno);
  flock(file.get(), LOCK_EX);  // Against other tuners; closing releases it.

  const off_t size = lseek(file.get(), 0, SEEK_END);
  char last = '\n';
  const bool is_torn = pread(file.get(), &last, 1, size - 1) == 1 && last != '\n';
  if (is_torn && !lines.empty()) lines.insert(lines.begin(), '\n');
  for (std::string_view rest = lines; !rest.empty();) {
    const ssize_t written = write(file.get(), rest.data(), rest.size());
    if (written < 0) {
      const int error = errno;
      // If this fails too, readers skip the torn line.
      [[maybe_unused]] const int status = ftruncate(file.get(), size);
      fail_to_write(path, error);
    }
    rest.remove_prefix(written);
  }
}

}  // namespace onnxc
