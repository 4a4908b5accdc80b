#include "driver/reports/source_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/artifact/recorded_options.h"
#include "frontend/model.h"
#include "ir/sizes.h"
#include "runtime/version.h"
#include "support/quote.h"

namespace onnxc {
namespace {

/// Reconstructs, from its inputs and outputs, the flags that a variant of fixed shapes had.
ImportOptions implied_options(const runtime::Variant& variant, const OnnxGraph& model) {
  ImportOptions options;
  const std::vector<runtime::TensorInfo> inputs = runtime::callers_inputs(variant);
  for (const runtime::TensorInfo& input : inputs)
    options.shapes[input.name] = {input.shape.begin(), input.shape.end()};
  for (const runtime::TensorInfo& output : variant.outputs) options.outputs.push_back(output.name);
  if (options.outputs == model.outputs && inputs.size() == model.inputs.size())
    options.outputs.clear();
  return options;
}

std::vector<runtime::TensorInfo> outputs_and_next_states(const runtime::Variant& variant) {
  std::vector<runtime::TensorInfo> tensors = variant.outputs;
  for (const runtime::State& state : variant.states) {
    tensors.push_back({state.output_name, state.tensor.type, state.tensor.shape});
    std::ranges::fill(tensors.back().shape, runtime::kOpenExtent);
  }
  return tensors;
}

/// Returns the port of each tensor, or nothing unless they correspond one to one.
std::optional<std::vector<Port>> ports_of(const std::vector<runtime::TensorInfo>& tensors,
                                          std::vector<Port> ports, const Graph& graph) {
  const auto may_agree = [](const Extent& own, int64_t extent) {
    return own.is_open() || extent == runtime::kOpenExtent || own == extent;
  };
  std::vector<Port> found;
  for (const runtime::TensorInfo& tensor : tensors) {
    auto port = std::ranges::find(ports, tensor.name, &Port::name);
    // An artifact has no exact copy of a name that is not UTF-8.
    if (port == ports.end()) port = ports.begin();
    if (port == ports.end() ||
        to_string(graph.type(port->value).element) != runtime::name_of(tensor.type) ||
        !std::ranges::equal(graph.shape(port->value), tensor.shape, may_agree))
      return std::nullopt;
    found.push_back(*port);
    ports.erase(port);
  }
  return ports.empty() ? std::optional(found) : std::nullopt;
}

bool meets_requirements(const Graph& graph, const SizeValues& sizes) {
  return std::ranges::none_of(graph.requirements, [&](const Requirement& requirement) {
    return substitute(requirement.condition, sizes) == 0;
  });
}

/// Starts from the typical sizes, and gives each symbol in turn the first of its candidates that
/// the graph takes. Many models need multiples of 8 or 32.
SizeValues vary_sizes(const Graph& graph, const std::vector<SizeSymbol>& symbols, bool upwards) {
  SizeValues sizes = typical_sizes(symbols);
  for (const SizeSymbol& symbol : symbols) {
    const int64_t start = upwards ? symbol.typical : std::max<int64_t>(symbol.bounds.min, 1) - 1;
    const int64_t most = upwards ? symbol.bounds.max : symbol.typical;
    FixedShape candidates;
    for (const int64_t step : {1, 2, 4, 8, 16, 32, 64, 128})
      candidates.insert(candidates.end(), {start + step, round_up(start + 1, step)});
    const auto takes = [&](int64_t extent) {
      sizes[symbol.id] = extent;
      return extent <= most && meets_requirements(graph, sizes);
    };
    if (std::ranges::none_of(candidates, takes)) sizes[symbol.id] = symbol.typical;
  }
  return sizes;
}

}  // namespace

Graph import_source(const LoadedModel& artifact, const std::filesystem::path& model,
                    Console& console) {
  return import_float_model(artifact, model, /*may_differ=*/false, console).graph;
}

FloatModel import_float_model(const LoadedModel& artifact, const std::filesystem::path& model,
                              bool may_differ, Console& console) {
  const runtime::Variant& variant = artifact.variant();
  const auto another_model = [&](std::string_view evidence) {
    return UserError(
        "the artifact was not compiled from {}; name its model, or compile it again\n  {}",
        quote(model.string()), evidence);
  };
  ImportOptions options;
  try {
    options = implied_options(variant, read_model(model).graph);
  } catch (const UserError& error) {
    throw UserError("{}: {}", quote(model.string()), error.what());
  }
  if (!variant.import_options.empty()) options = recorded_options(variant.import_options);
  Graph graph;
  try {
    graph = import_onnx(model, options);
  } catch (const UserError& error) {
    throw another_model(fmt::format(
        "With the artifact's inputs and outputs, it does not import: {}", error.what()));
  }
  if (!ports_of(runtime::inputs_and_states(variant), graph.inputs, graph) ||
      !ports_of(outputs_and_next_states(variant), graph.outputs, graph))
    throw another_model("Their inputs or outputs differ.");
  if (hash_of_model(graph) == variant.model_hash) return {std::move(graph)};
  if (may_differ) {
    console.note(
        fmt::format("the artifact was compiled from another file than {}, with the same inputs and "
                    "outputs, such as a quantised copy; comparing them all the same",
                    quote(model.string())));
    return {std::move(graph), /*is_own_source=*/false};
  }
  const std::string& producer = artifact.manifest().producer;
  if (producer == fmt::format("onnxc {}", runtime::kVersion))
    throw another_model("Their inputs and outputs agree, but their nodes or weights differ.");
  console.warn(fmt::format(
      "the artifact is from {}, so only its outputs can tell whether it is of this model",
      quote(producer)));
  return {std::move(graph)};
}

std::vector<StateRule> state_rules_of(const runtime::Variant& variant) {
  std::vector<StateRule> rules;
  rules.reserve(variant.states.size());
  for (const runtime::State& state : variant.states)
    rules.push_back({state.output_name, state.tensor.name});
  return rules;
}

Graph with_ports_of(const runtime::Variant& variant, Graph source) {
  source.inputs = ports_of(runtime::inputs_and_states(variant), source.inputs, source).value();
  source.outputs = ports_of(outputs_and_next_states(variant), source.outputs, source).value();
  return source;
}

std::vector<RunShapes> shapes_to_verify(const Graph& graph) {
  std::vector<SizeSymbol> symbols;
  for (const Port& input : graph.inputs)
    for (const Extent& extent : graph.shape(input.value))
      if (const SizeSymbol* symbol = extent.as_symbol();
          symbol != nullptr && std::ranges::count(symbols, symbol->id, &SizeSymbol::id) == 0)
        symbols.push_back(*symbol);
  std::vector<RunShapes> all;
  for (const SizeValues& sizes : {typical_sizes(symbols), vary_sizes(graph, symbols, false),
                                  vary_sizes(graph, symbols, true)}) {
    RunShapes shapes;
    for (const Port& input : graph.inputs)
      shapes.push_back(fixed(substitute(graph.shape(input.value), sizes)));
    if (std::ranges::count(all, shapes) == 0) all.push_back(std::move(shapes));
  }
  return all;
}

}  // namespace onnxc
