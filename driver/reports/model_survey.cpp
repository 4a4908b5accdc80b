#include "driver/reports/model_survey.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/presets.h"
#include "driver/pipeline.h"
#include "driver/tensor_info.h"
#include "frontend/input_types.h"
#include "frontend/messages.h"

namespace onnxc {
namespace {

void count_operators(const OnnxGraph& graph, std::map<std::string, int>& counts) {
  for (const OnnxNode& node : graph.nodes) {
    ++counts[node.domain.empty() ? node.op_type : node.domain + "." + node.op_type];
    for (const auto& [name, attribute] : node.attributes)
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute))
        count_operators(**subgraph, counts);
  }
}

/// Gives 1 to each extent of `input` that nothing fixes, and notes the flags that would.
void assume_open_extents(const OnnxInput& input, ImportOptions& options, ModelSurvey& survey) {
  if (!input.shape || options.shapes.contains(input.name)) return;
  Shape shape;
  bool has_anonymous = false;
  for (const auto& [extent, name] : *input.shape) {
    if (!extent && !name.empty() && options.dimensions.emplace(name, 1).second)
      survey.assumed_flags.push_back("--dim " + shell_word(name + "=1"));
    has_anonymous |= !extent && name.empty();
    shape.push_back(extent.value_or(name.empty() ? 1 : options.dimensions[name]));
  }
  if (!has_anonymous) return;
  options.shapes[input.name] = shape;
  survey.assumed_flags.push_back(
      "--shape " + shell_word(fmt::format("{}={}", input.name, fmt::join(shape, "x"))));
}

/// Lists the input's symbolic dimensions, and binds those that its --shape gives an extent.
void note_dimensions(const OnnxInput& input, ImportOptions& options, ModelSurvey& survey) {
  const auto given = options.shapes.find(input.name);
  for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
    const std::string& name = (*input.shape)[axis].name;
    if (name.empty()) continue;
    if (std::ranges::count(survey.symbolic_dimensions, name) == 0)
      survey.symbolic_dimensions.push_back(name);
    if (given != options.shapes.end() && axis < given->second.size())
      options.dimensions.emplace(name, given->second[axis]);
  }
}

ModelSurvey read_survey(const std::filesystem::path& path, ImportOptions& options) {
  const OnnxModel model = read_model(path);
  check_option_names(model.graph, options);
  ModelSurvey survey{
      .opsets = model.opsets,
      .inputs = model.graph.inputs,
      .output_names = options.outputs.empty() ? model.graph.outputs : options.outputs};
  count_operators(model.graph, survey.operators);
  for (const auto& [name, function] : model.functions)
    count_operators(function.body, survey.operators);
  for (const OnnxInput& input : survey.inputs) note_dimensions(input, options, survey);
  for (const OnnxInput& input : survey.inputs) assume_open_extents(input, options, survey);
  return survey;
}

void try_compiling(const std::filesystem::path& path, const ImportOptions& options,
                   ModelSurvey& survey) {
  StageLog stages;
  const TaskGraph program = optimize(import_onnx(path, options), *find_target("x86-64"), stages);
  for (const Port& output : program.graph.outputs)
    survey.outputs.push_back(to_tensor_info(output.name, program.graph.values[output.value]));
  survey.layers = program.tasks.size();
  for (const Task& task : program.tasks) survey.flops += task.flops();
}

}  // namespace

ModelSurvey survey_model(const std::filesystem::path& path, ImportOptions options) {
  ModelSurvey survey;
  try {
    survey = read_survey(path, options);
  } catch (const UserError& error) {
    throw UserError("{}: {}", quote(path.string()), error.what());
  }
  try {
    try_compiling(path, options, survey);
  } catch (const UserError& error) {
    survey.obstacle = error.what();
  }
  return survey;
}

std::string element_type_name(const OnnxInput& input) {
  if (!input.data_type) return "not a tensor";
  try {
    return std::string(to_string(element_type_of(*input.data_type)));
  } catch (const UserError&) {
    return fmt::format("ONNX type {}", *input.data_type);
  }
}

}  // namespace onnxc
