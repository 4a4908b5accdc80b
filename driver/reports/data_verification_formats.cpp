#include <fmt/format.h>

#include <algorithm>

#include "driver/reports/data_verification.h"
#include "driver/reports/layer_json.h"
#include "driver/reports/table.h"

namespace onnxc {
namespace {

std::string outputs_table(const DataVerification& result) {
  using enum Table::Align;
  Table table({{"output"},
               {"relative error", Right},
               {"cosine similarity", Right},
               {"same top class", Right},
               {"result"}});
  for (const OutputAccuracy& output : result.outputs) {
    const bool has_vectors = output.is_float && output.worst_sample;
    table.add_row(
        {output.name, output.worst_sample ? fmt::format("{:.3g}", output.relative_error()) : "",
         has_vectors ? fmt::format("{:.6f}", output.sums.cosine_similarity()) : "",
         has_vectors ? fmt::format("{} of {}", output.tops.agreeing, output.tops.rows) : "",
         (output.passes(result.tolerance) ? fmt::format("within {:g}", result.tolerance)
                                          : "FAILED") +
             (output.other_shapes > 0
                  ? fmt::format("; another shape on {}", counted(output.other_shapes, "sample"))
                  : "")});
  }
  return table.text();
}

std::string worst_samples_table(const DataVerification& result) {
  using enum Table::Align;
  Table table(
      {{"output"}, {"relative error", Right}, {"cosine similarity", Right}, {"worst sample"}});
  for (const OutputAccuracy& output : result.outputs)
    if (output.worst_sample)
      table.add_row({output.name, fmt::format("{:.3g}", output.worst_error),
                     output.is_float ? fmt::format("{:.6f}", output.worst_cosine) : "",
                     output.worst_name});
  return table.text();
}

std::string costliest_layers(const DataVerification& result) {
  constexpr size_t kMostListed = 10;
  using enum Table::Align;
  if (result.costs.empty()) return "";
  Table table({{"error", Right}, {"node"}, {"precision"}});
  for (const LayerCost& cost :
       std::span(result.costs).first(std::min(kMostListed, result.costs.size())))
    table.add_row({fmt::format("{:.3g}", cost.error), cost.node,
                   cost.kept_because.empty() ? result.precision : "float: " + cost.kept_because});
  return fmt::format(
      "\nThe layers that cost most, as measured when quantising, and not on these samples.\n"
      "The error is {}:\n{}",
      result.precision == "int4" ? "that of the layer's weights"
                                 : "that of the outputs if only this layer is quantised",
      table.text());
}

/// JSON has no infinity, so an infinite error becomes null.
OutputJson accuracy_json(const OutputAccuracy& output, double tolerance) {
  const auto if_float = [&](OutputJson value) {
    return output.is_float && output.worst_sample ? std::move(value) : OutputJson();
  };
  const OutputJson worst = {{"name", output.worst_name},
                            {"relative_error", output.worst_error},
                            {"cosine_similarity", if_float(output.worst_cosine)}};
  return {
      {"name", output.name},
      {"passed", output.passes(tolerance)},
      {"relative_error", output.worst_sample ? OutputJson(output.relative_error()) : OutputJson()},
      {"cosine_similarity", if_float(output.sums.cosine_similarity())},
      {"rows", if_float(output.tops.rows)},
      {"rows_with_same_top", if_float(output.tops.agreeing)},
      {"nans", output.nans},
      {"samples_of_another_shape", output.other_shapes},
      {"worst_sample", output.worst_sample ? worst : OutputJson()}};
}

}  // namespace

std::string data_verification_text(const DataVerification& result) {
  const std::string dimensions = printable(describe(result.dimensions));
  return fmt::format("{}The artifact against the model in fp32, on {}:\n{}\n{}{}",
                     dimensions.empty() ? "" : dimensions + "\n", counted(result.samples, "sample"),
                     outputs_table(result), worst_samples_table(result), costliest_layers(result));
}

std::string data_verification_json(const std::vector<DataVerification>& results) {
  OutputJson variants = OutputJson::array();
  bool have_passed = true;
  for (const DataVerification& result : results) {
    OutputJson outputs = OutputJson::array();
    for (const OutputAccuracy& output : result.outputs)
      outputs.push_back(accuracy_json(output, result.tolerance));
    const bool passed = result.diagnosis.empty();
    have_passed &= passed;
    variants.push_back({{"dimensions", dimensions_json(result.dimensions)},
                        {"passed", passed},
                        {"precision", result.precision},
                        {"samples", result.samples},
                        {"tolerance", result.tolerance},
                        {"outputs", outputs},
                        {"layer_costs", costs_json(result.costs)},
                        {"diagnosis", passed ? OutputJson() : OutputJson(result.diagnosis)}});
  }
  return to_json_text(
             {{"passed", have_passed}, {"reference", "float model"}, {"variants", variants}}) +
         "\n";
}

}  // namespace onnxc
