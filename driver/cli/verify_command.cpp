#include <algorithm>

#include "driver/cli/commands.h"
#include "driver/cli/flag_values.h"
#include "driver/cli/input_files.h"
#include "driver/cli/output.h"
#include "driver/cli/size_flags.h"
#include "driver/data/data_set.h"
#include "driver/reports/data_verification.h"
#include "driver/reports/layer_json.h"
#include "driver/reports/table.h"
#include "driver/reports/verification.h"
#include "support/files.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

/// Returns a table of how much accuracy a lower precision has cost each output.
std::string accuracy_text(const Verification& result, bool has_files) {
  using enum Table::Align;
  if (result.tops.empty()) return "";
  Table table({{"output"}, {"cosine similarity", Right}, {"rows with the same top", Right}});
  for (size_t i = 0; i < result.outputs.size(); ++i)
    table.add_row({result.tensors[i].name,
                   fmt::format("{:.7f}", result.outputs[i].sums.cosine_similarity()),
                   fmt::format("{} of {}", result.tops[i].agreeing, result.tops[i].rows)});
  if (has_files) return "\nAgainst the expected outputs:\n" + table.text();
  return (result.precision != "int8" || result.criterion != Criterion::EachElement
              ? fmt::format("\nThe cost of {}, against the model computed in fp32:\n",
                            result.precision)
              : "\nAgainst the quantised model, as the evaluator rounds it:\n") +
         table.text();
}

std::string verdict(const Comparison& output, const Verification& result) {
  if (result.criterion == Criterion::None && result.accepts(output)) return "finite; not judged";
  if (result.criterion != Criterion::EachElement && output.nans > 0)
    return fmt::format("FAILED: {} of {} elements are NaN", output.nans, output.elements);
  if (result.criterion != Criterion::EachElement)
    return fmt::format("{}{:.2g} as a whole, {} {:g}",
                       result.accepts(output) ? "" : "FAILED: ", output.sums.relative_distance(),
                       result.accepts(output) ? "within" : "beyond", result.tolerance);
  if (output.passes()) return fmt::format("within {:g}", result.tolerance);
  if (!result.differs_by_rounding) return "FAILED: " + describe(output);
  return fmt::format("beyond {:g}, by rounding that adds up: every layer is right",
                     result.tolerance);
}

std::string verification_text(const Verification& result) {
  using enum Table::Align;
  Table table(
      {{"output"}, {"type"}, {"absolute error", Right}, {"relative error", Right}, {"result"}});
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    const Comparison& output = result.outputs[i];
    table.add_row({result.tensors[i].name, runtime::spell_type(result.tensors[i]),
                   fmt::format("{:.2g}", output.absolute_error),
                   fmt::format("{:.2g}", output.relative_error), verdict(output, result)});
  }
  const std::string dimensions = printable(describe(result.dimensions));
  return (dimensions.empty() ? "" : dimensions + "\n") + table.text();
}

/// Adds the comparison's fields. JSON has no infinity, so an infinite error becomes null.
OutputJson with_comparison(OutputJson json, const Comparison& comparison) {
  json["absolute_error"] = comparison.absolute_error;
  json["relative_error"] = comparison.relative_error;
  json["cosine_similarity"] = comparison.sums.cosine_similarity();
  json["mismatches"] = comparison.mismatches;
  json["nans"] = comparison.nans;
  return json;
}

OutputJson verification_json(const Verification& result) {
  OutputJson outputs = OutputJson::array();
  for (size_t i = 0; i < result.outputs.size(); ++i)
    outputs.push_back(with_comparison({{"name", result.tensors[i].name}}, result.outputs[i]));
  for (size_t i = 0; i < result.tops.size(); ++i) {
    outputs[i]["rows"] = result.tops[i].rows;
    outputs[i]["rows_with_same_top"] = result.tops[i].agreeing;
  }
  OutputJson layer;
  if (result.culprit) {
    layer = with_comparison(layer_json(result.culprit->layer), result.culprit->comparison);
    layer["number"] = result.culprit->number;
  }
  return {{"dimensions", dimensions_json(result.dimensions)},
          {"passed", result.passes()},
          {"precision", result.precision},
          {"differs_by_rounding", result.differs_by_rounding},
          {"tolerance",
           result.criterion != Criterion::None ? OutputJson(result.tolerance) : OutputJson()},
          {"outputs", outputs},
          {"layer", layer},
          {"diagnosis", result.passes() ? OutputJson() : OutputJson(result.diagnosis)}};
}

/// Prints the results of all `variants`, then throws UserError if one has failed.
void report_verifications(LoadedModel& model, const std::vector<uint32_t>& variants,
                          const VerifyOptions& options, bool json, Console& console) {
  OutputJson results = OutputJson::array();
  std::optional<std::string> failure;
  bool is_judged = true;
  for (const uint32_t variant : variants) {
    model.select(variant);
    for (const Verification& result : verify_variant(model, options, console)) {
      results.push_back(verification_json(result));
      if (!json)
        print_text("{}{}", verification_text(result),
                   accuracy_text(result, options.expected.has_value()));
      is_judged &= result.criterion != Criterion::None;
      if (!result.passes() && !failure) failure = result.diagnosis;
    }
    std::fflush(stdout);
  }
  if (json)
    print_json({{"passed", !failure},
                {"reference", options.expected ? "files" : "evaluator"},
                {"seed", options.inputs ? OutputJson() : OutputJson(options.seed)},
                {"variants", results}});
  if (!is_judged)
    console.warn(
        "made-up inputs mean nothing to a calibrated model, so this shows only that it runs; to "
        "check its accuracy, give real samples with --data");
  else if (!options.expected)
    console.note(
        "compared only with onnxc's own evaluator, which shares the compiler's reading of the "
        "model; to check that too, give PyTorch's tensors with --input and --expect");
  if (failure) throw UserError("{}", *failure);
}

/// Prints the results of those `variants` that take the samples, then throws UserError if one has
/// failed.
void report_on_data(LoadedModel& model, Device& device, const std::vector<uint32_t>& variants,
                    const DataVerifyOptions& options, bool json, Console& console) {
  std::vector<DataVerification> results;
  std::vector<std::string> refusals;
  for (const uint32_t variant : variants) {
    model.select(variant);
    try {
      results.push_back(verify_on_data(model, device, options, console));
      if (!json) print_text("{}", data_verification_text(results.back()));
    } catch (const SampleShapeError& refusal) {
      refusals.emplace_back(refusal.what());
    }
  }
  if (results.empty()) throw UserError("{}", refusals.front());
  if (!refusals.empty())
    console.note(fmt::format("passing over {} for other shapes than the samples'",
                             counted(refusals.size(), "variant")));
  if (json) print_text("{}", data_verification_json(results));
  std::fflush(stdout);
  for (const DataVerification& result : results)
    if (!result.diagnosis.empty()) throw UserError("{}", result.diagnosis);
}

}  // namespace

void verify_command(const Invocation& invocation) {
  std::string source, artifact;
  Words inputs, expected;
  std::optional<std::string> tolerance, data;
  std::optional<int> seed, threads;
  bool json = false;
  Flags flags(
      "onnxc verify",
      "Checks an artifact's outputs, and on a mismatch names the first layer that diverges.",
      {"model.onnx model.tar --device ssh://pi@board",
       "model.onnx model.tar --input image.npy --expect logits.npy",
       "model.onnx model-int8.tar --data photos/"});
  flags.add({"model", "MODEL.onnx", "The ONNX file", true}, source);
  flags.add({"artifact", "OUT.tar", "What onnxc compiled from it", true}, artifact);
  flags.add_list({"--input", "[NAME=]FILE", kInputHelp}, inputs);
  flags.add_list({"--expect", "[NAME=]FILE", "The right outputs for those inputs, likewise"},
                 expected);
  flags.add(
      {"--data", "DATA", "Compares with the float model over a folder of samples, or one .npz"},
      data);
  flags.add({"--seed", "N", "For the inputs, if none are given; by default 0"}, seed, 0, INT32_MAX);
  flags.add({"--tolerance", "X",
             "The relative error allowed; by default from 0.001 in fp32 to 0.5 in int4"},
            tolerance);
  flags.add_threads("By default one for each big core", threads);
  SizeFlags sizes(flags, "by default all variants, each at a few sizes");
  DeviceFlags devices(flags, invocation);
  flags.add_switch("--json", "Prints one JSON object", json);
  if (!flags.parse(invocation.words)) return;
  if (has_extension(source, ".tar") && !has_extension(artifact, ".tar"))
    throw WrongCall("the model comes first: onnxc verify {}", to_shell_line({artifact, source}));
  VerifyOptions options{
      .model = source, .sizes = sizes.request(), .seed = static_cast<unsigned>(seed.value_or(0))};
  if (tolerance) options.tolerance = parse_tolerance(*tolerance);
  if (data && (!inputs.empty() || !expected.empty() || seed))
    throw WrongCall("--data has its own inputs; drop --input, --expect and --seed");

  Device device(devices.only());
  LoadedModel model(device, artifact, threads.value_or(0));
  std::vector<uint32_t> variants = variants_for(model.manifest(), options.sizes);
  if (data)
    return report_on_data(model, device, variants,
                          {source, *data, devices.local(), options.tolerance}, json,
                          invocation.console);
  if (!expected.empty() && inputs.empty() && !runtime::callers_inputs(model.variant()).empty())
    throw WrongCall("--expect requires --input, with the inputs that gave those outputs");
  if (!inputs.empty() || (!expected.empty() && runtime::draws_random_numbers(model.variant()))) {
    const GivenInputs given =
        read_inputs(model.manifest().variants, inputs, seed.value_or(0), invocation.console);
    if (sets_open_extents(options.sizes, model.variant()))
      throw WrongCall("--input has its own shapes; drop --dim and --shape");
    if (std::ranges::count(variants, given.variant) == 0)
      throw WrongCall("the inputs have other shapes than --dim asks for; drop that flag");
    variants = {given.variant};
    options.inputs = given.tensors;
  }
  model.select(variants.front());
  if (!expected.empty()) options.expected = read_expected_outputs(model.variant(), expected);
  report_verifications(model, variants, options, json, invocation.console);
}

}  // namespace onnxc
