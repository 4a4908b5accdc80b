#include "tests/support/shell.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>

#include "support/files.h"
#include "support/shell_words.h"

namespace onnxc::test {

Workspace::Workspace() { make_folder(*this / ""); }

Outcome Workspace::shell(const std::string& script) const {
  const std::string line = fmt::format(
      "cd {} && PATH={}:$PATH sh -c {} >../output 2>../errors", to_shell_line({*this / ""}),
      to_shell_line({BUILD_FOLDER "/bin"}), to_shell_line({script}));
  // NOLINTNEXTLINE(bugprone-command-processor): a shell is what is wanted.
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          read_file(folder_.file("output")), read_file(folder_.file("errors"))};
}

Outcome Workspace::onnxc(const std::vector<std::string>& words) const {
  return shell("onnxc " + to_shell_line(words));
}

std::string Workspace::read(const std::string& name) const { return read_file(*this / name); }

void Workspace::write(const std::string& name, const std::string& content) const {
  write_file(*this / name, content);
}

std::vector<std::string> Workspace::files() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(*this / ""))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

size_t count_of(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace onnxc::test
