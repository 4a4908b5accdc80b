#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "devices/device_address.h"
#include "frontend/bind_states.h"
#include "frontend/import.h"
#include "passes/store_halves.h"
#include "tuner/workload.h"

namespace onnxc {

struct CompileOptions {
  std::filesystem::path model;
  /// Each entry gives one variant of the artifact.
  std::vector<ImportOptions> imports = {ImportOptions{}};
  std::vector<StateRule> states;
  /// The target is `KIND[:MODEL]`, `host`, or a JSON file.
  std::string target = "host";
  /// These are the devices that the user named, if any.
  std::vector<DeviceAddress> devices;
  DeviceAddress local_device;
  bool tune = false;
  double tune_seconds = 60;
  Shard shard;
  std::optional<int> threads;
  /// The tuning log is by default `onnxc-tuning/<kind>.jsonl`.
  std::optional<std::filesystem::path> log;
  bool strict = false;
  PrecisionOptions precision;
  /// The flag `--calibrate` names these samples.
  std::optional<std::filesystem::path> calibration_data;
  /// Under int8, layers stay in floating point until the outputs' relative error is at most this.
  double max_error = 0.1;
  /// An artifact may become this many times larger than its model for speed's sake. The default is
  /// 2.5, or under `--precision fp16` the growth that the fp32 artifact would have.
  std::optional<double> max_size;
  std::optional<std::filesystem::path> dump_folder;
  /// The warning about untuned tasks shows this command.
  std::string tuning_command;
};

}  // namespace onnxc
