#include "backends/presets.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "backends/shallow_json.h"
#include "backends/target_limits.h"
#include "ir/error.h"
#include "ir/printer.h"

namespace onnxc {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kPresetsJson =
#include "targets_json.inc"
    ;

/// Calls `visit(name, field)` for each field of the JSON form, in order.
template <typename TargetReference, typename Visitor>
void for_each_field(TargetReference& target, Visitor visit) {
  visit("kind", target.kind);
  visit("model", target.model);
  visit("cores", target.cores);
  visit("gigahertz", target.gigahertz);
  visit("l2_bytes", target.l2_bytes);
  if (target.gpu) {
    auto& gpu = *target.gpu;
    visit("registers_per_block", gpu.registers_per_block);
    visit("shared_bytes_per_block", gpu.shared_bytes_per_block);
    visit("shared_bytes_per_core", gpu.shared_bytes_per_core);
    visit("threads_per_core", gpu.threads_per_core);
    visit("blocks_per_core", gpu.blocks_per_core);
    visit("multiply_adds_per_core", gpu.multiply_adds_per_core);
    visit("gigabytes_per_second", gpu.gigabytes_per_second);
    if (target.backend() == Backend::Cuda) {
      visit("compute_capability", gpu.compute_capability);
      visit("ptx_version", gpu.ptx_version);
      return;
    }
    visit("features", target.features);
    visit("registers_per_thread", gpu.registers_per_thread);
    visit("registers_per_core", gpu.registers_per_core);
    visit("has_shared_memory", gpu.has_shared_memory);
    visit("threads_per_block", gpu.threads_per_block);
    visit("warp_size", gpu.warp_size);
    visit("load_bytes_per_core", gpu.load_bytes_per_core);
    visit("launch_microseconds", gpu.launch_microseconds);
    return;
  }
  visit("l1_bytes", target.l1_bytes);
  visit("features", target.features);
  visit("schedule_for", target.schedule_for);
  visit("vector_bytes", target.vector_bytes);
  visit("vector_registers", target.vector_registers);
  visit("multiplies_by_lane", target.multiplies_by_lane);
  visit("multiply_adds_per_cycle", target.multiply_adds_per_cycle);
  visit("loads_per_cycle", target.loads_per_cycle);
  visit("overlaps_loads", target.overlaps_loads);
  visit("multiply_add_latency", target.multiply_add_latency);
}

template <typename T>
bool fits(const Json& value) {
  if constexpr (std::is_same_v<T, bool>)
    return value.is_boolean();
  else if constexpr (std::is_arithmetic_v<T>)
    return (std::is_floating_point_v<T> ? value.is_number() : value.is_number_integer()) &&
           value > 0 && value <= INT32_MAX;
  else if constexpr (std::is_same_v<T, std::string>)
    return value.is_string();
  else
    return value.is_array() && std::ranges::all_of(value, &Json::is_string);
}

/// A name must mean one target, whether the user has typed it or a device has given it.
Target preset_if_any(const Target& derived) {
  const Preset* preset = find_preset(derived.kind, derived.model);
  return preset != nullptr ? preset->target : derived;
}

/// Removes the field `name` from `object` and stores it in `field`, if it is there.
template <typename T>
void take(Json& object, const char* name, T& field) {
  if (!object.contains(name)) return;
  if (!fits<T>(object[name]))
    throw UserError("\"{}\" is {}; it takes a value like {}", name, object[name].dump(),
                    Json(field).dump());
  field = object[name].get<T>();
  object.erase(name);
}

void take_fields(Json& object, Target& target) {
  for_each_field(target, [&](const char* name, auto& field) { take(object, name, field); });
  if (!object.empty())
    throw UserError("a target has no field {}; `onnxc targets --json` shows those that it has",
                    quote(object.begin().key()));
}

Preset read_preset(Json entry) {
  Preset preset;
  std::string arm_part = "0";
  std::string arm_implementer = "0x41";
  take(entry, "about", preset.about);
  take(entry, "baseline", preset.is_baseline);
  take(entry, "arm_part", arm_part);
  take(entry, "arm_implementer", arm_implementer);
  take(entry, "boards", preset.boards);
  if (entry.contains("threads_per_core")) preset.target.gpu.emplace();
  preset.arm_part = std::stoul(arm_part, nullptr, 16);
  preset.arm_implementer = std::stoul(arm_implementer, nullptr, 16);
  take_fields(entry, preset.target);
  return preset;
}

/// A preset's GPU with another number of cores.
Target with_cores(Target target, int cores) {
  if (cores != target.cores) target.model += fmt::format("x{}", cores);
  target.cores = cores;
  return preset_if_any(target);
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

/// "mali-g52-r1p0" for "Mali-G52 r1p0".
std::string to_model_name(std::string_view name) {
  constexpr size_t kLongestName = 64;
  std::string model;
  for (const unsigned char letter : name.substr(0, kLongestName)) {
    if (letter < 128 && std::isalnum(letter) != 0) {
      model += static_cast<char>(std::tolower(letter));
    } else if (!model.empty() && model.back() != '-') {
      model += '-';
    }
  }
  if (model.ends_with('-')) model.pop_back();
  return model.empty() ? "unnamed" : model;
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all = [] {
    std::vector<Preset> parsed;
    for (const Json& entry : Json::parse(kPresetsJson)) parsed.push_back(read_preset(entry));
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

std::optional<Target> cuda_target(int compute_capability, int cores) {
  const Preset* best = nullptr;
  for (const Preset& preset : presets()) {
    if (preset.target.backend() != Backend::Cuda ||
        preset.target.model != fmt::format("sm_{}", preset.target.gpu->compute_capability) ||
        preset.target.gpu->compute_capability > compute_capability)
      continue;
    if (best == nullptr ||
        preset.target.gpu->compute_capability > best->target.gpu->compute_capability)
      best = &preset;
  }
  if (best == nullptr) return std::nullopt;
  Target target = best->target;
  if (cores == 0) cores = target.cores;
  target.model = cores == target.cores ? fmt::format("sm_{}", compute_capability)
                                       : fmt::format("sm_{}x{}", compute_capability, cores);
  // Within a generation, memory grows roughly with the cores.
  target.gpu->gigabytes_per_second *= static_cast<double>(cores) / target.cores;
  target.cores = cores;
  return preset_if_any(target);
}

Target opencl_target(std::string_view kind, const OpenClDevice& device) {
  constexpr std::string_view kMali = "mali-";
  const std::string name = to_model_name(device.name);
  const int cores = std::max(device.compute_units, 1);
  const Preset* like = find_preset("opencl", device.is_gpu ? "" : "cpu");
  if (name.starts_with(kMali)) {
    const std::string product =
        name.substr(kMali.size(), name.find('-', kMali.size()) - kMali.size());
    const Preset* known =
        find_preset("mali", product == "lodx" ? "g610" : product);  // Its code name.
    if (known != nullptr && kind == "mali") return with_cores(known->target, cores);
    like =
        known != nullptr ? known : find_preset("mali", product.starts_with('t') ? "t860" : "g52");
  }

  Target target = like->target;
  target.kind = kind;
  target.model = fmt::format("{}-x{}", name, cores);
  target.cores = cores;
  target.features.clear();
  if (std::ranges::count(device.extensions, kHalfExtension) > 0) target.features = {kHalfExtension};
  Gpu& gpu = *target.gpu;
  gpu.has_shared_memory = gpu.has_shared_memory && device.has_local_memory;
  gpu.threads_per_block = std::clamp<int64_t>(device.largest_work_group, 1, 1024);
  gpu.shared_bytes_per_block = std::clamp<int64_t>(device.local_bytes, kLeastLocalMemory, 48 << 10);
  return target;
}

std::optional<Target> find_target(std::string_view name) {
  if (const Preset* board = find_board(name)) return board->target;
  const size_t colon = name.find(':');
  const std::string_view kind = name.substr(0, colon);
  const std::string_view model = colon == std::string_view::npos ? "" : name.substr(colon + 1);
  if (const Preset* preset = find_preset(kind, model)) return preset->target;
  if (const size_t times = model.rfind('x'); kind == "mali" && times != std::string_view::npos) {
    uint16_t cores = 0;
    const Preset* preset = find_preset(kind, model.substr(0, times));
    if (std::from_chars(model.begin() + times + 1, model.end(), cores).ptr == model.end() &&
        cores > 0 && preset != nullptr && preset->target.model == model.substr(0, times))
      return with_cores(preset->target, cores);
  }
  if (kind != "cuda" || !model.starts_with("sm_")) return std::nullopt;

  uint16_t capability = 0;
  uint16_t cores = 0;
  const char* rest = std::from_chars(model.begin() + 3, model.end(), capability).ptr;
  if (rest != model.end() && *rest == 'x') {
    rest = std::from_chars(rest + 1, model.end(), cores).ptr;
    if (cores == 0) return std::nullopt;  // So it stays if the number is missing or too large.
  }
  if (rest != model.end()) return std::nullopt;
  // Any other number is more likely a slip than a GPU, which a device or a log can still tell of.
  constexpr std::array kWithoutPreset{88, 100, 101, 103, 110, 120, 121};
  const std::optional<Target> target = cuda_target(capability, cores);
  const bool exists = (target && target->gpu->compute_capability == capability) ||
                      std::ranges::count(kWithoutPreset, capability) > 0;
  return exists ? target : std::nullopt;
}

Target parse_target(std::string_view json) {
  Json object = parse_shallow_json(json, /*allows_comments=*/true);
  if (!object.is_object() || !object.contains("kind") || !object.contains("model"))
    throw UserError(
        R"(it must be an object with a "kind" and a "model", such as {{"kind": "aarch64", "model": "my-board"}})");

  std::string kind = "aarch64";
  std::string base;
  take(object, "kind", kind);
  take(object, "base", base);
  if (base.empty() && object["model"].is_string() &&
      find_preset(kind, object["model"].get<std::string>()) != nullptr)
    base = object["model"];
  const Preset* preset = find_preset(kind, base);
  if (preset == nullptr)
    throw UserError("there is no target {} to start from; `onnxc targets` lists them",
                    quote(base.empty() ? kind : kind + ":" + base));
  Target target = preset->target;
  take_fields(object, target);
  check_limits(target);
  return target;
}

std::string to_json(const Target& target) {
  Json object;
  for_each_field(target, [&](const char* name, const auto& field) { object[name] = field; });
  return object.dump();
}

}  // namespace onnxc
