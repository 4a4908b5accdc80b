#include "driver/calibration/calibrate_int8.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "backends/templates.h"
#include "driver/calibration/host_programs.h"
#include "driver/calibration/subject.h"
#include "driver/data/data_set.h"
#include "driver/pipeline.h"
#include "driver/precision_flags.h"
#include "driver/reports/output_accuracy.h"
#include "frontend/messages.h"
#include "quantizer/int8/divide_samples.h"
#include "support/progress_bar.h"

namespace onnxc {
namespace {

double estimate_product(Graph graph, const Target& target, int threads) {
  StepLog steps;
  double seconds = 0;
  for (const Task& task : optimize(std::move(graph), target, steps, {Precision::Fp32}).tasks) {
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
    if (done == total) bar_.reset();
  }

 private:
  Console& console_;
  std::optional<ProgressBar> bar_;
};

/// The calibration's segments check neither indices nor the sizes that come from data, so the whole
/// model must have taken each sample.
void check_samples(const Subject& subject, const ProgramBuilder& build, Console& console) {
  if (subject.graph.checks.empty() && std::ranges::none_of(subject.graph.nodes, &Node::is_control))
    return;
  ProgressBar bar(console, "checking the samples", subject.samples.size());
  const Program program = build(subject.graph);
  for (size_t sample = 0; sample < subject.samples.size(); ++sample) {
    run_on_sample(program, subject.samples, sample);
    bar.advance();
  }
}

void report_left_out(const Samples& samples, const SampleRoles& roles, Console& console) {
  const auto names_of = [&](const std::vector<size_t>& numbers) {
    std::vector<std::string> names(numbers.size());
    std::ranges::transform(numbers, names.begin(), [&](size_t i) { return samples.names[i]; });
    return quote_list(names, 5);
  };
  if (!roles.repeated.empty())
    console.note(fmt::format("leaving out {} equal to an earlier one: {}",
                             counted(roles.repeated.size(), "sample"), names_of(roles.repeated)));
  if (!roles.wild.empty())
    console.warn(
        fmt::format("leaving out {} with values far beyond the others': {}\n"
                    "  int8 will clip such values. If they are real, give more samples like these.",
                    counted(roles.wild.size(), "sample"), names_of(roles.wild)));
}

void report_layers(const Calibration& calibration, Console& console) {
  if (calibration.costs.empty())
    return console.warn(
        "int8 finds no convolution or matrix product with float weights\n  A model that is "
        "quantised already needs no --precision.");
  console.say(fmt::format("int8: quantised {} of {} with weights", calibration.layers.size(),
                          counted(calibration.costs.size(), "layer")));
  std::map<std::string, std::vector<std::string>> kept;
  for (const LayerCost& cost : calibration.costs)
    if (!cost.kept_because.empty()) kept[cost.kept_because].push_back(cost.node);
  for (const auto& [reason, nodes] : kept)
    console.say(
        fmt::format("  kept {} in float ({}): {}", nodes.size(), reason, quote_list(nodes)));
  if (calibration.layers.empty())
    console.warn(
        "no layer was quantised, so int8 gains no speed\n  Try --precision fp16, or int4 for a "
        "decoder.");
}

std::string spell_accuracy(const OutputAccuracy& output) {
  std::vector<std::string> parts;
  if (output.elements > 0 && !output.is_float)
    parts.push_back(fmt::format("{} of {} elements differ", output.unequal, output.elements));
  if (output.elements > 0 && output.is_float) {
    parts.push_back(fmt::format("error {:.2f}%, cosine similarity {:.5f}, same top in {} of {}",
                                100 * output.relative_error(), output.sums.cosine_similarity(),
                                output.tops.agreeing, counted(output.tops.rows, "row")));
  }
  if (output.other_shapes > 0)
    parts.push_back(fmt::format("another shape in {}", counted(output.other_shapes, "sample")));
  return fmt::format("  {}: {}", quote(output.name), fmt::join(parts, ", "));
}

std::vector<OutputAccuracy> compare_on(const std::vector<size_t>& chosen, const Subject& subject,
                                       Graph quantized, const ProgramBuilder& build,
                                       Console& console) {
  ProgressBar bar(console, "checking the held-out samples", chosen.size());
  const Program in_float = build(subject.graph);
  const Program in_int8 = build(std::move(quantized));
  std::vector<OutputAccuracy> outputs;
  outputs.reserve(subject.graph.outputs.size());
  for (const Port& output : subject.graph.outputs)
    outputs.push_back({output.name, is_float(subject.graph.type(output.value).element)});
  for (const size_t sample : chosen) {
    const std::vector<Tensor> inputs = subject.samples.read(sample);
    const std::vector<Tensor> expected = in_float(inputs);
    const std::vector<Tensor> actual = in_int8(inputs);
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i].add_sample(actual[i], expected[i], sample, subject.samples.names[sample]);
    bar.advance();
  }
  return outputs;
}

void report_accuracy(const std::vector<OutputAccuracy>& outputs, size_t samples, double max_error,
                     Console& console) {
  // A decoder has dozens of outputs for its cache.
  constexpr size_t kMostListed = 6;
  console.say(
      fmt::format("error against the float model, on {} held out:", counted(samples, "sample")));
  const OutputAccuracy worst = std::ranges::max(outputs, {}, &OutputAccuracy::relative_error);
  for (const OutputAccuracy& output : outputs | std::views::take(kMostListed))
    console.say(spell_accuracy(output));
  if (outputs.size() > kMostListed)
    console.say(fmt::format("  and {} more; the worst is\n{}", outputs.size() - kMostListed,
                            spell_accuracy(worst)));
  if (!(worst.relative_error() <= max_error))
    console.warn(fmt::format(
        "{} is further from the float model than --max-error {:g} aims for\n"
        "  Give more samples, or a lower --max-error, which keeps more layers in float.",
        quote(worst.name), max_error));
}

}  // namespace

Calibration calibrate_int8(const CompileOptions& options, const Target& target, Console& console) {
  const Subject subject = find_subject(options, console);
  if (options.imports.size() == 1) {
    // A mistyped pattern should not be found only after the long work.
    std::vector<std::string> node_names;
    gather_node_names(subject.graph, node_names);
    check_kept_patterns(options.precision, std::move(node_names));
  }
  const SampleRoles roles = divide_samples(subject.samples);
  report_left_out(subject.samples, roles, console);

  PhaseBars bars(console);
  const int threads = options.threads.value_or(target.cores);
  const CalibrationOptions how{
      target,
      options.precision,
      options.max_error,
      host_programs(options.local_device),
      [&](Graph graph) { return estimate_product(std::move(graph), target, threads); },
      std::bind_front(&PhaseBars::report, &bars)};
  check_samples(subject, how.build, console);
  Graph graph = subject.graph;
  prepare_for_int8(graph, options.precision);
  Calibration calibration = calibrate(graph, subject.samples, roles.fitted, how);
  report_layers(calibration, console);

  if (roles.held_out.empty()) {
    console.warn(fmt::format(
        "with {}, none can be held out to measure the error, and other inputs may be clipped\n  "
        "Give about 100 samples, or check the artifact with `onnxc verify --data`.",
        counted(roles.fitted.size(), "sample")));
  } else {
    apply_layers(graph, calibration.layers, target);
    report_accuracy(compare_on(roles.held_out, subject, std::move(graph), how.build, console),
                    roles.held_out.size(), options.max_error, console);
  }
  return calibration;
}

void quantize_to_int8(Graph& graph, const Calibration& calibration, const Target& target,
                      const PrecisionOptions& precision) {
  prepare_for_int8(graph, precision);
  apply_layers(graph, calibration.layers, target);
}

}  // namespace onnxc
