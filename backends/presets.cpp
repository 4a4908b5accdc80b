#include "backends/presets.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <set>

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
  visit("features", target.features);
  visit("schedule_for", target.schedule_for);
  visit("vector_bytes", target.vector_bytes);
  visit("vector_registers", target.vector_registers);
  visit("multiplies_by_lane", target.multiplies_by_lane);
  visit("multiply_adds_per_cycle", target.multiply_adds_per_cycle);
  visit("loads_per_cycle", target.loads_per_cycle);
  visit("multiply_add_latency", target.multiply_add_latency);
  visit("l1_bytes", target.l1_bytes);
  visit("l2_bytes", target.l2_bytes);
  visit("cores", target.cores);
  visit("gigahertz", target.gigahertz);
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
  take(entry, "about", preset.about);
  take(entry, "baseline", preset.is_baseline);
  take(entry, "arm_part", arm_part);
  preset.arm_part = std::stoul(arm_part, nullptr, 16);
  take_fields(entry, preset.target);
  return preset;
}

/// Keeps a user's target within what the templates, the emitter and the runtime can do.
void check_limits(const Target& target) {
  const auto is_word = [](const std::string& text) {
    return !text.empty() &&
           text.find_first_not_of(
               "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_") ==
               std::string::npos;
  };
  if (!is_word(target.model))
    throw UserError("\"model\" must name the target in letters, digits, '.', '-' and '_'");
  if (target.vector_bytes < 16 || target.vector_bytes > 64 ||
      !std::has_single_bit(static_cast<unsigned>(target.vector_bytes)))
    throw UserError("\"vector_bytes\" is {}; it must be 16, 32 or 64", target.vector_bytes);
  if (target.vector_registers < 4 || target.vector_registers > 64)
    throw UserError("\"vector_registers\" is {}; it must be from 4 to 64", target.vector_registers);

  std::set<std::string> known;
  for (const Preset& preset : presets())
    if (preset.target.kind == target.kind)
      known.insert(preset.target.features.begin(), preset.target.features.end());
  for (const std::string& feature : target.features)
    if (!known.contains(feature))
      throw UserError("{} has no feature {}; it has {}", target.kind, quote(feature),
                      fmt::join(known, ", "));

  // Without these, floating point would call a library.
  const Preset* least = nullptr;
  for (const Preset& preset : presets())
    if (preset.target.kind == target.kind &&
        (least == nullptr || preset.target.features.size() < least->target.features.size()))
      least = &preset;
  for (const std::string& feature : least->target.features)
    if (std::ranges::count(target.features, feature) == 0)
      throw UserError("\"features\" lacks \"{}\", which all code for {} needs", feature,
                      target.kind);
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
    return preset.target.kind == kind &&
           (model.empty() ? preset.is_baseline : preset.target.model == model);
  });
  return found == presets().end() ? nullptr : &*found;
}

Target parse_target(std::string_view json) {
  Json object;
  try {
    object = Json::parse(json, nullptr, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    throw UserError("it is not JSON: {}", error.what());
  }
  if (!object.is_object() || !object.contains("kind") || !object.contains("model"))
    throw UserError(
        R"(it must be an object with a "kind" and a "model", such as {{"kind": "aarch64", "model": "my-board"}})");

  std::string kind = "aarch64";
  std::string base;
  take(object, "kind", kind);
  take(object, "base", base);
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
