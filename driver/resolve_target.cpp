#include "driver/resolve_target.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "backends/presets.h"
#include "driver/files.h"
#include "ir/printer.h"

namespace onnxc {
namespace {

constexpr uint32_t kArmImplementer = 0x41;

/// Why the device cannot run the target's code; nothing if it can.
std::optional<std::string> find_mismatch(const Target& target,
                                         const runtime::DeviceDescription& device) {
  if (device.architecture != target.kind) return fmt::format("it is {}", device.architecture);
  std::vector<std::string> missing = target.features;
  std::erase_if(missing, [&](const std::string& feature) {
    return std::ranges::count(device.features, feature) > 0;
  });
  if (missing.empty()) return std::nullopt;
  return fmt::format("it lacks {}", fmt::join(missing, ", "));
}

Target host_target(Device& local) {
  const runtime::DeviceDescription& host = local.description();
  Target target = best_target_for(host);
  target.cores = static_cast<int>(host.default_threads);
  if (host.l1d_bytes > 0) target.l1_bytes = static_cast<int64_t>(host.l1d_bytes);
  if (host.l2_bytes > 0) target.l2_bytes = static_cast<int64_t>(host.l2_bytes);
  return target;
}

Target named_target(const std::string& text) {
  std::error_code ignored;
  const size_t colon = text.find(':');
  const std::string model = colon == std::string::npos ? "" : text.substr(colon + 1);
  if (const Preset* preset = find_preset(text.substr(0, colon), model)) return preset->target;
  if (text.ends_with(".json") || std::filesystem::is_regular_file(text, ignored)) {
    const std::string json = read_file(text);
    try {
      return parse_target(json);
    } catch (const UserError& error) {
      throw UserError("cannot use the target file {}: {}", text, error.what());
    }
  }
  std::vector<std::string> names;
  for (const Preset& preset : presets()) names.push_back(preset.target.name());
  throw UserError(
      "there is no target {}; use host, a JSON file, or one of {}, with or without the part after "
      "the colon",
      quote(text), fmt::join(names, ", "));
}

/// The one model of `kind` that the log has records for, if there is one.
const Preset* model_in_log(const std::string& kind, const TuningLog& log) {
  std::set<std::string> logged;
  for (const Record& record : log.records()) logged.insert(record.target);
  std::vector<const Preset*> found;
  std::vector<std::string> names;
  for (const Preset& preset : presets()) {
    if (preset.target.kind != kind || !logged.contains(preset.target.name())) continue;
    found.push_back(&preset);
    names.push_back(preset.target.name());
  }
  if (found.size() > 1)
    throw UserError("{} has records for several models of {}; choose one with --target {}",
                    log.path().string(), kind, fmt::join(names, " or --target "));
  return found.empty() ? nullptr : found.front();
}

}  // namespace

Target best_target_for(const runtime::DeviceDescription& device) {
  const Preset* best = nullptr;
  const auto rank = [](const Preset& preset) {
    return std::pair(preset.arm_part != 0, preset.target.features.size());
  };
  for (const Preset& preset : presets()) {
    const bool is_other_core =
        preset.arm_part != 0 &&
        (device.midr_implementer != kArmImplementer || device.midr_part != preset.arm_part);
    if (!is_other_core && !find_mismatch(preset.target, device) &&
        (best == nullptr || rank(preset) > rank(*best)))
      best = &preset;
  }
  if (best == nullptr)
    throw UserError(
        "no target suits this {} CPU, whose features are [{}]; `onnxc targets` lists what each "
        "needs",
        device.architecture, fmt::join(device.features, ", "));
  return best->target;
}

ResolvedTarget resolve_target(const CompileOptions& options, Console& console) {
  const bool is_host = options.target == "host";
  auto device = std::make_unique<Device>(options.local_device);
  Target target = is_host ? host_target(*device) : named_target(options.target);
  const bool is_bare_kind = options.target == target.kind;
  std::string source = is_host ? " (this machine)" : "";

  if (options.device && !options.device->is_local())
    device = std::make_unique<Device>(*options.device);
  if (!options.device && !options.tune) device.reset();
  if (device && is_bare_kind && device->description().architecture == target.kind) {
    target = best_target_for(device->description());
    source = " (from the device)";
  }
  if (const auto mismatch = device ? find_mismatch(target, device->description()) : std::nullopt) {
    if (options.device)
      throw UserError("the device {} cannot run code for {}: {}; use --target {}",
                      quote(options.device->name), target.name(), *mismatch,
                      best_target_for(device->description()).name());
    console.note(
        fmt::format("this machine cannot run code for {} ({}), so --tune will estimate and measure "
                    "nothing; to measure on a board, add --device",
                    options.target, *mismatch));
    device.reset();
  }

  TuningLog log(
      options.log.value_or(std::filesystem::path("onnxc-tuning") / (target.kind + ".jsonl")),
      console);
  if (is_bare_kind && !device) {
    const Preset* logged = model_in_log(target.kind, log);
    if (logged != nullptr) target = logged->target;
    source = logged != nullptr ? fmt::format(" (from {})", log.path().string())
                               : " (the portable baseline)";
  }
  console.say(fmt::format("target {}{}", target.name(), source));
  return {std::move(target), std::move(log), std::move(device)};
}

}  // namespace onnxc
