#pragma once

// These are the commands that users give the runner itself. Each returns the text for stdout, or
// throws `Error`.

#include <string>

#include "runtime/runner/command_line.h"

namespace onnxc::runtime {

std::string run_locally(const RunnerCommand& command);
std::string bench_locally(const RunnerCommand& command);
std::string precompile_locally(const RunnerCommand& command);

}  // namespace onnxc::runtime
