#include "frontend/import.h"

#include <fmt/format.h>

#include "frontend/input_types.h"
#include "frontend/operators.h"
#include "frontend/schedule.h"

namespace onnxc {
namespace {

/// Far above any real model's, and it keeps expressions over a tensor's axes shallow.
constexpr int kMaxRank = 32;

/// The node's operator with the reason, if it cannot be imported.
std::optional<std::string> why_unsupported(const OnnxModel& model, const OnnxNode& node) {
  std::string name = quote(node.op_type);
  if (!node.domain.empty()) name += " of the domain " + quote(node.domain);
  if (model.functions.contains({node.domain, node.op_type})) return name + ", a local function,";
  const Operator* op = node.domain.empty() ? find_operator(node.op_type) : nullptr;
  if (op == nullptr) return name;
  if (model.opset >= op->since) return std::nullopt;
  return fmt::format("{} in opset {} (supported from opset {})", name, model.opset, op->since);
}

void require_supported_operators(const OnnxModel& model, const Schedule& plan) {
  std::map<std::string, std::vector<std::string>> nodes_by_operator;
  for (const OnnxNode* node : plan.nodes)
    if (const auto op = why_unsupported(model, *node)) nodes_by_operator[*op].push_back(node->name);
  if (nodes_by_operator.empty()) return;
  std::string list;
  for (const auto& [op, nodes] : nodes_by_operator)
    list +=
        fmt::format("  {} at node{} {}\n", op, nodes.size() > 1 ? "s" : "", quote_list(nodes, 5));
  throw UserError(
      "the model uses operators that are not supported:\n{}Export it without them, or cut the "
      "graph before them with --outputs NAME,...",
      list);
}

/// Lowers a model's scheduled nodes into a graph.
class Importer {
 public:
  Importer(const OnnxModel& model, const Schedule& plan) : model_(model), plan_(plan) {}

  Graph run(const std::vector<std::string>& outputs, const ImportOptions& options) {
    add_inputs(options);
    for (const OnnxNode* node : plan_.nodes) add_node(*node);
    for (const std::string& name : outputs) builder_.output(name, value_named(name));
    return std::move(graph_);
  }

 private:
  void add_inputs(const ImportOptions& options) {
    std::vector<OnnxInput> inputs = model_.graph.inputs;
    if (!options.outputs.empty())
      std::erase_if(
          inputs, [&](const OnnxInput& input) { return !plan_.used_values.contains(input.name); });
    const std::vector<TensorType> types = input_types(inputs, options);
    for (size_t i = 0; i < inputs.size(); ++i)
      define(inputs[i].name, builder_.input(inputs[i].name, types[i]));
  }

  void add_node(const OnnxNode& node) {
    std::vector<std::optional<ValueId>> operands;
    operands.reserve(node.inputs.size());
    for (const std::string& name : node.inputs)
      operands.push_back(name.empty() ? std::nullopt : std::optional(value_named(name)));
    try {
      lower(node, std::move(operands));
    } catch (const Unsupported& error) {
      refuse(node, error,
             "Export the model without this, or cut the graph before the node with "
             "--outputs NAME,...");
    } catch (const UserError& error) {
      refuse(node, error,
             "Check any --dim and --shape flags; if they are right, the model is "
             "malformed: export it again.");
    }
  }

  void lower(const OnnxNode& node, std::vector<std::optional<ValueId>> operands) {
    const Operator& op = *find_operator(node.op_type);
    builder_.set_origin({default_label(op), {node.name}});
    OpContext context(builder_, known_, node, model_.opset, std::move(operands), plan_.used_values);
    const std::vector<ValueId> results = op.lower(context).values;
    context.require_all_read();
    for (int position = 0; position < context.output_count(); ++position) {
      if (!context.is_output_used(position)) continue;
      if (position >= std::ssize(results))
        throw Unsupported("output {} ({}) is not supported", position,
                          quote(node.outputs[position]));
      define(node.outputs[position], results[position]);
    }
    known_.fold_new_nodes();
  }

  [[noreturn]] void refuse(const OnnxNode& node, const UserError& cause,
                           std::string_view remedy) const {
    constexpr size_t kListedInputs = 8;
    std::string inputs;
    for (size_t i = 0; i < std::min(node.inputs.size(), kListedInputs); ++i)
      if (const std::string& name = node.inputs[i]; !name.empty())
        inputs += fmt::format("  input {}: {} {}\n", i, quote(name),
                              to_string(graph_.type(values_.at(name))));
    throw UserError("node {} ({}): {}\n{}{}", quote(node.name), node.op_type, cause.what(), inputs,
                    remedy);
  }

  /// An initializer is loaded when it is first used.
  ValueId value_named(const std::string& name) {
    if (!values_.contains(name)) define(name, builder_.constant(load_initializer(name)));
    return values_.at(name);
  }

  Tensor load_initializer(const std::string& name) const {
    try {
      return load(model_.graph.initializers.at(name));
    } catch (const UserError& error) {
      throw UserError("initializer {}: {}", quote(name), error.what());
    }
  }

  void define(const std::string& name, ValueId value) {
    if (const int rank = graph_.type(value).rank(); rank > kMaxRank)
      throw Unsupported("{} has {} axes, and at most {} are supported", quote(name), rank,
                        kMaxRank);
    require(values_.emplace(name, value).second, "the model defines {} twice; export it again",
            quote(name));
  }

  const OnnxModel& model_;
  const Schedule& plan_;
  Graph graph_;
  GraphBuilder builder_{graph_};
  KnownValues known_{graph_};
  std::unordered_map<std::string, ValueId> values_;
};

Graph import_model(const OnnxModel& model, const ImportOptions& options) {
  check_option_names(model.graph, options);
  const auto& outputs = options.outputs.empty() ? model.graph.outputs : options.outputs;
  require(!outputs.empty(), "the model has no outputs; name some with --outputs NAME,...");
  const Schedule plan = schedule(model.graph, outputs);
  require_supported_operators(model, plan);
  return Importer(model, plan).run(outputs, options);
}

}  // namespace

Graph import_onnx(const std::filesystem::path& model, const ImportOptions& options) {
  try {
    return import_model(read_model(model), options);
  } catch (const UserError& error) {
    throw UserError("{}: {}", quote(model.string()), error.what());
  }
}

}  // namespace onnxc
