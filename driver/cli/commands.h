#pragma once

// Each command of `onnxc` is in a file of its name. A command reads its own flags, writes its
// results to standard output, and throws WrongCall or UserError.

#include <string>

#include "driver/cli/flags.h"

namespace onnxc {

/// Runs the command that the first word names, or else compiles.
void dispatch_command(const Invocation& invocation);

/// Returns one line of help for each named command.
std::string command_overview();

void compile_command(const Invocation& invocation);
void run_command(const Invocation& invocation);
void bench_command(const Invocation& invocation);
void profile_command(const Invocation& invocation);
void verify_command(const Invocation& invocation);
void inspect_command(const Invocation& invocation);
void deploy_command(const Invocation& invocation);
void doctor_command(const Invocation& invocation);
void targets_command(const Invocation& invocation);
void log_command(const Invocation& invocation);
void candidates_command(const Invocation& invocation);

inline double megabytes(uint64_t bytes) { return static_cast<double>(bytes) / 1e6; }

}  // namespace onnxc
