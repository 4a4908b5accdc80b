#include "driver/cli/commands.h"

#include <array>

#include "driver/wrong_call.h"

namespace onnxc {
namespace {

struct NamedCommand {
  std::string_view name;
  std::string_view arguments;
  /// Null if the name is only reserved, so that adding it will change the meaning of no script.
  void (*run)(const Invocation&) = nullptr;
};

constexpr std::array<NamedCommand, 9> kCommands{{
    {"run", "OUT.tar --input FILE.npy --output-dir DIR", run_command},
    {"bench", "OUT.tar", bench_command},
    {"deploy", "OUT.tar --device ssh://USER@BOARD/FOLDER", deploy_command},
    {"doctor", "[--device D]", doctor_command},
    {"targets", "[--json]", targets_command},
    {"log", "show | merge", log_command},
    {"profile"},
    {"verify"},
    {"inspect"},
}};

}  // namespace

void dispatch_command(const Invocation& invocation) {
  const Words& words = invocation.words;
  for (const NamedCommand& command : kCommands) {
    if (words.empty() || words[0] != command.name) continue;
    if (command.run == nullptr)
      throw WrongCall("this version has no command `{}`; see `onnxc --help`", command.name);
    return command.run(
        {{words.begin() + 1, words.end()}, invocation.local_runner, invocation.console});
  }
  compile_command(invocation);
}

std::string command_overview() {
  std::string text;
  for (const NamedCommand& command : kCommands)
    if (command.run != nullptr)
      text += fmt::format("  onnxc {} {}\n", command.name, command.arguments);
  return text;
}

}  // namespace onnxc
