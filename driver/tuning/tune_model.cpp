#include "driver/tuning/tune_model.h"

#include <algorithm>

#include "driver/artifact/build_artifact.h"
#include "driver/tuning/final_round.h"
#include "driver/tuning/smoke_test.h"
#include "tuner/estimator.h"
#include "tuner/tuner.h"
#include "tuner/weight_budget.h"

namespace onnxc {
namespace {

/// Returns 0 if the final round is to be skipped.
double seconds_for_final_round(const CompileOptions& options, const Device::Processor& processor) {
  // Below this budget, the final round would spend most of its time on building the whole model.
  constexpr double kLeastTuningSeconds = 10;
  constexpr double kShare = 0.1;
  constexpr double kMostSeconds = 30;
  if (options.tune_seconds < kLeastTuningSeconds || options.shard.count > 1 ||
      processor.is_simulated)
    return 0;
  return std::min(kShare * options.tune_seconds, kMostSeconds);
}

bool still_works(const SmokeTest& smoke_test, Device& device) {
  try {
    smoke_test.run_on(device);
    return true;
  } catch (const DeviceFailure&) {
    return false;
  }
}

void tune_on_devices(std::span<const ModelVariant> variants, const std::vector<Workload>& workloads,
                     int threads, const CompileOptions& options, ResolvedTarget& resolved,
                     Console& console, int64_t weight_budget) {
  const Target& target = resolved.target;
  const double final_seconds =
      seconds_for_final_round(options, resolved.devices.front()->processor(target.backend()));
  const SmokeTest smoke_test(target);
  const auto build = [&](const Task& task, std::span<const Config> configs) {
    return build_task_artifact(task, configs, target);
  };
  const TuningSettings settings{
      .build = build,
      .run_smoke_test = [&](Device& device) { smoke_test.run_on(device); },
      .threads = threads,
      .model_weight_bytes = weight_bytes(variants.front().program.graph),
      .budget_seconds = options.tune_seconds - final_seconds,
      .tries_neighbours = !target.gpu,
      .builds_ahead = std::ranges::all_of(
          resolved.devices, [](const auto& device) { return device->address().ssh.has_value(); })};
  keep_working_devices(resolved.devices, settings.run_smoke_test, console);
  resolved.log.check_writable();
  std::vector<Device*> devices;
  for (const std::unique_ptr<Device>& device : resolved.devices) devices.push_back(device.get());
  tune(workloads, target, devices, settings, resolved.log, console);
  if (final_seconds == 0) return;

  const auto working = std::ranges::find_if(
      devices, [&](Device* device) { return still_works(smoke_test, *device); });
  // The final round gets half of its time for timing, and half for building.
  if (working != devices.end())
    run_final_round({variants, workloads, target, threads, final_seconds / 2, weight_budget},
                    **working, resolved.log, console);
}

}  // namespace

void tune_model(std::span<const ModelVariant> variants, std::vector<Workload> workloads,
                int threads, const CompileOptions& options, ResolvedTarget& resolved,
                Console& console, int64_t weight_budget) {
  if (options.shard.count > 1) workloads = take_shard(std::move(workloads), options.shard);
  if (resolved.devices.empty()) {
    resolved.log.check_writable();
    estimate(workloads, resolved.target, threads, options.tune_seconds, resolved.log, console);
  } else {
    tune_on_devices(variants, workloads, threads, options, resolved, console, weight_budget);
    resolved.devices.clear();
  }
  // Reloading makes the artifact what a later build from this log gives, even if another tuner has
  // appended to it.
  resolved.log.reload();
}

}  // namespace onnxc
