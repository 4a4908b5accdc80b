#pragma once

// The compiler as a library. pipeline.cpp lists its stages in order.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "driver/stage_log.h"
#include "frontend/import.h"
#include "ir/target.h"
#include "ir/task.h"
#include "passes/store_halves.h"
#include "runtime/format/artifact.h"
#include "tuner/console.h"
#include "tuner/device_address.h"
#include "tuner/workload.h"

namespace onnxc {

struct CompileOptions {
  std::filesystem::path model;
  /// One for each variant of the artifact.
  std::vector<ImportOptions> imports = {ImportOptions{}};
  /// `KIND[:MODEL]`, `host`, or a JSON file.
  std::string target = "host";
  /// Those that the user named, if any.
  std::vector<DeviceAddress> devices;
  DeviceAddress local_device;
  bool tune = false;
  double tune_seconds = 60;
  Shard shard;
  std::optional<int> threads;
  /// By default `onnxc-tuning/<kind>.jsonl`.
  std::optional<std::filesystem::path> log;
  bool strict = false;
  PrecisionOptions precision;
  /// How many times larger than its model an artifact may become for speed's sake. By default 2.5,
  /// or under `--precision fp16` as many times as the fp32 artifact would.
  std::optional<double> max_size;
  std::optional<std::filesystem::path> dump_folder;
  /// Shown in the warning about untuned tasks.
  std::string tuning_command;
};

/// From an ONNX file to an artifact, tuning on the way if asked. Throws UserError.
runtime::Artifact compile(const CompileOptions& options, Console& console);

/// The passes: from a graph as it was imported to its tasks. Adds to `unfit`, if it is given.
TaskGraph optimize(Graph graph, const Target& target, StageLog& stages,
                   const PrecisionOptions& precision = {},
                   std::vector<UnfitWeights>* unfit = nullptr);

}  // namespace onnxc
