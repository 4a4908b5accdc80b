#include "devices/ssh/board.h"

#include <fmt/format.h>

#include <array>
#include <random>
#include <sstream>

#include "devices/ssh/platform.h"
#include "devices/ssh/remote_shell.h"
#include "support/error.h"
#include "support/interruption.h"
#include "support/quote.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

/// This script identifies a board and finds a folder there. It takes $named, $must_last, and the
/// files' names as its arguments. Each answer is a marked line, since start-up files may print
/// anything around them.
constexpr const char* kProbeScript = R"sh(
say() { printf '\nonnxc-says %s %s\n' "$1" "$2"; }
say system "$(uname -s)"
say machine "$(uname -m)"
say shell "$(echo $(od -An -v -tx1 -N40 /bin/sh 2>/dev/null))"
for loader in /lib/ld-linux*; do say loader "$loader"; done

# Only running a file shows a noexec mount. A runner that is there serves even on a full disk.
try() {
  trial=$1/.onnxc-$$.partial
  if ! why=$({ mkdir -p "$1" && echo : | cat >"$trial" && chmod +x "$trial"; } 2>&1); then
    "$1/onnxc-runner" --version >/dev/null 2>&1 && folder=$1
    why="cannot be written to (${why##*: })"
  elif "$trial" 2>/dev/null; then
    folder=$1
  else
    why="does not let programs run, as on a noexec mount"
  fi
  rm -f "$trial" 2>/dev/null
  [ -n "$folder" ] || { say refused "$1 $why"; false; }
}

# Others could swap the runner in a folder that is not ours alone.
try_shared() {
  [ -d "$1" ] || return
  own=$1/onnxc-$(id -u)
  why=$(mkdir -m 700 "$own" 2>&1)
  if [ ! -e "$own" ]; then
    say refused "$1 cannot be written to (${why##*: })"
  elif [ -L "$own" ] || [ ! -O "$own" ]; then
    say refused "$own belongs to another user"
  else
    try "$own" && return
    rmdir "$own" 2>/dev/null
  fi
  false
}

# Succeeds unless a reboot empties the folder. Of the longest mount points above it, the last counts.
lasts() {
  real=$(cd "$1" 2>/dev/null && pwd -P)/ longest= kind=
  [ -r /proc/mounts ] && while read -r _ point type _; do
    point=$(printf %b "$point")
    case $real in "${point%/}"/*) [ ${#point} -lt ${#longest} ] || longest=$point kind=$type ;; esac
  done </proc/mounts
  case $kind in tmpfs | ramfs | rootfs) say refused "$1 is emptied by a reboot"; false ;; esac
}

folder=
case $named in
  '') if [ -n "$must_last" ]; then
        { lasts "$HOME" && try "$HOME/onnxc"; } ||
          { [ -d /opt/usr ] && lasts /opt/usr && try_shared /opt/usr; }
      else
        try "$HOME/.cache/onnxc" || try_shared /opt/usr || try_shared /var/tmp ||
          try_shared "${TMPDIR:-/tmp}" || try_shared /dev/shm
      fi ;;
  '~'*) try "$HOME${named#?}" ;;
  *) try "$named" ;;
esac
[ -n "$folder" ] || exit 0
say folder "$folder"
[ -x "$folder/onnxc-runner" ] || chmod 755 "$folder/onnxc-runner" 2>/dev/null
for name; do say checksum "$(echo $(cksum 2>/dev/null <"$folder/$name"))"; done
# Uploads that a broken connection left behind are removed after a day.
find "$folder"/.onnxc-*.partial -prune -mtime +0 -exec rm -f {} \; 2>/dev/null
exit 0
)sh";

/// This script stores its input as $file, on the way to $destination. The file gets the mode of the
/// file $model, or else $mode. To `cat`, a broken connection looks like the end of the input, so
/// the script checks that $bytes arrived.
constexpr const char* kUploadScript = R"sh(
trap 'rm -f "$file"' EXIT
trap 'exit 1' HUP PIPE TERM
[ ! -d "$destination" ] || { echo "a folder has that name" >&2; exit 1; }
mode=$(stat -Lc %a "$model" 2>/dev/null || echo "$mode")
mkdir -p "${destination%/*}" && umask 077 && cat >"$file" && chmod "$mode" "$file" || exit 1
[ $(wc -c <"$file") -eq "$bytes" ] || { echo "only a part of it arrived" >&2; exit 1; }
# Boards lose power, and a name must not reach the disk before its content. A worn card or a full
# network disk may fail only now. An old `sync` ignores its argument, and flushes everything.
if command -v sync >/dev/null; then sync "$file" || exit 1; fi
trap - EXIT
)sh";

/// This script succeeds unless $file holds something other than an artifact. `read` skips the zeros
/// in the tar's first header, and so gives that together with the first line of graph.json.
constexpr const char* kReplaceableScript = R"sh(
[ -f "$file" ] && [ -s "$file" ] || exit 0
{ read -r header; read -r second; } <"$file"
case $header$second in graph.json*'"format_version"'*) ;; *) exit 1 ;; esac
)sh";

/// ProbeAnswers collects the marked lines of kProbeScript's output by their keys.
class ProbeAnswers {
 public:
  explicit ProbeAnswers(const std::string& output) {
    constexpr std::string_view kMark = "onnxc-says ";
    std::istringstream lines(output);
    for (std::string line; std::getline(lines, line);) {
      const size_t blank = line.find(' ', kMark.size());
      if (line.starts_with(kMark) && blank != std::string::npos)
        all[line.substr(kMark.size(), blank - kMark.size())].push_back(line.substr(blank + 1));
    }
  }

  std::string joined(const std::string& key, std::string_view separator = " ") {
    return fmt::format("{}", fmt::join(all[key], separator));
  }

  std::map<std::string, std::vector<std::string>> all;
};

std::string from_hexadecimal(const std::string& dump) {
  std::string bytes;
  std::istringstream numbers(dump);
  for (unsigned byte = 0; numbers >> std::hex >> byte;) bytes += static_cast<char>(byte);
  return bytes;
}

ProbeAnswers probe(const SshAddress& address, BoardFolder::Purpose purpose,
                   const std::vector<std::string>& names) {
  const ProgramResult result = run_remote_script(
      address, fmt::format("named={} must_last={}\nset -- {}{}", to_shell_word(address.folder),
                           purpose == BoardFolder::Purpose::Deployment ? "yes" : "",
                           to_shell_line(names), kProbeScript));
  ProbeAnswers answers(result.output);
  if (!result.is_success() || !answers.all.contains("system"))
    throw UserError(
        "its shell {} after writing {}; onnxc needs an account that may run `sh`, and whose "
        "start-up files read no input",
        to_string(*result.ending), quote(last_words(result.output + result.errors)));
  return answers;
}

}  // namespace

BoardFolder::BoardFolder(SshAddress address, Purpose purpose, const std::vector<std::string>& names)
    : address_(std::move(address)) {
  ProbeAnswers answers = probe(address_, purpose, names);
  platform_ =
      choose_platform({answers.joined("system"), answers.joined("machine"),
                       from_hexadecimal(answers.joined("shell")), answers.joined("loader")});
  path_ = answers.joined("folder");
  if (path_.empty()) {
    SshAddress example = address_;
    example.folder = "/FOLDER";
    throw UserError(
        "no folder can hold {}:\n  {}\n  name one that can, as in {}; `mount` on the "
        "board shows which places are noexec",
        purpose == Purpose::Deployment ? "the deployment across reboots" : "the runner",
        answers.joined("refused", "\n  "), to_string(example));
  }
  const std::vector<std::string>& checksums = answers.all["checksum"];
  for (size_t i = 0; i < std::min(names.size(), checksums.size()); ++i)
    checksums_[names[i]] = checksums[i];
}

BoardFolder::~BoardFolder() {
  if (staged_.empty()) return;
  std::vector<std::string> command{"rm", "-f"};
  for (const auto& [name, path] : staged_) command.push_back(path);
  // Interrupted has been thrown by now, and a pending Ctrl-C would stop the clean-up too.
  forget_interruption();
  try {
    run_remote_script(address_, to_shell_line(command));
  } catch (const std::exception&) {
    return;  // A later probe removes the files that are left.
  }
}

std::string BoardFolder::stage(const std::string& name, std::string_view content, bool is_program) {
  return stage_like(name, content, path_of(name), is_program);
}

std::string BoardFolder::stage_like(const std::string& name, std::string_view content,
                                    const std::string& model_path, bool is_program) {
  std::string destination = path_of(name);
  offered_.insert(name);
  if (checksums_[name] == posix_checksum(content)) return destination;

  // An upload holds no lock, so its name must differ from those that `remove_stale_partials`
  // deletes.
  const std::string file =
      path_of(fmt::format(".onnxc-upload-{:08x}.partial", std::random_device()()));
  const ProgramResult result = run_remote_script(
      address_,
      fmt::format("file={} bytes={} mode={} model={} destination={}{}", to_shell_word(file),
                  content.size(), is_program ? "755" : "644", to_shell_word(model_path),
                  to_shell_word(destination), kUploadScript),
      content);
  if (!result.is_success())
    throw UserError("cannot write {} ({:.1f} MB): {}; make room there, or name another folder",
                    destination, static_cast<double>(content.size()) / 1e6,
                    quote(last_line(result.errors)));
  return staged_[name] = file;
}

bool BoardFolder::is_free_for_artifact(const std::string& name) const {
  const std::string script = "file=" + to_shell_word(path_of(name)) + kReplaceableScript;
  return run_remote_script(address_, script).is_success();
}

void BoardFolder::commit() {
  if (staged_.empty()) return;
  std::string script = "trap '' HUP PIPE\nset -e\n";
  for (const auto& [name, path] : staged_)
    script += to_shell_line({"mv", "-f", path, path_of(name)}) + "\n";
  // Without the sync, a board that is unplugged right afterwards may come back with the older
  // files.
  script += to_shell_line({"sync", path_}) + " 2>/dev/null || true";
  const ProgramResult result = run_remote_script(address_, script);
  if (!result.is_success())
    throw UserError("cannot replace the files in {}: {}", path_, quote(last_line(result.errors)));
  staged_.clear();
}

std::string install_runner(const SshAddress& address, const std::filesystem::path& program_folder) {
  BoardFolder folder(address, BoardFolder::Purpose::Cache, {kRunnerName});
  folder.stage(kRunnerName,
               read_board_file(program_folder, folder.platform(), kRunnerName).view.text(),
               /*is_program=*/true);
  folder.commit();
  return folder.path_of(kRunnerName);
}

std::string posix_checksum(std::string_view content) {
  static constexpr std::array<uint32_t, 256> kTable = [] {
    constexpr uint32_t kPolynomial = 0x04C11DB7;
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte << 24;
      for (int bit = 0; bit < 8; ++bit)
        table[byte] = table[byte] << 1 ^ (table[byte] >> 31) * kPolynomial;
    }
    return table;
  }();
  uint32_t crc = 0;
  const auto add = [&](uint8_t byte) { crc = crc << 8 ^ kTable[crc >> 24 ^ byte]; };
  for (const char character : content) add(character);
  for (size_t size = content.size(); size > 0; size >>= 8) add(size & 0xff);
  return fmt::format("{} {}", ~crc, content.size());
}

}  // namespace onnxc
