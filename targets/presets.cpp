#include "targets/presets.h"

#include <algorithm>

#include "targets/cuda_targets.h"
#include "targets/opencl_targets.h"
#include "targets/target_fields.h"

namespace onnxc {
namespace {

constexpr std::string_view kPresetsJson =
#include "targets_json.inc"
    ;

/// These kinds also have models that are derived from a preset by their names.
constexpr std::pair<std::string_view, std::optional<Target> (*)(std::string_view model)>
    kDerivedModels[] = {{"cuda", find_cuda_model}, {"mali", find_mali_model}};

Preset read_preset(nlohmann::ordered_json entry, const std::vector<Preset>& earlier) {
  Preset preset;
  std::string base;
  std::string arm_part = "0";
  std::string arm_implementer = "0x41";
  take_field(entry, "base", base);
  take_field(entry, "about", preset.about);
  take_field(entry, "baseline", preset.is_baseline);
  take_field(entry, "arm_part", arm_part);
  take_field(entry, "arm_implementer", arm_implementer);
  take_field(entry, "boards", preset.boards);
  preset.has_base = !base.empty();
  if (preset.has_base) {
    const std::string name = entry["kind"].get<std::string>() + ":" + base;
    const auto found =
        std::ranges::find(earlier, name, [](const Preset& other) { return other.target.name(); });
    if (found == earlier.end()) throw InternalError("no earlier preset is " + name);
    preset.target = found->target;
  } else if (entry.contains("threads_per_core")) {
    preset.target.gpu.emplace();
  }
  preset.arm_part = std::stoul(arm_part, nullptr, 16);
  preset.arm_implementer = std::stoul(arm_implementer, nullptr, 16);
  take_fields(entry, preset.target);
  return preset;
}

/// A board's name alone means its GPU, if it has one, and else its first preset.
const Preset* find_board(std::string_view name) {
  const Preset* found = nullptr;
  for (const Preset& preset : presets())
    if (std::ranges::count(preset.boards, name) > 0 &&
        (found == nullptr || (preset.target.gpu && !found->target.gpu)))
      found = &preset;
  return found;
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all = [] {
    std::vector<Preset> parsed;
    for (const auto& entry : nlohmann::ordered_json::parse(kPresetsJson))
      parsed.push_back(read_preset(entry, parsed));
    return parsed;
  }();
  return all;
}

const Preset* find_preset(std::string_view kind, std::string_view model) {
  const auto found = std::ranges::find_if(presets(), [&](const Preset& preset) {
    const bool is_named =
        preset.target.model == model || std::ranges::count(preset.boards, model) > 0;
    return preset.target.kind == kind && (model.empty() ? preset.is_baseline : is_named);
  });
  return found == presets().end() ? nullptr : &*found;
}

std::optional<Target> find_model(std::string_view kind, std::string_view model) {
  if (const Preset* preset = find_preset(kind, model)) return preset->target;
  for (const auto& [derived_kind, find] : kDerivedModels)
    if (kind == derived_kind) return find(model);
  return std::nullopt;
}

std::optional<Target> find_target(std::string_view name) {
  if (const Preset* board = find_board(name)) return board->target;
  const size_t colon = name.find(':');
  return find_model(name.substr(0, colon),
                    colon == std::string_view::npos ? "" : name.substr(colon + 1));
}

bool has_builtin_name(const Target& target) {
  const std::optional<Target> found = find_target(target.name());
  return found && found->name() == target.name();
}

}  // namespace onnxc
