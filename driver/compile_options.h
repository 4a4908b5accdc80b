#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "devices/device_address.h"
#include "frontend/import.h"
#include "passes/store_halves.h"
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

}  // namespace onnxc
