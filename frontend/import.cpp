#include "frontend/import.h"

#include "frontend/image_inputs.h"
#include "frontend/input_types.h"
#include "frontend/limits.h"
#include "frontend/lower_model.h"
#include "frontend/obstacles.h"
#include "frontend/seed_input.h"
#include "frontend/typical_sizes.h"

namespace onnxc {
namespace {

/// Real models need two to four rounds, and two more for each level of branches. The graph of any
/// round is right, and later ones are only leaner.
constexpr int kMostRounds = 24;

ModelInputs read_inputs(const OnnxGraph& graph, const NodeOrder& order,
                        const ImportOptions& options) {
  std::set<std::string_view> names;
  std::vector<OnnxInput> kept;
  for (const OnnxInput& input : graph.inputs) {
    require(names.insert(input.name).second, "the model defines {} twice; export it again",
            quote(input.name));
    require(input.name != runtime::RandomSeed::kInputName,
            "the name {} is reserved; export the model with another name for that input",
            quote(input.name));
    if (options.outputs.empty() || order.used_values.contains(input.name)) kept.push_back(input);
  }
  return resolve_inputs(kept, with_sizes_of_frames(options, resolve_inputs(kept, options)));
}

Operands add_inputs(Graph& graph, const OnnxGraph& model, const ModelInputs& inputs,
                    const SizeFacts& facts) {
  GraphBuilder b(graph);
  graph.size_count = static_cast<int>(inputs.open_axes.size());
  Operands operands(model.inputs.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto entry = inputs.by_name.find(model.inputs[i].name);
    if (entry == inputs.by_name.end()) continue;
    const auto& [type, labels, constant, image] = entry->second;
    if (constant) {
      operands[i] = b.constant(*constant);
    } else if (image) {
      operands[i] = add_image_input(graph, entry->first, {type.element, facts.inside(type.shape)},
                                    labels, *image);
    } else {
      operands[i] = b.input(entry->first, {type.element, facts.inside(type.shape)});
      graph.inputs.back().labels = labels;
    }
  }
  return operands;
}

/// An axis that has become a formula has no symbol to carry the range that a flag gave it.
void require_declared_ranges(Graph& graph, const std::vector<OpenAxis>& axes, SizeFacts& facts) {
  for (const OpenAxis& axis : axes) {
    if (!axis.symbol.has_declared_range) continue;
    const Extent extent = facts.inside({Extent(axis.symbol)})[0];
    const auto [least, most] = axis.symbol.bounds;
    const Extent is_within = min(is_at_most(least, extent), is_at_most(extent, most));
    GraphBuilder(graph).require(is_within, {fmt::format("{} must lie between {} and {}, but is ",
                                                        describe_axis(axis), least, most),
                                            extent});
    facts.learn(is_within, "a flag");
  }
}

void add_outputs(Graph& graph, std::span<const std::string> names,
                 const std::vector<OnnxValue>& outputs) {
  for (size_t i = 0; i < names.size(); ++i) {
    require(std::holds_alternative<ValueId>(outputs[i]),
            "the output {} is a sequence or an optional, and only tensors are supported; export "
            "the model with tensors as outputs, or name some with --outputs NAME,...",
            quote(names[i]));
    GraphBuilder(graph).output(names[i], std::get<ValueId>(outputs[i]));
  }
}

/// Only external weights are counted, since the model's own file is too small to reach the limit.
void require_weights_fit(const OnnxGraph& graph, const NodeOrder& order) {
  int64_t bytes = 0;
  for (const auto& [name, stored] : graph.initializers) {
    if (order.used_values.contains(name)) bytes += external_bytes(stored);
    require(bytes <= kMaxWeightBytes,
            "the weights take 8 GiB or more, which no artifact holds; export the model in float16, "
            "quantise it, or export it in several parts");
  }
}

/// Imports the model again and again, until it teaches nothing new about its inputs' sizes.
Graph import_in_rounds(const OnnxModel& model, const NodeOrder& order, const ModelInputs& inputs,
                       LoadedWeights& weights, BranchGuesses& guesses) {
  SizeFacts facts(inputs.open_axes);
  for (int round = 1;; ++round, facts.settle()) {
    const auto is_last = [&] { return !facts.has_news() || round == kMostRounds; };
    Graph graph;
    guesses.begin_round();
    try {
      const Operands operands = add_inputs(graph, model.graph, inputs, facts);
      require_declared_ranges(graph, inputs.open_axes, facts);
      add_outputs(graph, order.outputs,
                  lower_model(model, order, operands, graph, facts, weights, guesses));
    } catch (const UserError&) {
      // The node may have needed a fixed extent, which the news gives it.
      if (is_last()) throw;
      continue;
    }
    choose_typical_sizes(inputs.open_axes, graph, facts);
    if (is_last()) return graph;
  }
}

Graph import_model(const OnnxModel& model, const ImportOptions& options) {
  check_option_names(model.graph, options);
  const auto& names = options.outputs.empty() ? model.graph.outputs : options.outputs;
  require(!names.empty(), "the model has no outputs; name some with --outputs NAME,...");
  const NodeOrder order = order_nodes(model.graph, names);
  require_supported_operators(model, order);
  require_weights_fit(model.graph, order);

  const ModelInputs inputs = read_inputs(model.graph, order, options);
  LoadedWeights weights;
  BranchGuesses guesses;
  while (true) {
    try {
      Graph graph = import_in_rounds(model, order, inputs, weights, guesses);
      if (!guesses.revise()) return graph;
    } catch (const UserError&) {
      guesses.blame_within("");
      if (!guesses.revise()) throw;
    }
  }
}

}  // namespace

Graph import_onnx(const std::filesystem::path& model, const ImportOptions& options,
                  std::map<std::string, std::string>* metadata) {
  try {
    OnnxModel source = read_model(model);
    override_initializers(source.graph, options.overrides);
    if (metadata != nullptr) *metadata = source.metadata;
    return import_model(source, options);
  } catch (const UserError& error) {
    const bool may_need_resize =
        !options.images.empty() && dynamic_cast<const InvalidNode*>(&error) != nullptr;
    std::throw_with_nested(
        UserError("{}: {}{}", quote(model.string()), error.what(),
                  may_need_resize ? "\n  An open height and width take the size of --image's "
                                    "frames. To have the frames resized, fix them with --shape."
                                  : ""));
  }
}

bool asks_to_fix_inputs(const std::exception& error) {
  try {
    std::rethrow_if_nested(error);
  } catch (const std::exception& cause) {
    return asks_to_fix_inputs(cause);
  }
  return dynamic_cast<const OpenExtentError*>(&error) != nullptr ||
         dynamic_cast<const DependsOnData*>(&error) != nullptr;
}

}  // namespace onnxc
