#include "driver/cli/commands.h"

#include <array>

#include "ir/printer.h"
#include "support/spelling.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

struct NamedCommand {
  std::string_view name;
  std::string_view arguments;
  void (*run)(const Invocation&) = nullptr;
};

constexpr std::array<NamedCommand, 10> kCommands{{
    {"run", "OUT.tar --input FILE.npy --output-dir DIR", run_command},
    {"bench", "OUT.tar", bench_command},
    {"profile", "OUT.tar [--html PAGE.html]", profile_command},
    {"verify", "MODEL.onnx OUT.tar", verify_command},
    {"inspect", "MODEL.onnx | OUT.tar", inspect_command},
    {"deploy", "OUT.tar --device ssh://USER@BOARD/FOLDER", deploy_command},
    {"doctor", "[--device D]", doctor_command},
    {"targets", "[--json]", targets_command},
    {"log", "show | merge", log_command},
    {"candidates", "MODEL.onnx [--target T]", candidates_command},
}};

/// A first word that is no file, and looks like none, was meant as a command.
void refuse_mistyped_command(const std::string& word) {
  if (std::error_code ignored; word.starts_with('-') || std::filesystem::exists(word, ignored) ||
                               word.find_first_of("./") != std::string::npos)
    return;
  Words names;
  for (const NamedCommand& command : kCommands) names.emplace_back(command.name);
  throw WrongCall("there is no command or file {};{} see `onnxc --help`", quote(word),
                  did_you_mean(word, names));
}

}  // namespace

void dispatch_command(const Invocation& invocation) {
  const Words& words = invocation.words;
  for (const NamedCommand& command : kCommands) {
    if (words.empty() || words[0] != command.name) continue;
    return command.run(
        {{words.begin() + 1, words.end()}, invocation.local_runner, invocation.console});
  }
  if (!words.empty()) refuse_mistyped_command(words[0]);
  compile_command(invocation);
}

std::string command_overview() {
  std::string text;
  for (const NamedCommand& command : kCommands)
    text += fmt::format("  onnxc {} {}\n", command.name, command.arguments);
  return text;
}

}  // namespace onnxc
