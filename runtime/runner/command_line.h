#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace onnxc::runtime {

extern const char* const kRunnerUsage;

struct RunnerCommand {
  enum class Action { Serve, Run, Bench, Precompile, Help, Version };

  Action action = Action::Serve;
  std::string artifact;
  std::vector<std::string> inputs;
  std::string output_folder;
  std::optional<uint64_t> seed;
  double seconds = 3;
  uint32_t threads = 0;
  uint32_t gpu = 0;
  bool json = false;
};

/// Parses `words`, which follow the program's name. Throws `Error` for a wrong call.
RunnerCommand parse_runner_command(const std::vector<std::string>& words);

}  // namespace onnxc::runtime
