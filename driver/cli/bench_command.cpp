#include "driver/artifact/loaded_model.h"
#include "driver/cli/commands.h"
#include "driver/cli/flag_values.h"
#include "driver/cli/size_flags.h"

namespace onnxc {

void bench_command(const Invocation& invocation) {
  std::string artifact;
  std::string duration = "3";
  std::optional<int> threads;
  bool json = false;
  Flags flags("onnxc bench",
              "Times an artifact, from inputs in host memory to outputs in host memory.",
              {"model.tar --threads 1", "model.tar --dim batch=8 --device ssh://pi@board --json"});
  flags.add({"artifact", "OUT.tar", "What onnxc compiled", true}, artifact);
  flags.add({"--seconds", "S", "How long to run; by default 3"}, duration);
  flags.add_threads("By default one for each big core", threads);
  TimedInputFlags inputs(flags);
  DeviceFlags devices(flags, invocation);
  flags.add_switch("--json", "Prints one JSON object", json);
  if (!flags.parse(invocation.words)) return;
  const double seconds = parse_duration("--seconds", duration);

  Device device(devices.only());
  LoadedModel model(device, artifact, threads.value_or(0));
  inputs.apply_to(model, invocation.console);
  const runtime::Benchmark result = model.benchmark(seconds);
  fmt::print("{}", json ? runtime::benchmark_json(result) : runtime::benchmark_text(result));
}

}  // namespace onnxc
