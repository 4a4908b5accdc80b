#include "frontend/lower_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "frontend/limits.h"
#include "frontend/obstacles.h"
#include "frontend/padded_ranks.h"
#include "ir/match.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

/// A Scope is the state of one pass through the main graph, a subgraph or a function body.
struct Scope {
  Region& region;
  const OnnxGraph& graph;
  const NodeOrder& order;
  const Opsets& opsets;
  /// These are the attributes of the enclosing function's call.
  const Attributes& call_attributes;
  Scope* outer = nullptr;  ///< A subgraph finds its captured values in this scope.
  std::string path;        ///< The path names the enclosing nodes, as in "outer/inner/".
  int depth = 0;

  /// The entry of a function input is empty if the call omits that input.
  std::unordered_map<std::string_view, std::optional<OnnxValue>> values;
};

/// Fills in the attributes that refer to a function call's. If the call leaves an attribute out, so
/// does the node.
OnnxNode with_references_resolved(OnnxNode node, const Attributes& call_attributes) {
  for (auto& [name, attribute] : std::exchange(node.attributes, {})) {
    const auto* reference = std::get_if<AttributeReference>(&attribute);
    if (reference == nullptr) {
      node.attributes.emplace(name, std::move(attribute));
    } else if (call_attributes.contains(reference->name)) {
      node.attributes.emplace(name, call_attributes.at(reference->name));
    }
  }
  return node;
}

class Importer {
 public:
  Importer(const OnnxModel& model, const NodeOrder& order, LoadedWeights& weights,
           BranchGuesses& guesses)
      : model_(model), main_order_(order), weights_(weights), guesses_(guesses) {}

  OnnxValues run(Region& main, const Operands& inputs) {
    const Attributes none;
    main.known.fold_new_nodes();
    OnnxValues outputs = add_graph({main, model_.graph, main_order_, model_.opsets, none}, inputs);
    note_ranks_matter(main, outputs);
    return outputs;
  }

 private:
  std::vector<OnnxValue> add_graph(Scope scope, const Operands& arguments) {
    for (size_t i = 0; i < scope.graph.inputs.size(); ++i) {
      const std::string& name = scope.graph.inputs[i].name;
      scope.values[name] = std::nullopt;
      if (i < arguments.size() && arguments[i]) define(scope, name, *arguments[i]);
    }
    scope.region.known.fold_new_nodes();
    for (const OnnxNode* node : scope.order.nodes) add_node(scope, *node);

    std::vector<OnnxValue> outputs;
    for (const std::string& name : scope.order.outputs) {
      std::optional<OnnxValue> value = value_named(scope, name);
      require(value.has_value(), "the output {} is an input that was left out", quote(name));
      outputs.push_back(*std::move(value));
    }
    return outputs;
  }

  void add_node(Scope& scope, const OnnxNode& node) {
    if (scope.depth == 0) main_node_ = &node;
    Operands operands;
    operands.reserve(node.inputs.size());
    for (const std::string& name : node.inputs)
      operands.push_back(name.empty() ? std::nullopt : value_named(scope, name));
    try {
      const OnnxNode resolved = with_references_resolved(node, scope.call_attributes);
      const OnnxFunction* function = model_.function_called_by(node);
      define_outputs(scope, node,
                     function != nullptr ? call(scope, resolved, *function, operands)
                                         : lower(scope, resolved, operands));
    } catch (const NodeRefusal&) {
      throw;
    } catch (const Unsupported& error) {
      refuse(scope, node, operands, error,
             "Export the model without this" + cutting_advice(model_, main_order_, {main_node_}));
    } catch (const OpenExtentError& error) {
      refuse(scope, node, operands, error,
             "Put a number for each N. The other dimensions may stay open.");
    } catch (const UserError& error) {
      refuse<InvalidNode>(scope, node, operands, error,
                          "Check any --dim and --shape flags; if they are right, the model is "
                          "malformed: export it again.");
    }
  }

  std::vector<OnnxValue> lower(Scope& scope, const OnnxNode& node, Operands operands) {
    const Operator& op = supported_operator(node, scope.opsets);
    Region& region = scope.region;
    const auto enter_node = [&](OpBuilder& b) {
      b.set_origin({default_label(op.name), {scope.path + node.name}});
      b.set_node(scope.path + node.name, node.op_type);
    };
    const auto inline_subgraph = [&](const OnnxGraph& graph, const Operands& arguments,
                                     Region& into) {
      OnnxValues outputs =
          add_graph({into, graph, order_for_inlining(scope, graph), scope.opsets,
                     scope.call_attributes, &scope, scope.path + node.name + "/", scope.depth + 1},
                    arguments);
      enter_node(into.b);
      if (node.op_type != "If" || &into != &region) note_ranks_matter(into, outputs);
      return outputs;
    };

    if (depends_on_padded_rank(region, node, scope.opsets.at(node.domain), operands))
      guesses_.note_padded_rank_matters();
    OpContext context(region, node, std::move(operands),
                      {scope.opsets.at(node.domain), scope.path, guesses_, scope.order.used_values,
                       inline_subgraph});
    enter_node(region.b);
    require_part_count(std::ssize(node.outputs));

    // Before opset 6, this attribute told which inputs a runtime may overwrite.
    if (node.domain.empty() && context.opset() < 6) context.ignore_attribute("consumed_inputs");
    Results results = op.lower(context);
    context.require_all_read();
    context.pass_on_narrow_type(results.values);

    region.known.fold_new_nodes();
    region.growth.check();
    return std::move(results.values);
  }

  std::vector<OnnxValue> call(const Scope& scope, const OnnxNode& node,
                              const OnnxFunction& function, const Operands& operands) {
    require(operands.size() <= function.body.inputs.size(),
            "the function takes {} inputs, but is given {}", function.body.inputs.size(),
            operands.size());
    Attributes attributes = node.attributes;
    for (const auto& [name, value] : attributes)
      require(function.attribute_names.contains(name), "the function has no attribute {}",
              quote(name));
    attributes.insert(function.defaults.begin(), function.defaults.end());
    return add_graph(
        {scope.region, function.body, order_for_inlining(scope, function.body), function.opsets,
         attributes, nullptr, scope.path + node.name + "/", scope.depth + 1},
        operands);
  }

  const NodeOrder& order_for_inlining(const Scope& scope, const OnnxGraph& graph) {
    if (scope.depth == kMaxNesting)
      throw Unsupported("functions and subgraphs are nested more than {} deep", kMaxNesting);
    if (!orders_.contains(&graph)) orders_.emplace(&graph, order_nodes(graph, graph.outputs));
    const NodeOrder& order = orders_.at(&graph);
    inlined_nodes_ += std::ssize(order.nodes) + 1;
    if (inlined_nodes_ > kMaxNodes)
      throw Unsupported("its functions and loops unroll to more than {} nodes", kMaxNodes);
    return order;
  }

  void define_outputs(Scope& scope, const OnnxNode& node, std::vector<OnnxValue> results) {
    for (size_t position = 0; position < node.outputs.size(); ++position) {
      const std::string& name = node.outputs[position];
      if (!scope.order.used_values.contains(name)) continue;
      if (position >= results.size())
        throw Unsupported("output {} ({}) is not supported", position, quote(name));
      define(scope, name, std::move(results[position]));
    }
  }

  static void define(Scope& scope, std::string_view name, OnnxValue value) {
    if (const auto* tensor = std::get_if<ValueId>(&value))
      if (const int rank = scope.region.b.type(*tensor).rank(); rank > kMaxRank)
        throw Unsupported("{} has {} axes, and at most {} are supported", quote(name), rank,
                          kMaxRank);
    scope.values[name] = std::move(value);
  }

  std::optional<OnnxValue> value_named(Scope& scope, const std::string& name) {
    if (const auto entry = scope.values.find(name); entry != scope.values.end())
      return entry->second;
    if (const auto entry = scope.graph.initializers.find(name);
        entry != scope.graph.initializers.end()) {
      define(scope, entry->first, initializer(scope.region, name, entry->second));
      return scope.values.at(name);
    }
    require(scope.outer != nullptr, "a subgraph reads {}, which is not defined around it",
            quote(name));
    std::optional<OnnxValue> value = value_named(*scope.outer, name);
    if (!value || &scope.outer->region == &scope.region) return value;
    note_ranks_matter(scope.outer->region, {*value});
    return scope.region.capture(*value);
  }

  /// Takes values that leave their region, after which it is not known what reads them.
  void note_ranks_matter(const Region& region, const OnnxValues& values) {
    if (has_padded_rank(region, values)) guesses_.note_padded_rank_matters();
  }

  /// Loads an initializer at its first use. All iterations of an unrolled loop share it.
  ValueId initializer(Region& region, const std::string& name, const StoredTensor& stored) {
    try {
      if (!weights_.contains(&stored)) weights_.emplace(&stored, load(stored));
      if (!region.initializers.contains(&stored))
        region.initializers[&stored] =
            region.add_stored(weights_.at(&stored), narrow_type_of(stored));
      return region.initializers.at(&stored);
    } catch (const UserError& error) {
      throw NodeRefusal("initializer {}: {}", quote(name), error.what());
    }
  }

  template <typename Refusal = NodeRefusal>
  [[noreturn]] static void refuse(const Scope& scope, const OnnxNode& node,
                                  const Operands& operands, const UserError& cause,
                                  std::string_view remedy) {
    constexpr size_t kListedInputs = 8;
    std::string inputs;
    for (size_t i = 0; i < std::min(operands.size(), kListedInputs); ++i)
      if (operands[i])
        inputs += fmt::format("  input {}: {} {}\n", i, quote(node.inputs[i]),
                              describe(scope.region.b, *operands[i]));
    std::throw_with_nested(Refusal("node {} ({}): {}\n{}{}", quote(scope.path + node.name),
                                   to_pasteable_word(node.op_type), cause.what(), inputs, remedy));
  }

  static std::string describe(const OpBuilder& b, const OnnxValue& value) {
    return match(
        value, [&](ValueId tensor) { return to_string(b.type(tensor)); },
        [](const Sequence& items) { return fmt::format("a sequence of {}", items.size()); },
        [](EmptyOptional) { return std::string("an empty optional"); });
  }

  const OnnxModel& model_;
  const NodeOrder& main_order_;
  const OnnxNode* main_node_ = nullptr;  ///< This node of the main graph is being lowered.
  LoadedWeights& weights_;
  BranchGuesses& guesses_;
  std::unordered_map<const OnnxGraph*, NodeOrder> orders_;

  int64_t inlined_nodes_ = 0;
};

}  // namespace

std::vector<OnnxValue> lower_model(const OnnxModel& model, const NodeOrder& order,
                                   const Operands& inputs, Graph& graph, SizeFacts& facts,
                                   LoadedWeights& weights, BranchGuesses& guesses) {
  Region main(graph, facts);
  OnnxValues outputs = Importer(model, order, weights, guesses).run(main, inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    if (const auto* tensor = std::get_if<ValueId>(&outputs[i]))
      if (const NarrowType* type = main.b.narrow_type(*tensor))
        throw UserError(
            "the output {} holds {}, which no caller's array can; export the model with a Cast to "
            "a wider type at its end",
            quote(order.outputs[i]), type->name);
  return outputs;
}

}  // namespace onnxc
