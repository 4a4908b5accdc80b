#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/target.h"

namespace onnxc {

/// An entry of backends/targets.json, which is built into the compiler.
struct Preset {
  Target target;
  std::string about;
  /// The portable model that a bare kind means when nothing says better.
  bool is_baseline = false;
  /// What this core's MIDR register says. The part is 0 if the preset is for no one core.
  uint32_t arm_part = 0;
  uint32_t arm_implementer = 0;
  /// Other names for the model.
  std::vector<std::string> boards;
};

const std::vector<Preset>& presets();

/// Null if there is none. An empty `model` asks for the kind's baseline.
const Preset* find_preset(std::string_view kind, std::string_view model);

/// The target for a GPU of any generation from sm_52 on; 0 `cores` means those of the preset. Its
/// model is `sm_75`, or `sm_75x68` if its cores are not the preset's, so that different GPUs never
/// share tuning records. A generation without a preset gets the code of the one before.
std::optional<Target> cuda_target(int compute_capability, int cores);

/// What matters of an OpenCL device's description.
struct OpenClDevice {
  std::string name;
  bool is_gpu = true;
  int compute_units = 1;
  int64_t largest_work_group = 256;
  int64_t local_bytes = 32 << 10;
  bool has_local_memory = true;  ///< Of its own, rather than a part of global memory.
  std::vector<std::string> extensions;
};

/// The target of `kind`, "opencl" or "mali", for a device. A known Mali gets its preset under
/// "mali": `t860`, or `t860x2` if its cores are not the preset's. Any other model is named after
/// the device and its cores, so that different devices never share tuning records.
Target opencl_target(std::string_view kind, const OpenClDevice& device);

/// From `KIND`, `KIND:MODEL` or a board's name.
std::optional<Target> find_target(std::string_view name);

/// Reads a target from JSON: a "kind", a "model", and the fields in which it differs from its
/// "base". That is a preset's model, by default the same "model" or else the baseline. Throws
/// UserError.
Target parse_target(std::string_view json);

/// The whole target as one line of JSON that `parse_target` reads back.
std::string to_json(const Target& target);

}  // namespace onnxc
