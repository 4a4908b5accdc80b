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

/// What a device is to a target.
struct Fit {
  /// The target of the same kind, or failing that of the device's own, that suits it best.
  std::optional<Target> best;
  /// Why the device cannot stand for the target; nothing if it can.
  std::optional<std::string> mismatch;
};

/// A newer generation could run the code too, but its times would be logged as the target's.
Fit fit_gpu(const Target& target, bool is_bare_kind, Device& device) {
  try {
    const runtime::CudaDescription& gpu = device.gpu();
    const auto capability = static_cast<int>(10 * gpu.compute_major + gpu.compute_minor);
    Fit fit{cuda_target(capability, static_cast<int>(gpu.multiprocessors)), {}};
    const bool takes_any =
        is_bare_kind || target.name() == find_preset(target.kind, "")->target.name();
    const bool is_same =
        fit.best && fit.best->gpu->compute_capability == target.gpu->compute_capability;
    if (!fit.best || !(takes_any || is_same))
      fit.mismatch = fmt::format("its GPU is {}, an sm_{} with {} multiprocessors", quote(gpu.name),
                                 capability, gpu.multiprocessors);
    return fit;
  } catch (const DeviceFailure& failure) {
    if (failure.cause() != FailureCause::Refusal) throw;
    return {std::nullopt, failure.what()};
  }
}

Fit fit_cpu(const Target& target, bool is_bare_kind, Device& device) {
  const Target best = best_target_for(device.description());
  return {best, find_mismatch(is_bare_kind && best.kind == target.kind ? best : target,
                              device.description())};
}

/// The one model of `kind` that the log has records for, if there is one. Estimates count only if
/// no model has been timed, so that trying --tune before the board arrives leaves no doubt later.
std::optional<Target> model_in_log(const std::string& kind, const TuningLog& log) {
  std::set<std::string> timed;
  std::set<std::string> estimated;
  for (const Record& record : log.records())
    if (record.target.starts_with(kind + ":"))
      (record.timing == Timing::Estimated ? estimated : timed).insert(record.target);
  std::set<std::string>& names = timed.empty() ? estimated : timed;
  std::erase_if(names, [](const std::string& name) { return !find_target(name); });
  if (names.size() > 1)
    throw UserError("{} has records for several models of {}; choose one with --target {}",
                    log.path().string(), kind, fmt::join(names, " or --target "));
  return names.empty() ? std::nullopt : find_target(*names.begin());
}

}  // namespace

Target named_target(const std::string& text) {
  if (std::optional<Target> target = find_target(text)) return *target;
  std::error_code ignored;
  if (text.ends_with(".json") || std::filesystem::is_regular_file(text, ignored)) {
    const std::string json = read_file(text);
    try {
      return parse_target(json);
    } catch (const UserError& error) {
      throw UserError("cannot use the target file {}: {}", text, error.what());
    }
  }
  std::vector<std::string> names;
  const std::string kind = text.substr(0, text.find(':'));
  for (const Preset& preset : presets()) {
    if (preset.target.kind == kind) names.push_back(preset.target.name());
    if (preset.is_baseline && find_preset(kind, "") == nullptr) names.push_back(preset.target.kind);
  }
  throw UserError(
      "there is no target {}; use host, {}, a JSON file, or another that `onnxc targets` lists",
      quote(text), fmt::join(names, ", "));
}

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
  if (device) {
    const Fit fit = (target.gpu ? fit_gpu : fit_cpu)(target, is_bare_kind, *device);
    if (fit.mismatch && options.device)
      throw UserError("the device {} does not suit the target {}: {}{}",
                      quote(options.device->name), options.target, *fit.mismatch,
                      fit.best ? "; use --target " + fit.best->name() : "");
    if (fit.mismatch) {
      console.note(
          fmt::format("no {} for the target {} is here, so --tune will estimate and measure "
                      "nothing\n  this machine: {}\n  to measure on a board, add --device "
                      "\"exec:ssh USER@BOARD ./onnxc-runner\"",
                      target.gpu ? "GPU" : "CPU", options.target, *fit.mismatch));
      device.reset();
    } else if (is_bare_kind) {
      target = *fit.best;
      source = " (from the device)";
    }
  }

  TuningLog log(
      options.log.value_or(std::filesystem::path("onnxc-tuning") / (target.kind + ".jsonl")),
      console);
  if (is_bare_kind && !device) {
    const std::optional<Target> logged = model_in_log(target.kind, log);
    source = logged ? fmt::format(" (from {})", log.path().string()) : " (the portable baseline)";
    target = logged.value_or(target);
  }
  console.say(fmt::format("target {}{}", target.name(), source));
  return {std::move(target), std::move(log), std::move(device)};
}

}  // namespace onnxc
