#include "frontend/obstacles.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "frontend/work_estimate.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

using ValueNames = std::unordered_set<std::string_view>;

bool is_one_of(const OnnxNode& node, std::initializer_list<std::string_view> op_types) {
  return node.domain.empty() && std::ranges::find(op_types, node.op_type) != op_types.end();
}

bool reads_any(const OnnxNode& node, const ValueNames& names) {
  return std::ranges::any_of(node.reads, [&](const auto& name) { return names.contains(name); });
}

/// Returns the main graph's values that depend on the data in its inputs, not just on their shapes.
ValueNames run_time_values(const OnnxModel& model, const NodeOrder& order) {
  ValueNames names;
  for (const OnnxInput& input : model.graph.inputs) names.insert(input.name);
  for (const OnnxNode* node : order.nodes) {
    if (is_one_of(*node, {"Shape", "Size", "SequenceLength", "EyeLike"})) continue;
    const bool ignores_second = is_one_of(*node, {"CastLike"}) && !node->inputs.empty();
    if (ignores_second ? names.contains(node->inputs[0]) : reads_any(*node, names))
      names.insert(node->outputs.begin(), node->outputs.end());
  }
  names.erase("");
  return names;
}

/// Any operator may have changed its meaning in an opset that came after this release.
void require_known_opset(const std::string& domain, int64_t opset) {
  require(opset <= newest_opset(domain),
          "the model uses opset {0}{1}, and this onnxc knows what operators mean only up to opset "
          "{2}; update onnxc, or export the model in opset {2} or an older one",
          opset, domain.empty() ? "" : " of the domain " + quote(domain), newest_opset(domain));
}

/// If the node cannot be imported, returns its operator's name and the reason.
std::optional<std::string> why_unsupported(const OnnxNode& node, const Opsets& opsets) {
  std::string name = quote(node.op_type);
  if (!node.domain.empty()) name += " of the domain " + quote(node.domain);
  if (node.domain == "com.microsoft.nchwc")
    return name + " (it is for one kind of CPU; save the model at ORT_ENABLE_EXTENDED)";
  const Operator* op = find_operator(node.domain, node.op_type);
  if (op == nullptr) return name;
  const int64_t opset = opsets.contains(node.domain) ? opsets.at(node.domain) : 0;
  require_known_opset(node.domain, opset);
  if (opset >= op->since) return std::nullopt;
  return fmt::format("{} in opset {} (supported from opset {})", name, opset, op->since);
}

/// A Survey collects the unsupported operators in a node of the main graph and in all that it
/// inlines.
class Survey {
 public:
  explicit Survey(const OnnxModel& model) : model_(model) {}

  /// Returns whether the node is sure to be refused.
  bool visit(const OnnxNode& node, const Opsets& opsets, const std::string& path, int depth) {
    if (const OnnxFunction* function = model_.function_called_by(node))
      return visit(function->body, function->opsets, path + node.name + "/", depth + 1);
    const std::optional<std::string> reason = why_unsupported(node, opsets);
    if (reason) nodes_by_reason_[*reason].push_back(path + node.name);
    bool is_refused = reason.has_value();
    for (const auto& [name, attribute] : node.attributes)
      if (const auto* graph = std::get_if<Subgraph>(&attribute))
        is_refused |=
            visit(**graph, opsets, path + node.name + "/", depth + 1) && !is_one_of(node, {"If"});
    return is_refused;
  }

  std::string list() const {
    std::string text;
    for (const auto& [reason, nodes] : nodes_by_reason_)
      text += fmt::format("  {} at node{} {}\n", reason, nodes.size() > 1 ? "s" : "",
                          quote_list(nodes, 5));
    return text;
  }

 private:
  /// This depth is past the importer's own limit, so the importer refuses any deeper model.
  static constexpr int kMaxDepth = 100;

  /// A function is listed under its first call only.
  bool visit(const OnnxGraph& graph, const Opsets& opsets, const std::string& path, int depth) {
    if (depth > kMaxDepth) return false;
    const auto [entry, is_new] = is_refused_.emplace(&graph, false);
    bool& is_refused = entry->second;
    if (!is_new) return is_refused;
    for (const NodeOrder order = order_nodes(graph, graph.outputs);
         const OnnxNode* node : order.nodes)
      is_refused |= visit(*node, opsets, path, depth);
    return is_refused;
  }

  const OnnxModel& model_;
  std::map<const OnnxGraph*, bool> is_refused_;
  std::map<std::string, std::vector<std::string>> nodes_by_reason_;
};

bool keeps_most_work(const OnnxModel& model, const NodeOrder& order,
                     const std::vector<std::string>& cut) {
  const std::map<const OnnxNode*, double> work = estimate_work(model, order);
  const auto total = [&](const NodeOrder& part) {
    double sum = 0;
    for (const OnnxNode* node : part.nodes) sum += work.at(node);
    return sum;
  };
  return 2 * total(order_nodes(model.graph, cut)) > total(order);
}

}  // namespace

const Operator& supported_operator(const OnnxNode& node, const Opsets& opsets) {
  if (const std::optional<std::string> reason = why_unsupported(node, opsets))
    throw Unsupported("the operator {} is not supported", *reason);
  return *find_operator(node.domain, node.op_type);
}

void require_supported_operators(const OnnxModel& model, const NodeOrder& order) {
  Survey survey(model);
  std::set<const OnnxNode*> obstacles;
  for (const OnnxNode* node : order.nodes)
    if (survey.visit(*node, model.opsets, "", 0)) obstacles.insert(node);
  if (!obstacles.empty())
    throw UserError("the model uses operators that are not supported:\n{}Export it without them{}",
                    survey.list(), cutting_advice(model, order, obstacles));
}

std::string cutting_advice(const OnnxModel& model, const NodeOrder& order,
                           const std::set<const OnnxNode*>& obstacles) {
  // Only computed values are worth offering: the caller has the inputs, and constants need no
  // model.
  ValueNames candidates = run_time_values(model, order);
  for (const OnnxInput& input : model.graph.inputs) candidates.erase(input.name);

  ValueNames lost;
  std::vector<std::string> cut;
  const auto keep = [&](std::span<const std::string> names) {
    for (const std::string& name : names)
      if (!lost.contains(name) && candidates.erase(name) > 0) cut.emplace_back(name);
  };
  for (const OnnxNode* node : order.nodes) {
    if (!obstacles.contains(node) && !reads_any(*node, lost)) continue;
    keep(node->reads);
    lost.insert(node->outputs.begin(), node->outputs.end());
  }
  keep(order.outputs);
  if (!keeps_most_work(model, order, cut)) return ".";
  return fmt::format(", or compile only what comes before, with --outputs {}",
                     to_pasteable_word(fmt::to_string(fmt::join(cut, ","))));
}

}  // namespace onnxc
