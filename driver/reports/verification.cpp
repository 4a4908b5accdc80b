#include "driver/reports/verification.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "driver/artifact/tensor_info.h"
#include "driver/pipeline.h"
#include "driver/precision_flags.h"
#include "driver/reports/seeded_inputs.h"
#include "driver/reports/source_model.h"
#include "frontend/bind_states.h"
#include "frontend/messages.h"
#include "ir/evaluator.h"
#include "ir/sizes.h"
#include "passes/quantized/round_activations.h"
#include "passes/widen_halves.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

bool rounds(const Node& node) {
  return node.body() != nullptr &&
         std::ranges::any_of(post_order(*node.body()),
                             [](const Expr& expr) { return expr.is(Op::Round); });
}

/// Tells whether the model rounds a run-time value to a narrow integer. Quantised weights are the
/// same for every engine, and do not count.
bool quantises_activations(const Graph& graph) {
  PerValue<bool> varies(graph.values.size());
  for (const Port& input : graph.inputs) varies[input.value] = true;
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return varies[input]; })) continue;
    for (const ValueId output : node.outputs) varies[output] = true;
    const ElementType type = graph.type(node.outputs.front()).element;
    if (!is_float(type) && byte_size(type) <= 2 && (node.is<Quantize>() || rounds(node)))
      return true;
  }
  return false;
}

/// In a quantised model, a value that rounds the other way moves all later ones by a step or two.
double default_tolerance(const std::string& precision) {
  if (precision == "int8") return 0.1;
  if (precision == "tf32") return 1e-2;
  return precision == "fp16" ? 2e-2 : 1e-3;
}

/// A Sample holds inputs and the outputs that they should give.
struct Sample {
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
};

bool holds_nan(const Tensor& tensor) { return compare_tensors(tensor, tensor, 0).nans > 0; }

Tensor without_signs(const Tensor& tensor) {
  if (!is_float(tensor.type().element)) return tensor;
  return Tensor::generate(tensor.type(), [&](int64_t offset) {
    return Scalar::from_float(std::abs(tensor.float_at(offset)));
  });
}

/// Returns the user's inputs, followed by the states of a first run.
Sample given_sample(const Graph& graph, const runtime::Variant& variant,
                    const VerifyOptions& options) {
  std::vector<Tensor> inputs = options.inputs.value_or(std::vector<Tensor>());
  const runtime::Registers sizes = runtime::registers_at(variant, shapes_of(inputs));
  for (const runtime::State& state : variant.states) {
    runtime::HostTensor zeros{{state.tensor.name, state.tensor.type, {}}, {}};
    zeros.data.resize(sizes.measure(state.tensor, zeros.info.shape));
    inputs.push_back(to_tensor(zeros));
  }
  return {inputs, options.expected ? *options.expected : evaluate(graph, inputs)};
}

Sample seeded_sample(const Graph& graph, const RunShapes& shapes, unsigned seed, Console& console) {
  std::vector<Tensor> inputs = seeded_inputs(graph, seed, bind_sizes(graph, shapes));
  Sample sample{inputs, evaluate(graph, inputs)};
  if (std::ranges::none_of(sample.expected, holds_nan)) return sample;
  // The input may be a spectrogram, for example, of which the model takes the logarithm.
  console.note("the model gives NaN for the seeded inputs, so they are made positive");
  std::ranges::transform(inputs, inputs.begin(), without_signs);
  return {inputs, evaluate(graph, inputs)};
}

std::vector<Comparison> compare_outputs(const std::vector<Tensor>& actual,
                                        const std::vector<Tensor>& expected,
                                        const Verification& how) {
  std::vector<Comparison> comparisons;
  // The user's files have no next states, so only the others are compared then.
  for (size_t i = 0; i < std::min(actual.size(), expected.size()); ++i)
    comparisons.push_back(
        compare_tensors(actual[i], expected.at(i), how.tolerance, how.precision == "int8"));
  return comparisons;
}

bool is_explained_by_rounding(const Verification& result, const LayerTrace& trace) {
  if (result.precision == "fp32" || trace.first_diverging || trace.first_amplifying ||
      trace.first_overflowing)
    return false;
  const double most_distance = result.precision == "int8" ? 0.15 : 0.05;
  return std::ranges::all_of(result.outputs, [&](const Comparison& output) {
    return output.passes() || (output.nans == 0 && std::isfinite(output.relative_error) &&
                               output.sums.relative_distance() <= most_distance);
  });
}

std::string name_layer(const JudgedLayer& judged) {
  return fmt::format("#{} {} (nodes: {})", judged.number, quote(describe(judged.layer)),
                     quote_list(judged.layer.nodes));
}

/// Returns the flags that keep a layer in fp32. They name every node, since precision is chosen for
/// each fusion stage by itself.
std::string flags_that_keep(const Layer& layer) {
  std::vector<std::string> flags;
  flags.reserve(layer.nodes.size());
  for (const std::string& node : layer.nodes)
    flags.push_back("--keep-fp32 " + to_pasteable_word(node));
  return flags.empty() ? "--keep-fp32 and its nodes" : fmt::format("{}", fmt::join(flags, " "));
}

/// Explains a mismatch. `evaluator_agrees` says that the evaluator gives the artifact's outputs.
void diagnose(Verification& result, const LayerTrace& trace, bool evaluator_agrees) {
  const bool has_nan = std::ranges::any_of(result.outputs, &Comparison::nans);
  if (trace.first_overflowing) {
    const JudgedLayer& culprit = result.culprit.emplace(*trace.first_overflowing);
    result.diagnosis = fmt::format(
        "the first layer that overflows is {}\n  fp16 ends at 65504. Compile with {}, "
        "and verify again, since the layers after it may overflow too. --calibrate DATA finds them "
        "all.",
        name_layer(culprit), flags_that_keep(culprit.layer));
  } else if (trace.first_diverging) {
    const JudgedLayer& culprit = result.culprit.emplace(*trace.first_diverging);
    result.diagnosis = fmt::format(
        "the first layer that diverges is {}: {}\n  Its config is {}. Suspect onnxc's kernel or "
        "the device's driver, and please report it with the model.",
        name_layer(culprit), describe(culprit.comparison), quote(to_string(culprit.layer.config)));
  } else if (has_nan && trace.first_with_nan) {
    result.culprit = trace.first_with_nan;
    result.diagnosis = fmt::format(
        "the first layer that gives NaN is {}\n  The reference evaluator gives NaN there too, so "
        "it comes from the model or from these inputs; try real ones with --input.",
        name_layer(*result.culprit));
  } else if (trace.first_amplifying && !evaluator_agrees) {
    const JudgedLayer& culprit = result.culprit.emplace(*trace.first_amplifying);
    result.diagnosis = fmt::format(
        "the model amplifies rounding in the layer {}: {}\n  Errors as small as rounding move the "
        "reference evaluator's result as far, so engines will differ there, and no kernel is at "
        "fault. Try real inputs with --input, or check the values before it with --outputs.",
        name_layer(culprit), describe(culprit.comparison));
  } else if (evaluator_agrees) {
    result.diagnosis =
        "the artifact agrees with onnxc's reference evaluator in every layer, but not with the "
        "expected outputs\n  Check that those are of these inputs, and of the model in eval mode. "
        "A quantised model needs a larger --tolerance, since engines round it differently. "
        "Otherwise onnxc may misread an operator: please report it.";
  } else {
    result.diagnosis =
        "no layer diverges by itself\n  Either the model amplifies rounding, as a threshold or an "
        "argmax can, or one of onnxc's graph passes is at fault.";
    if (result.precision == "fp16" || result.precision == "tf32")
      result.diagnosis += fmt::format(
          " The rounding of {} adds up from layer to layer: exempt some with --keep-fp32, or "
          "accept it with --tolerance.",
          result.precision);
    if (trace.least_exact)
      result.diagnosis +=
          fmt::format(" The least exact layer is {}, with a relative error of {:.2g}.",
                      name_layer(*trace.least_exact), trace.least_exact->comparison.relative_error);
  }
}

/// Returns nothing if the layers cannot be run one by one, and then writes the diagnosis.
std::optional<LayerTrace> trace_failure(LoadedModel& artifact, Graph source,
                                        const std::vector<Tensor>& inputs, Verification& result) {
  if (!runtime::is_straight(artifact.variant())) {
    result.diagnosis =
        "the model's launches depend on its data, so the fault cannot be traced to a layer\n  "
        "Rounding can change what a threshold selects. Try real inputs with --input, or compile "
        "with --outputs to check the values before that.";
    return std::nullopt;
  }
  std::optional<LayerTrace> trace;
  if (const std::optional<Target> target = target_of(artifact.manifest())) {
    if (!artifact.variant().states.empty()) bind_states(source, state_rules_of(artifact.variant()));
    StepLog steps;
    const TaskGraph program =
        optimize(std::move(source), *target, steps, recorded_precision(artifact.manifest()));
    trace = trace_layers(artifact, program, inputs, result.tolerance, target->computes_halves());
  }
  if (!trace)
    result.diagnosis =
        "this onnxc divides the model into other layers than the artifact's, and cannot trace the "
        "fault; compile it again";
  return trace;
}

Verification verify_sample(LoadedModel& artifact, const Graph& source, const Graph& reference,
                           const Sample& sample, const VerifyOptions& options) {
  const auto& [inputs, expected] = sample;
  const std::string precision = lowest_precision(source, artifact);
  Verification result{.dimensions = dimensions_at(artifact.variant(), shapes_of(inputs)),
                      .tolerance = options.tolerance.value_or(default_tolerance(precision)),
                      .precision = precision};
  if (is_of_our_quantizer(artifact.manifest())) {
    const bool has_no_standard = precision == "int8" && !options.inputs && !options.tolerance;
    result.criterion = has_no_standard ? Criterion::None : Criterion::WholeOutput;
    result.tolerance = options.tolerance.value_or(whole_tolerance(precision));
  }
  const std::vector<Tensor> outputs = artifact.run(inputs);
  result.outputs = compare_outputs(outputs, expected, result);
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    result.tensors.push_back(to_tensor_info(reference.outputs[i].name, {outputs[i].type()}));
    if (precision != "fp32") result.tops.push_back(compare_tops(outputs[i], expected[i]));
  }
  if (result.passes()) return result;
  if (result.criterion != Criterion::EachElement) {
    result.diagnosis = fmt::format(
        "the {} artifact is far from its float model on these inputs\n  Quantisation has changed "
        "the layers, so they cannot be traced. Use --data with real samples, which also lists the "
        "layers that cost most.",
        precision);
    return result;
  }

  const std::optional<LayerTrace> trace = trace_failure(artifact, source, inputs, result);
  if (!trace) return result;
  const std::vector<Tensor> evaluated = options.expected ? evaluate(reference, inputs) : expected;
  const auto agree = [&](const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
    return std::ranges::all_of(compare_outputs(a, b, result), &Comparison::passes);
  };
  // Rounding excuses the artifact only if the evaluator itself gives the expected outputs.
  result.differs_by_rounding =
      !options.tolerance && agree(evaluated, expected) && is_explained_by_rounding(result, *trace);
  if (!result.passes())
    diagnose(result, *trace, !trace->first_diverging && agree(outputs, evaluated));
  return result;
}

}  // namespace

bool Verification::accepts(const Comparison& output) const {
  if (criterion == Criterion::EachElement) return output.passes();
  if (criterion == Criterion::None)
    return output.nans == 0 && (output.shapes || !output.sums.is_broken);
  return output.nans == 0 && output.sums.relative_distance() <= tolerance;
}

bool Verification::passes() const {
  return differs_by_rounding ||
         std::ranges::all_of(outputs, [&](const Comparison& output) { return accepts(output); });
}

bool is_of_our_quantizer(const runtime::Manifest& manifest) {
  return manifest.precision == name_of(Precision::Int8) ||
         manifest.precision == name_of(Precision::Int4);
}

std::string lowest_precision(const Graph& source, const LoadedModel& artifact) {
  if (is_of_our_quantizer(artifact.manifest())) return artifact.manifest().precision;
  if (quantises_activations(source)) return "int8";
  const auto is_half = [&](ValueId id) { return source.type(id).element == ElementType::Float16; };
  const auto has_layer = [&](std::string_view precision) {
    return std::ranges::any_of(layers_of(artifact.variant()), [&](const Layer& layer) {
      return layer.info.precision == precision;
    });
  };
  if (allows_rounded_activations(source) && has_layer("int8")) return "int8";
  if (std::ranges::any_of(source.value_ids(), is_half) || has_layer("fp16")) return "fp16";
  return has_layer("tf32") ? "tf32" : "fp32";
}

double whole_tolerance(const std::string& precision) {
  if (precision == "int4") return 0.5;
  if (precision == "int8") return 0.2;
  return precision == "fp32" ? 1e-3 : 0.05;
}

std::vector<Verification> verify_variant(LoadedModel& artifact, const VerifyOptions& options,
                                         Console& console) {
  const runtime::Variant& variant = artifact.variant();
  const Graph source = import_source(artifact, options.model, console);
  // The reference is the graph as imported, so that the passes are checked too. Only float16 is
  // widened, because an operator's sums would overflow it.
  Graph reference = with_ports_of(variant, source);
  widen_halves(reference);
  const auto verify = [&](const Sample& sample) {
    return verify_sample(artifact, source, reference, sample, options);
  };
  if (options.inputs || options.expected)
    return {verify(given_sample(reference, variant, options))};
  std::vector<Verification> results;
  for (const RunShapes& shapes : sets_open_extents(options.sizes, variant)
                                     ? std::vector<RunShapes>{shapes_for(variant, options.sizes)}
                                     : shapes_to_verify(reference)) {
    Sample sample;
    try {
      sample = seeded_sample(reference, shapes, options.seed, console);
    } catch (const UserError& refusal) {
      // The sizes after the typical ones are guesses, which a branch or an index may rule out.
      if (results.empty()) throw;
      console.note(fmt::format("skipping a size that the model does not take: {}", refusal.what()));
      continue;
    }
    results.push_back(verify(sample));
  }
  return results;
}

}  // namespace onnxc
