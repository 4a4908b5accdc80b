#include "driver/cli/commands.h"
#include "driver/cli/flag_values.h"
#include "driver/loaded_model.h"

namespace onnxc {

void bench_command(const Invocation& invocation) {
  std::string artifact;
  std::string duration = "3";
  std::optional<int> threads;
  bool json = false;
  Flags flags("onnxc bench",
              "Times an artifact, from inputs in host memory to outputs in host memory.");
  flags.add({"artifact", "OUT.tar", "What onnxc compiled", true}, artifact);
  flags.add({"--seconds", "S", "How long to run; by default 3"}, duration);
  flags.add_threads("By default one for each big core", threads);
  DeviceFlags devices(flags, invocation);
  flags.add_switch("--json", "Prints one JSON object", json);
  if (!flags.parse(invocation.words)) return;
  const double seconds = parse_duration("--seconds", duration);

  Device device(devices.only());
  const Benchmark result = LoadedModel(device, artifact, threads.value_or(0)).benchmark(seconds);
  if (json) {
    fmt::print(
        R"({{"median_ms": {}, "min_ms": {}, "p99_ms": {}, "runs": {}, "load_ms": {}, "peak_rss_bytes": {}, "threads": {}, "timing": "{}"}})"
        "\n",
        result.median_ms, result.min_ms, result.p99_ms, result.runs, result.load_ms,
        result.peak_rss_bytes, result.threads, result.is_simulated ? "simulated" : "measured");
    return;
  }
  fmt::print("median {:.4g} ms{}, fastest {:.4g} ms, p99 {:.4g} ms over {} on {}\n",
             result.median_ms, result.is_simulated ? " (simulated)" : "", result.min_ms,
             result.p99_ms, counted(result.runs, "run"), counted(result.threads, "thread"));
  fmt::print("loaded in {:.3g} ms; peak memory {:.1f} MB\n", result.load_ms,
             megabytes(result.peak_rss_bytes));
}

}  // namespace onnxc
