#include "driver/tuning/resolve_target.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/printer.h"
#include "targets/opencl_targets.h"
#include "targets/presets.h"
#include "targets/target_file.h"

namespace onnxc {
namespace {

Target host_target(Device& local) {
  const runtime::DeviceDescription& host = local.description();
  Target target = best_target_for(host);
  target.cores = static_cast<int>(host.default_threads);
  if (host.l1d_bytes > 0) target.l1_bytes = static_cast<int64_t>(host.l1d_bytes);
  if (host.l2_bytes > 0) target.l2_bytes = static_cast<int64_t>(host.l2_bytes);
  return target;
}

std::optional<Target> logged_target(const Record& record) {
  if (record.target_json.empty()) return find_target(record.target);
  try {
    Target described = parse_target(record.target_json);
    if (!described.kind_traits().has_several_drivers || !has_builtin_name(described))
      return described;
    // The GPU's figures come from the preset. The driver's limits come from the record, if it was
    // timed on a device.
    const Target usual = *find_target(described.name());
    return record.timing == Timing::Estimated ? usual : with_driver_of(usual, described);
  } catch (const UserError&) {
    // A description that this version cannot read counts as an unknown target.
    return std::nullopt;
  }
}

/// Returns the models of `kind` that the log has choices for, by name, each as it was last
/// described.
std::map<std::string, Target> models_in_log(const std::string& kind, const TuningLog& log,
                                            Timing least_timing) {
  std::map<std::string, const Record*> latest;
  for (const Record& record : log.records())
    if (record.is_choice() && record.timing >= least_timing &&
        record.target.starts_with(kind + ":"))
      latest[record.target] = &record;
  std::map<std::string, Target> models;
  for (const auto& [name, record] : latest)
    if (std::optional<Target> target = logged_target(*record); target && target->name() == name)
      models.emplace(name, std::move(*target));
  return models;
}

/// Returns the one model of `kind` that the log has choices for, if there is one. Estimates count
/// only if no model has been timed, so that trying --tune before the board arrives leaves no doubt
/// later.
std::optional<Target> only_model_in_log(const std::string& kind, const TuningLog& log) {
  std::map<std::string, Target> models = models_in_log(kind, log, Timing::Simulated);
  if (models.empty()) models = models_in_log(kind, log, Timing::Estimated);
  if (models.size() <= 1)
    return models.empty() ? std::nullopt : std::optional(models.begin()->second);
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const auto& [name, target] : models) names.push_back(name);
  throw UserError("{} has records for several models of {}; choose one with --target {}",
                  log.path().string(), kind, fmt::join(names, " or --target "));
}

/// Returns a named Mali as the log knows it, under whichever driver it was tuned with. Timed
/// records win over estimates, and then the name that the user gave wins over Mesa's.
std::optional<Target> mali_in_log(const Target& named, const TuningLog& log, Console& console) {
  const std::string mesa = name_under_mesa(named);
  for (const Timing least_timing : {Timing::Simulated, Timing::Estimated}) {
    const std::map<std::string, Target> models = models_in_log(named.kind, log, least_timing);
    if (mesa != named.name() && models.contains(named.name()) && models.contains(mesa))
      console.note(fmt::format(
          "{} has records for both Arm's driver and Mesa's; for Mesa's, use --target {}",
          log.path().string(), mesa));
    for (const std::string& name : {named.name(), mesa})
      if (models.contains(name)) return models.at(name);
  }
  return std::nullopt;
}

/// Makes the log describe a device whose driver has changed its limits or extensions, so that a
/// later build without it gives the same bytes. Only a choice record carries a description, and
/// tuning may make no new choice, so one that still holds is repeated.
void log_changed_driver(const Target& target, TuningLog& log) {
  const std::map<std::string, Target> models = models_in_log(target.kind, log, Timing::Simulated);
  if (!models.contains(target.name()) || to_json(models.at(target.name())) == to_json(target))
    return;
  std::map<std::string_view, std::vector<const Record*>> by_key;
  for (const Record& record : log.records())
    if (record.target == target.name() && record.timing != Timing::Estimated)
      by_key[record.signature.key_hash].push_back(&record);
  for (const auto& [key, records] : by_key) {
    const Record* choice = best_choice(records, std::nullopt);
    if (choice == nullptr) continue;
    Record repeated = *choice;
    repeated.target_json = to_json(target);
    return log.append({repeated});
  }
}

/// Describes what all devices in a run must have in common for their times to be comparable.
std::string identity_of(Device& device, const Target& best, const CompileOptions& options) {
  const Device::Processor processor = device.processor(best.backend());
  const bool threads_matter = !best.gpu && !options.threads;
  return fmt::format(
      "{} ({}{}{})", best.name(), quote(processor.name),
      processor.is_simulated ? ", simulated" : "",
      threads_matter ? ", " + counted(device.description().default_threads, "thread") : "");
}

/// Connects to the devices that the user named, and returns the target that suits them best.
Target fit_named_devices(DevicePool& devices, const Target& target, Naming naming,
                         const CompileOptions& options, Console& console) {
  keep_working_devices(
      devices, [&](Device& device) { fit_device(target, naming, device); }, console);
  std::optional<Target> best;
  for (const std::unique_ptr<Device>& device : devices) {
    const Fit fit = fit_device(target, naming, *device);
    if (fit.mismatch)
      throw UserError("the device {} does not suit the target {}: {}{}",
                      quote(device->address().name), options.target, *fit.mismatch,
                      fit.best ? "; use --target " + fit.best->name() : "");
    if (!best) best = fit.best;
    const std::string first = identity_of(*devices.front(), *best, options);
    if (const std::string other = identity_of(*device, *fit.best, options); other != first)
      throw UserError(
          "devices that share a run must be alike, but {} is {} and {} is {}; tune each by itself",
          quote(devices.front()->address().name), first, quote(device->address().name), other);
  }
  return *best;
}

/// Fills `devices`, which at first holds the local device, with the devices to use. Returns the
/// target that suits them best, or nothing if there are none.
std::optional<Target> choose_devices(DevicePool& devices, const Target& target, Naming naming,
                                     const CompileOptions& options, Console& console) {
  if (options.devices.empty() && options.tune) {
    const Fit fit = fit_device(target, naming, *devices.front());
    if (!fit.mismatch) return fit.best;
    console.note(fmt::format(
        "no {} for the target {} is here, so --tune will estimate and measure nothing\n  this "
        "machine: {}\n  to measure on a board, add --device ssh://USER@BOARD",
        target.gpu ? "GPU" : "CPU", options.target, *fit.mismatch));
  }
  devices.clear();
  if (options.devices.empty()) return std::nullopt;
  for (const DeviceAddress& address : options.devices)
    devices.push_back(std::make_unique<Device>(address));
  return fit_named_devices(devices, target, naming, options, console);
}

}  // namespace

ResolvedTarget resolve_target(const CompileOptions& options, Console& console) {
  DevicePool devices;
  devices.push_back(std::make_unique<Device>(options.local_device));
  const bool is_host = options.target == "host";
  std::optional<Target> stand_in = kind_of_unknown_model(options.target);
  Target target = is_host    ? host_target(*devices.front())
                  : stand_in ? *stand_in
                             : named_target(options.target);
  std::string source = is_host ? " (this machine)" : "";
  TuningLog log(options.log.value_or(default_log_path(target.kind)), console);
  const std::string from_log = fmt::format(" (from {})", log.path().string());

  if (stand_in) {
    const std::map<std::string, Target> models = models_in_log(target.kind, log, Timing::Estimated);
    if (const auto found = models.find(options.target); found != models.end()) {
      target = found->second;
      source = from_log;
      stand_in.reset();
    } else if (!target.backend_traits().driver_describes_target) {
      refuse_target_name(options.target);
    }
  }

  const Naming naming = stand_in ? Naming::Kind : naming_of(options.target, target);
  const std::optional<Target> best = choose_devices(devices, target, naming, options, console);
  if (stand_in && (!best || best->name() != options.target)) refuse_target_name(options.target);
  if (is_left_to_device(naming) && best) {
    target = *best;
    source = " (from the device)";
    if (options.tune && target.backend_traits().driver_describes_target)
      log_changed_driver(target, log);
  } else if (naming == Naming::Mali) {
    const std::optional<Target> logged = mali_in_log(target, log, console);
    if (logged && to_json(*logged) != to_json(target)) source = from_log;
    target = logged.value_or(target);
  } else if (naming == Naming::Kind) {
    const std::optional<Target> logged = only_model_in_log(target.kind, log);
    target = logged.value_or(target);
    source = logged ? from_log : " (the portable baseline)";
  }
  console.say(fmt::format("target {}{}", target.name(), source));
  return {std::move(target), std::move(log), std::move(devices)};
}

}  // namespace onnxc
