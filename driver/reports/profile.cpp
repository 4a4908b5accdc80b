#include "driver/reports/profile.h"

#include <algorithm>
#include <cmath>

#include "runtime/support/clock.h"

namespace onnxc {
namespace {

double median_launch_ms(const runtime::ProfileReply& reply, size_t launch) {
  std::vector<uint64_t> times;
  times.reserve(reply.launch_nanoseconds.size());
  for (const std::vector<uint64_t>& run : reply.launch_nanoseconds) times.push_back(run.at(launch));
  std::ranges::sort(times);
  return static_cast<double>(times.at(times.size() / 2)) / 1e6;
}

/// Returns the artifact's name without an absolute folder. Reports are passed on, and should not
/// tell where their author keeps files.
std::string name_for_report(const std::filesystem::path& artifact) {
  if (artifact.is_relative()) return artifact;
  return (artifact.has_filename() ? artifact : artifact.parent_path()).filename();
}

void add_peaks(Profile& profile, const Target& target) {
  const double multiply_adds =
      target.gpu
          ? target.gpu->multiply_adds_per_core * target.cores
          : target.multiply_adds_per_cycle * target.lanes(ElementType::Float32) * profile.threads;
  profile.peak_gflops = 2 * multiply_adds * target.gigahertz;
  if (target.gpu) profile.peak_gigabytes_per_second = target.gpu->gigabytes_per_second;
}

/// Returns how many runs with timed launches fit into `seconds`, which is at least one. Where a GPU
/// has no clock of its own, launches are repeated and awaited one by one, so such a run takes many
/// times as long as a plain one.
double timed_runs_within(LoadedModel& model, double seconds) {
  const runtime::Clock::time_point start = runtime::Clock::now();
  if (model.time_launches(1).device_clock) return HUGE_VAL;
  return std::max(seconds * 1e9 / static_cast<double>(runtime::nanoseconds_since(start)), 1.0);
}

}  // namespace

Profile measure_profile(LoadedModel& model, const std::string& artifact, double seconds) {
  constexpr double kShareForWholeRuns = 0.25;
  constexpr double kMostRuns = 2000;
  Profile profile{.artifact = name_for_report(artifact),
                  .target = model.manifest().target,
                  .processor = model.processor(),
                  .dimensions = dimensions_at(model.variant(), model.timed_shapes()),
                  .is_gpu = traits_of(backend_of(model.manifest())).is_gpu,
                  .threads = model.threads()};
  if (const std::optional<Target> target = target_of(model.manifest())) add_peaks(profile, *target);

  // The runs that are timed whole are also the warm-up, and tell how many more runs there is time
  // for.
  const runtime::Benchmark whole = model.benchmark(seconds * kShareForWholeRuns);
  profile.run_ms = whole.median_ms;
  double affordable =
      static_cast<double>(whole.runs) * (1 - kShareForWholeRuns) / kShareForWholeRuns;
  if (profile.is_gpu && !whole.simulated)
    affordable = std::min(affordable, timed_runs_within(model, seconds * (1 - kShareForWholeRuns)));
  profile.runs = whole.simulated ? 1 : static_cast<size_t>(std::min(affordable, kMostRuns));
  const runtime::ProfileReply reply = model.time_launches(static_cast<uint32_t>(profile.runs));
  profile.has_device_clock = reply.device_clock;

  for (const Layer& layer : layers_of(model.variant(), model.timed_shapes())) {
    TimedLayer& timed = profile.layers.emplace_back(TimedLayer{layer, {}});
    for (size_t launch = layer.first_launch; launch < layer.end_launch(); ++launch)
      timed.ms += timed.launch_ms.emplace_back(median_launch_ms(reply, launch));
    profile.layers_ms += timed.ms;
  }
  return profile;
}

}  // namespace onnxc
