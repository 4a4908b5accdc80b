#include "driver/reports/verification.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "driver/artifact/tensor_info.h"
#include "driver/artifact/variants.h"
#include "driver/pipeline.h"
#include "driver/precision_flags.h"
#include "driver/reports/seeded_inputs.h"
#include "frontend/messages.h"
#include "frontend/model.h"
#include "ir/evaluator.h"
#include "passes/widen_halves.h"
#include "runtime/version.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

/// Reconstructs, from its inputs and outputs, the flags that the variant was compiled with.
ImportOptions import_options_of(const runtime::Variant& variant, const OnnxGraph& model) {
  ImportOptions options;
  for (const runtime::TensorInfo& input : variant.inputs)
    options.shapes[input.name] = {input.shape.begin(), input.shape.end()};
  for (const runtime::TensorInfo& output : variant.outputs) options.outputs.push_back(output.name);
  if (options.outputs == model.outputs && variant.inputs.size() == model.inputs.size())
    options.outputs.clear();
  return options;
}

bool have_same_ports(const Graph& graph, const runtime::Variant& variant) {
  const auto is_same = [&](const Port& port, const runtime::TensorInfo& info) {
    return graph.type(port.value) == to_tensor_type(info);
  };
  return std::ranges::equal(graph.inputs, variant.inputs, is_same) &&
         std::ranges::equal(graph.outputs, variant.outputs, is_same);
}

/// Imports the model, and checks that the selected variant was compiled from it.
Graph import_source(const LoadedModel& artifact, const std::filesystem::path& model,
                    Console& console) {
  const runtime::Variant& variant = artifact.variant();
  const auto another_model = [&](std::string_view evidence) {
    return UserError(
        "the artifact was not compiled from {}; name its model, or compile it again\n  {}",
        quote(model.string()), evidence);
  };
  ImportOptions options;
  try {
    options = import_options_of(variant, read_model(model).graph);
  } catch (const UserError& error) {
    throw UserError("{}: {}", quote(model.string()), error.what());
  }
  Graph graph;
  try {
    graph = import_onnx(model, options);
  } catch (const UserError& error) {
    throw another_model(fmt::format(
        "With the artifact's inputs and outputs, it does not import: {}", error.what()));
  }
  if (!have_same_ports(graph, variant)) throw another_model("Their inputs or outputs differ.");
  if (hash_of_model(graph) == variant.model_hash) return graph;
  const std::string& producer = artifact.manifest().producer;
  if (producer == fmt::format("onnxc {}", runtime::kVersion))
    throw another_model("Their inputs and outputs agree, but their nodes or weights differ.");
  console.warn(fmt::format(
      "the artifact is from {}, so only its outputs can tell whether it is of this model",
      quote(producer)));
  return graph;
}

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

std::string lowest_precision(const Graph& graph, const runtime::Variant& variant) {
  if (quantises_activations(graph)) return "int8";
  const auto is_half = [&](ValueId id) { return graph.type(id).element == ElementType::Float16; };
  const auto has_halves = [](const Layer& layer) { return layer.info.precision == "fp16"; };
  return std::ranges::any_of(graph.value_ids(), is_half) ||
                 std::ranges::any_of(layers_of(variant), has_halves)
             ? "fp16"
             : "fp32";
}

/// In a quantised model, a value that rounds the other way moves all later ones by a step or two.
double default_tolerance(const std::string& precision) {
  if (precision == "int8") return 0.1;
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

Sample choose_sample(const Graph& graph, const VerifyOptions& options, Console& console) {
  std::vector<Tensor> inputs =
      options.inputs ? *options.inputs : seeded_inputs(graph, options.seed);
  Sample sample{inputs, options.expected ? *options.expected : evaluate(graph, inputs)};
  if (options.inputs || std::ranges::none_of(sample.expected, holds_nan)) return sample;
  // The input may be a spectrogram, for example, of which the model takes the logarithm.
  console.note("the model gives NaN for the seeded inputs, so they are made positive");
  std::ranges::transform(inputs, inputs.begin(), without_signs);
  return {inputs, evaluate(graph, inputs)};
}

std::vector<Comparison> compare_outputs(const std::vector<Tensor>& actual,
                                        const std::vector<Tensor>& expected,
                                        const Verification& how) {
  std::vector<Comparison> comparisons;
  comparisons.reserve(actual.size());
  for (size_t i = 0; i < actual.size(); ++i)
    comparisons.push_back(
        compare_tensors(actual[i], expected.at(i), how.tolerance, how.precision == "int8"));
  return comparisons;
}

bool is_explained_by_rounding(const Verification& result, const LayerTrace& trace) {
  if (result.precision == "fp32" || trace.first_diverging || trace.first_amplifying ||
      trace.first_overflowing)
    return false;
  const double most_distance = result.precision == "fp16" ? 0.05 : 0.15;
  return std::ranges::all_of(result.outputs, [&](const Comparison& output) {
    return output.passes() || (output.nans == 0 && std::isfinite(output.relative_error) &&
                               output.relative_distance <= most_distance);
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
        "and verify again, since the layers after it may overflow too.",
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
    if (result.precision == "fp16")
      result.diagnosis +=
          " The rounding of fp16 adds up from layer to layer: exempt some with --keep-fp32, or "
          "accept it with --tolerance.";
    if (trace.least_exact)
      result.diagnosis +=
          fmt::format(" The least exact layer is {}, with a relative error of {:.2g}.",
                      name_layer(*trace.least_exact), trace.least_exact->comparison.relative_error);
  }
}

}  // namespace

bool Verification::passes() const {
  return differs_by_rounding || std::ranges::all_of(outputs, &Comparison::passes);
}

Verification verify_variant(LoadedModel& artifact, const VerifyOptions& options, Console& console) {
  const Graph graph = import_source(artifact, options.model, console);
  // The reference is the graph as imported, so that the passes are checked too. Only float16 is
  // widened, because an operator's sums would overflow it.
  Graph reference = graph;
  widen_halves(reference);
  const std::string precision = lowest_precision(graph, artifact.variant());
  const double tolerance = options.tolerance.value_or(default_tolerance(precision));
  const auto [inputs, expected] = choose_sample(reference, options, console);
  const std::vector<Tensor> outputs = artifact.run(inputs);
  Verification result{.tolerance = tolerance, .precision = precision};
  result.outputs = compare_outputs(outputs, expected, result);
  if (precision != "fp32")
    std::ranges::transform(outputs, expected, std::back_inserter(result.tops), compare_tops);
  if (result.passes()) return result;

  StepLog steps;
  const std::optional<Target> target = target_of(artifact.manifest());
  const std::optional<LayerTrace> trace =
      target
          ? trace_layers(artifact,
                         optimize(graph, *target, steps, recorded_precision(artifact.manifest())),
                         inputs, tolerance, target->computes_halves())
          : std::nullopt;
  if (!trace) {
    result.diagnosis =
        "this onnxc divides the model into other layers than the artifact's, and cannot trace the "
        "fault; compile it again";
    return result;
  }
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

}  // namespace onnxc
