#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/target.h"

namespace onnxc {

/// An entry of targets/targets.json, which is built into the compiler.
struct Preset {
  Target target;
  std::string about;
  /// The portable model that a bare kind means when nothing says better.
  bool is_baseline = false;
  /// Whether it gives only the fields in which it differs from an earlier preset, its "base".
  bool has_base = false;
  /// What this core's MIDR register says. The part is 0 if the preset is for no one core.
  uint32_t arm_part = 0;
  uint32_t arm_implementer = 0;
  /// Other names for the model.
  std::vector<std::string> boards;
};

const std::vector<Preset>& presets();

/// Null if there is none. An empty `model` asks for the kind's baseline.
const Preset* find_preset(std::string_view kind, std::string_view model);

/// Like `find_preset`, but also for the models that are derived from presets, such as `sm_75x34`
/// and `t860x2-mesa`.
std::optional<Target> find_model(std::string_view kind, std::string_view model);

/// From `KIND`, `KIND:MODEL` or a board's name.
std::optional<Target> find_target(std::string_view name);

/// Tells whether `find_target(target.name())` finds a target of that same name, whose tuning
/// records `target` then shares. A board's name does not: it stands for a model of another name.
bool has_builtin_name(const Target& target);

}  // namespace onnxc
