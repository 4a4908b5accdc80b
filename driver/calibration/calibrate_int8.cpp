#include "driver/calibration/calibrate_int8.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/templates.h"
#include "driver/calibration/host_programs.h"
#include "driver/calibration/subject.h"
#include "driver/pipeline.h"
#include "driver/precision_flags.h"
#include "frontend/messages.h"
#include "quantizer/int8/divide_samples.h"
#include "support/progress_bar.h"

namespace onnxc {
namespace {

double estimate_product(Graph graph, const Target& target, int threads) {
  StepLog steps;
  double seconds = 0;
  for (const Task& task : optimize(std::move(graph), target, steps, {Precision::Fp32}).tasks) {
    const auto multiplies = [](const Node& node) { return node.is<Conv>() || node.is<MatMul>(); };
    if (std::ranges::any_of(task.body.nodes, multiplies))
      seconds += candidates_for(task, target, threads).front().estimated_seconds;
  }
  return seconds;
}

/// Shows one bar after another, for the phases of the calibration.
class PhaseBars {
 public:
  explicit PhaseBars(Console& console) : console_(console) {}

  void report(std::string_view phase, size_t done, size_t total) {
    if (done == 0)
      bar_.emplace(console_, std::string(phase), total);
    else
      bar_.value().advance();
    if (getenv("TIMES") && done == total) {
      static auto t0 = std::chrono::steady_clock::now();
      fmt::print(stderr, "{} {}\n", phase,
                 std::chrono::duration<double>(std::chrono::steady_clock::now() - t0).count());
    }
    if (done == total) bar_.reset();
  }

 private:
  Console& console_;
  std::optional<ProgressBar> bar_;
};

void note_wild_samples(const Samples& samples, const std::vector<size_t>& wild, Console& console) {
  if (wild.empty()) return;
  std::vector<std::string> names;
  names.reserve(wild.size());
  for (const size_t sample : wild) names.push_back(samples.names[sample]);
  console.warn(
      fmt::format("leaving out {} with values far beyond the others': {}\n  int8 will clip such "
                  "values. If they "
                  "are real, give more samples like these.",
                  counted(wild.size(), "sample"), quote_list(names)));
}

void report_layers(const std::vector<LayerCost>& costs, Console& console) {
  std::map<std::string, std::vector<std::string>> kept;
  size_t quantized = 0;
  for (const LayerCost& cost : costs) {
    if (cost.kept_because.empty())
      ++quantized;
    else
      kept[cost.kept_because].push_back(cost.node);
  }
  console.say(fmt::format("int8: quantised {} of {} with weights", quantized,
                          counted(costs.size(), "layer")));
  for (const auto& [reason, nodes] : kept)
    console.say(fmt::format("  kept {} in float, {}: {}", nodes.size(), reason, quote_list(nodes)));
}

}  // namespace

Calibration calibrate_int8(const CompileOptions& options, const Target& target, Console& console) {
  Subject subject = find_subject(options, console);
  prepare_for_int8(subject.graph, options.precision);
  std::vector<std::string> node_names;
  gather_node_names(subject.graph, node_names);
  const SampleRoles roles = divide_samples(subject.samples);
  note_wild_samples(subject.samples, roles.wild, console);

  PhaseBars bars(console);
  const int threads = options.threads.value_or(target.cores);
  const CalibrationOptions how{
      target,
      options.precision,
      options.max_error,
      host_programs(options.local_device),
      [&](Graph graph) { return estimate_product(std::move(graph), target, threads); },
      std::bind_front(&PhaseBars::report, &bars)};
  Calibration calibration = calibrate(subject.graph, subject.samples, roles.fitted, how);
  report_layers(calibration.costs, console);
  return calibration;
}

void quantize_to_int8(Graph& graph, const Calibration& calibration, const Target& target,
                      const PrecisionOptions& precision) {
  prepare_for_int8(graph, precision);
  apply_layers(graph, calibration.layers, target);
}

}  // namespace onnxc
