#include "driver/reports/model_survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "driver/artifact/tensor_info.h"
#include "driver/pipeline.h"
#include "frontend/input_types.h"
#include "frontend/messages.h"
#include "support/shell_words.h"
#include "targets/presets.h"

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

/// A guess treats some open axes as lengths, such as a picture's width or a recording's duration.
/// It treats the others as batches, which get the extent 1.
enum class Lengths { Trailing, AfterTheFirst, All };

struct Guess {
  int64_t length = 1;
  Lengths lengths = Lengths::All;

  int64_t extent_of(size_t axis, size_t rank, const std::string& name) const {
    const bool is_last = axis + 1 == rank;
    const bool is_length =
        lengths == Lengths::Trailing ? is_last || (axis > 1 && rank > 3) : is_last || axis > 0;
    return lengths == Lengths::All || (is_length && name.find("batch") == std::string::npos)
               ? length
               : 1;
  }
};

/// Many models need lengths that can be halved several times, and some need the very lengths that
/// they were trained for.
std::vector<Guess> guesses_in_order() {
  std::vector<Guess> guesses{{}};
  for (const int64_t length : {256, 512, 224, 48, 32})
    for (const Lengths lengths : {Lengths::Trailing, Lengths::AfterTheFirst, Lengths::All})
      guesses.push_back({length, lengths});
  return guesses;
}

/// An Assumption is a set of flags that fixes all the extents of a model's inputs.
struct Assumption {
  ImportOptions options;
  std::vector<std::string> flags;     ///< These are the flags that we guessed.
  std::vector<std::string> patterns;  ///< These are the guessed flags with N for each number.
};

/// Guesses each extent of `input` that nothing fixes.
void assume_open_extents(const OnnxInput& input, const Guess& guess, Assumption& assumed) {
  ImportOptions& options = assumed.options;
  if (!input.shape || options.shapes.contains(input.name)) return;
  if (options.images.contains(input.name)) return;
  const auto add_flag = [&](const char* flag, const std::string& name, const std::string& value,
                            const std::string& pattern) {
    assumed.flags.push_back(flag + to_pasteable_word(name + "=" + value));
    assumed.patterns.push_back(flag + to_pasteable_word(name + "=" + pattern));
  };
  FixedShape shape;
  std::vector<std::string> pattern;
  bool has_anonymous = false;
  for (const auto& [extent, name] : *input.shape) {
    const int64_t guessed = guess.extent_of(shape.size(), input.shape->size(), name);
    if (!extent && !name.empty() && options.dimensions.emplace(name, guessed).second)
      add_flag("--dim ", name, std::to_string(guessed), "N");
    has_anonymous |= !extent && name.empty();
    shape.push_back(extent ? *extent : name.empty() ? guessed : options.dimensions[name]);
    pattern.push_back(extent ? std::to_string(*extent) : "N");
  }
  if (!has_anonymous) return;
  options.shapes[input.name] = {shape.begin(), shape.end()};
  add_flag("--shape ", input.name, fmt::to_string(fmt::join(shape, "x")),
           fmt::to_string(fmt::join(pattern, "x")));
}

/// Lists the input's symbolic dimensions, and binds those that its --shape gives an extent.
void note_dimensions(const OnnxInput& input, ImportOptions& options, ModelSurvey& survey) {
  const auto given = options.shapes.find(input.name);
  for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
    const std::string& name = (*input.shape)[axis].name;
    if (name.empty()) continue;
    if (std::ranges::count(survey.symbolic_dimensions, name) == 0)
      survey.symbolic_dimensions.push_back(name);
    if (given != options.shapes.end() && axis < given->second.size() &&
        given->second[axis].min == given->second[axis].max)
      options.dimensions.emplace(name, given->second[axis].min);
  }
}

ModelSurvey read_survey(const std::filesystem::path& path, ImportOptions& options) {
  OnnxModel model = read_model(path);
  override_initializers(model.graph, options.overrides);
  check_option_names(model.graph, options);
  ModelSurvey survey{
      .opsets = model.opsets,
      .inputs = model.graph.inputs,
      .output_names = options.outputs.empty() ? model.graph.outputs : options.outputs};
  for (const auto& [key, value] : model.metadata) survey.metadata.push_back({key, value});
  count_operators(model.graph, survey.operators);
  for (const auto& [name, function] : model.functions)
    count_operators(function.body, survey.operators);
  for (const OnnxInput& input : survey.inputs) note_dimensions(input, options, survey);
  return survey;
}

void survey_compiled(const std::filesystem::path& path, const ImportOptions& options,
                     ModelSurvey& survey) {
  StepLog steps;
  const TaskGraph program = optimize(import_onnx(path, options), *find_target("x86-64"), steps);
  for (const Port& output : program.graph.outputs)
    survey.outputs.push_back(to_tensor_info(output.name, program.graph.values[output.value]));
  survey.layers = program.tasks.size();
  for (const Task& task : program.tasks) survey.flops += task.flops();
}

/// Returns why the model does not compile, or else fills in the survey.
std::optional<std::string> try_compiling(const std::filesystem::path& path,
                                         const ImportOptions& options, ModelSurvey& survey) {
  try {
    survey_compiled(path, options, survey);
    return std::nullopt;
  } catch (const UserError& error) {
    survey.needs_fixed_inputs |= asks_to_fix_inputs(error);
    // The path is dropped: a report covers one model, and should not tell where its author keeps
    // that.
    const std::string prefix = quote(path.string()) + ": ";
    const std::string message = error.what();
    return message.starts_with(prefix) ? message.substr(prefix.size()) : message;
  }
}

/// Returns the part of an error message that tells one obstacle from another. The lines after the
/// first give a node's shapes, which matter only if the importer itself suspects the flags.
std::string cause_of(const std::string& obstacle) {
  const bool suspects_sizes = obstacle.find("--shape") != std::string::npos;
  return suspects_sizes ? obstacle : obstacle.substr(0, obstacle.find('\n'));
}

/// Tries guesses until one compiles, or until an obstacle turns out not to depend on the sizes.
void try_guesses(const std::filesystem::path& path, const ImportOptions& options,
                 ModelSurvey& survey) {
  // Messages give the extents at fault, so a message that stays the same for this many lengths has
  // another cause.
  constexpr size_t kLengthsThatAcquit = 3;
  std::map<std::string, std::set<int64_t>> lengths_by_obstacle;
  std::set<std::vector<std::string>> tried;
  Assumption assumed;
  for (const Guess& guess : guesses_in_order()) {
    assumed = {options};
    for (const OnnxInput& input : survey.inputs) assume_open_extents(input, guess, assumed);
    if (!tried.insert(assumed.flags).second) continue;
    survey.assumed_flags = assumed.flags;
    survey.obstacle = try_compiling(path, assumed.options, survey);
    if (!survey.obstacle || assumed.flags.empty()) return;
    std::set<int64_t>& lengths = lengths_by_obstacle[cause_of(*survey.obstacle)];
    lengths.insert(guess.length);
    if (lengths.size() == kLengthsThatAcquit) return;
  }
  survey.assumed_flags.clear();
  survey.needs_sizes = true;
  survey.obstacle = fmt::format(
      "the model leaves input sizes open, and takes none of those that were guessed; add these "
      "flags, with its real size for each N: {}",
      fmt::join(assumed.patterns, " "));
}

}  // namespace

ModelSurvey survey_model(const std::filesystem::path& path, ImportOptions options) {
  ModelSurvey survey;
  try {
    survey = read_survey(path, options);
  } catch (const UserError& error) {
    throw UserError("{}: {}", quote(path.string()), error.what());
  }
  survey.obstacle = try_compiling(path, options, survey);
  if (survey.obstacle && survey.obstacle->find("; add --") != std::string::npos)
    try_guesses(path, options, survey);
  return survey;
}

Declarations survey_declarations(const std::filesystem::path& path) {
  try {
    return read_declarations(path);
  } catch (const UserError& error) {
    throw UserError("{}: {}", quote(path.string()), error.what());
  }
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
