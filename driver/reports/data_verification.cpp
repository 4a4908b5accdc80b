#include "driver/reports/data_verification.h"

#include <algorithm>

#include "driver/artifact/recorded_options.h"
#include "driver/calibration/host_programs.h"
#include "driver/data/data_set.h"
#include "driver/reports/source_model.h"
#include "driver/reports/verification.h"
#include "frontend/bind_states.h"
#include "support/progress_bar.h"
#include "support/quote.h"

namespace onnxc {
namespace {

bool has_integer_layers(const runtime::Variant& variant) {
  return std::ranges::any_of(layers_of(variant),
                             [](const Layer& layer) { return layer.info.precision == "int8"; });
}

std::string describe_failure(const OutputAccuracy& output, const DataVerification& result) {
  const std::string name = quote(output.name);
  if (!output.worst_sample)
    return fmt::format(
        "the output {} has another shape than the float model's on every sample\n  Its size comes "
        "from the data. Compile with --outputs to check the values before that.",
        name);
  if (output.nans > 0 || output.sums.is_broken)
    return fmt::format("the output {} has a NaN or an infinity, as on {}", name, output.worst_name);
  return fmt::format("the output {} has a relative error of {:.3g}, beyond the tolerance of {:g}",
                     name, output.relative_error(), result.tolerance);
}

std::string remedy_for(const runtime::Manifest& manifest, bool is_own_source) {
  if (!is_own_source)
    return "Check that the artifact's file was made from this model, or accept it with "
           "--tolerance.";
  if (manifest.precision == "int8")
    return "Calibrate on samples like these, lower --max-error, or accept it with --tolerance.";
  return "Exempt layers with --keep-fp32, or accept it with --tolerance.";
}

/// Runs the layers one by one on a sample. Returns nothing unless one of them is at fault.
std::optional<std::string> blame_layer(LoadedModel& artifact, const std::filesystem::path& model,
                                       std::vector<Tensor> inputs, Console& console) {
  const Verification traced =
      verify_variant(artifact, {.model = model, .inputs = std::move(inputs)}, console).front();
  return traced.culprit ? std::optional(traced.diagnosis) : std::nullopt;
}

}  // namespace

DataVerification verify_on_data(LoadedModel& artifact, Device& device,
                                const DataVerifyOptions& options, Console& console) {
  const runtime::Variant& variant = artifact.variant();
  const bool is_ours = is_of_our_quantizer(artifact.manifest());
  auto [graph, is_own_source] = import_float_model(artifact, options.model, !is_ours, console);
  DataVerification result{.precision = lowest_precision(graph, artifact)};
  for (const auto& [name, extent] : variant.dimensions) result.dimensions[name] = extent;
  if (!is_own_source && has_integer_layers(variant)) result.precision = "int8";
  // Another file that multiplies in floats may have weights of any width.
  const bool may_be_int4 = !is_own_source && result.precision != "int8";
  result.tolerance =
      options.tolerance.value_or(whole_tolerance(may_be_int4 ? "int4" : result.precision));
  if (is_ours) result.costs = recorded_costs(artifact.manifest().layer_costs);
  std::ranges::stable_sort(result.costs, std::greater(), &LayerCost::error);

  graph = with_ports_of(variant, std::move(graph));
  for (const runtime::TensorInfo& output : variant.outputs) result.outputs.push_back({output.name});
  if (!variant.states.empty()) bind_states(graph, state_rules_of(variant));
  const Samples samples =
      read_data_set(options.data, graph, recorded_options(variant.import_options), console);
  result.samples = samples.size();
  {
    ProgressBar progress(console, "comparing samples", samples.size());
    const Program float_model = host_programs(options.local_device)(std::move(graph));
    for (size_t sample = 0; sample < samples.size(); ++sample, progress.advance()) {
      std::vector<Tensor> expected;
      const auto run_both = [&](const std::vector<Tensor>& inputs) {
        expected = float_model(inputs);
        return artifact.run(inputs);
      };
      const std::vector<Tensor> actual = run_on_sample(run_both, samples, sample);
      device.trim_blobs();
      for (size_t i = 0; i < result.outputs.size(); ++i)
        result.outputs[i].add_sample(actual.at(i), expected.at(i), sample, samples.names[sample]);
    }
  }

  const auto failed = std::ranges::find_if(
      result.outputs, [&](const OutputAccuracy& one) { return !one.passes(result.tolerance); });
  if (failed == result.outputs.end()) return result;
  result.diagnosis = describe_failure(*failed, result);
  if (!failed->worst_sample) return result;
  const std::optional<std::string> layer =
      is_own_source && !is_ours
          ? blame_layer(artifact, options.model, samples.read(*failed->worst_sample), console)
          : std::nullopt;
  result.diagnosis += "\n  " + (layer ? fmt::format("On {}, {}", failed->worst_name, *layer)
                                      : remedy_for(artifact.manifest(), is_own_source));
  return result;
}

}  // namespace onnxc
