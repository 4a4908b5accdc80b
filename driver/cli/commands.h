#pragma once

// The commands of `onnxc`, with their flags parsed. Each writes its results to standard output and
// throws UserError.

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "driver/pipeline.h"

namespace onnxc {

struct CompileCommand {
  CompileOptions options;
  std::filesystem::path output;
};

/// What `run` and `bench` share.
struct ArtifactOnDevice {
  std::filesystem::path artifact;
  DeviceAddress device;
  int threads = 0;  ///< 0 for the device's default.
};

struct RunCommand {
  ArtifactOnDevice model;
  std::vector<std::string> inputs;  ///< Each `[NAME=]FILE`.
  std::filesystem::path output_folder;
};

struct BenchCommand {
  ArtifactOnDevice model;
  double seconds = 3;
  bool json = false;
};

struct TargetsCommand {
  bool json = false;
};

/// The answer to `--help` or `--version`.
struct PrintCommand {
  std::string text;
};

using Command =
    std::variant<CompileCommand, RunCommand, BenchCommand, TargetsCommand, PrintCommand>;

void execute(const CompileCommand& command, Console& console);
void execute(const RunCommand& command, Console& console);
void execute(const BenchCommand& command, Console& console);
void execute(const TargetsCommand& command, Console& console);
void execute(const PrintCommand& command, Console& console);

}  // namespace onnxc
