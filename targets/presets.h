#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/target.h"

namespace onnxc {

/// A preset is an entry of targets/targets.json, which is built into the compiler.
struct Preset {
  Target target;
  std::string about;
  /// A bare kind means this portable model when neither a device nor a log names a better one.
  bool is_baseline = false;
  /// The entry gives only the fields in which it differs from an earlier preset, its "base".
  bool has_base = false;
  /// The core's MIDR register has these codes. The part is 0 if the preset is for no single core.
  uint32_t arm_part = 0;
  uint32_t arm_implementer = 0;
  /// These boards and cards are other names for the model.
  std::vector<std::string> boards;
};

const std::vector<Preset>& presets();

/// Returns null if there is no such preset. An empty `model` asks for the kind's baseline.
const Preset* find_preset(std::string_view kind, std::string_view model);

/// Works like `find_preset`, but also finds the models that are derived from presets, such as
/// `sm_75x34` and `t860x2-mesa`.
std::optional<Target> find_model(std::string_view kind, std::string_view model);

/// Finds the target that `KIND`, `KIND:MODEL` or a board's name stands for.
std::optional<Target> find_target(std::string_view name);

/// Tells whether `find_target(target.name())` finds a target of that same name, whose tuning
/// records `target` then shares. A board's name does not: it stands for a model of another name.
bool has_builtin_name(const Target& target);

}  // namespace onnxc
