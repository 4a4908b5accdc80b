#include "runtime/runner/command_line.h"

#include <charconv>
#include <optional>

#include "runtime/commands/benchmark.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {

const char* const kRunnerUsage =
    R"(usage: onnxc-runner run   OUT.tar --input [NAME=]FILE.npy... --output-dir DIR [--seed N]
                          [--threads N] [--gpu N]
       onnxc-runner bench OUT.tar [--seconds S] [--threads N] [--gpu N] [--json]
       onnxc-runner precompile OUT.tar [--gpu N]
       onnxc-runner [--gpu N]
       onnxc-runner --help | --version

Runs and times models that onnxc has compiled for this machine.

  run            Writes output_0.npy and so on. Files without a name bind in the model's order.
  bench          Times runs on made-up inputs, by default for 3 seconds.
  precompile     Stores this GPU's code beside a CUDA artifact, which then loads without compiling.
  --seed N       Makes the model's random numbers repeatable.
  --threads N    CPU threads; by default one for each big core.
  --gpu N        Which GPU, counted from 0.

Without a command, it serves onnxc, which speaks a binary protocol with it on stdin and stdout:

  onnxc bench model.tar --device exec:path/to/onnxc-runner
)";

namespace {

using Action = RunnerCommand::Action;

[[noreturn]] void refuse(const std::string& reason) {
  throw Error(ErrorKind::InvalidArgument, reason);
}

bool is_flag(const std::string& word) { return word.size() > 1 && word[0] == '-'; }

Action action_named(const std::string& word) {
  if (word == "run") return Action::Run;
  if (word == "bench") return Action::Bench;
  if (word == "precompile") return Action::Precompile;
  refuse("there is no command " + quote(word));
}

uint32_t parse_count(const std::string& flag, const std::string& text, uint32_t least) {
  uint32_t count = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error == std::errc() && *rest == '\0' && count >= least) return count;
  refuse("cannot read " + flag + " " + quote(text) + "; give a whole number, " +
         std::to_string(least) + " or more");
}

/// Returns false if the command has no such flag.
bool set_flag(RunnerCommand& command, const std::string& flag,
              const std::optional<std::string>& given) {
  const auto value = [&]() -> const std::string& {
    if (!given) refuse(flag + " needs a value");
    return *given;
  };
  if (flag == "--gpu") {
    command.gpu = parse_count(flag, value(), 0);
  } else if (flag == "--threads" &&
             (command.action == Action::Run || command.action == Action::Bench)) {
    command.threads = parse_count(flag, value(), 1);
  } else if (flag == "--input" && command.action == Action::Run) {
    command.inputs.push_back(value());
  } else if (flag == "--output-dir" && command.action == Action::Run) {
    command.output_folder = value();
  } else if (flag == "--seed" && command.action == Action::Run) {
    command.seed = parse_count(flag, value(), 0);
  } else if (flag == "--seconds" && command.action == Action::Bench) {
    command.seconds = parse_duration(flag, value());
  } else {
    return false;
  }
  return true;
}

}  // namespace

RunnerCommand parse_runner_command(const std::vector<std::string>& words) {
  RunnerCommand command;
  bool after_input = false;  // One --input may have several files.
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "--help" || word == "-h" || word == "--version") {
      command.action = word == "--version" ? Action::Version : Action::Help;
      return command;
    }
    if (word == "--json" && command.action == Action::Bench) {
      command.json = true;
    } else if (is_flag(word)) {
      const std::string flag = word.substr(0, word.find('='));
      std::optional<std::string> value;
      if (flag.size() < word.size()) {
        value = word.substr(flag.size() + 1);
      } else if (i + 1 < words.size()) {
        value = words[++i];
      }
      if (!set_flag(command, flag, value))
        refuse("the flag " + quote(word) + " does not belong here");
      after_input = flag == "--input";
    } else if (command.action == Action::Serve) {
      command.action = action_named(word);
    } else if (command.artifact.empty()) {
      command.artifact = word;
    } else if (after_input) {
      command.inputs.push_back(word);
    } else {
      refuse(quote(word) + " is one argument too many");
    }
  }
  if (command.action != Action::Serve && command.artifact.empty())
    refuse("name the compiled model's .tar");
  if (command.action == Action::Run && command.output_folder.empty())
    refuse("run needs --output-dir");
  return command;
}

}  // namespace onnxc::runtime
