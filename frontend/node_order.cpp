#include "frontend/node_order.h"

#include <algorithm>
#include <unordered_map>

#include "frontend/messages.h"

namespace onnxc {
namespace {

struct Definition {
  const OnnxNode* node = nullptr;  ///< Inputs, initializers and captures have no node.
  int count = 0;
};

class NodeSorter {
 public:
  explicit NodeSorter(const OnnxGraph& graph) {
    for (const OnnxInput& input : graph.inputs) ++definitions_[input.name].count;
    for (const auto& [name, tensor] : graph.initializers) ++definitions_[name].count;
    for (const std::string& name : graph.captures) ++definitions_[name].count;
    for (const OnnxNode& node : graph.nodes) {
      for (const std::string& name : node.outputs) {
        if (name.empty()) continue;
        Definition& definition = definitions_[name];
        definition = {&node, definition.count + 1};
      }
    }
  }

  NodeOrder run(const std::vector<std::string>& outputs) {
    for (const std::string& output : outputs) visit(producer_of(output, nullptr));
    // The first walk found the needed nodes. A second walk, from each of them in the model's order,
    // keeps that order where it is valid.
    std::vector<const OnnxNode*> needed = std::exchange(order_.nodes, {});
    std::ranges::sort(needed);
    states_.clear();
    for (const OnnxNode* node : needed) visit(node);
    order_.outputs = outputs;
    return std::move(order_);
  }

 private:
  enum class State { Unseen, Open, Scheduled };

  struct Step {
    const OnnxNode* node;
    size_t next_input = 0;
  };

  /// Returns the node that defines `name`. `reader` is null if the name is a graph output.
  const OnnxNode* producer_of(const std::string& name, const OnnxNode* reader) {
    const Definition& definition = definitions_[name];
    if (definition.count != 1)
      throw UserError(
          "{} {}, which the model {}; export it again",
          reader != nullptr ? fmt::format("node {} reads", quote(reader->name)) : "an output is",
          quote(name), definition.count == 0 ? "never defines" : "defines twice");
    order_.used_values.insert(name);
    return definition.node;
  }

  /// Visits depth first with an explicit stack, since a model may be a very long chain.
  void visit(const OnnxNode* root) {
    enter(root);
    while (!path_.empty()) {
      auto& [node, next_input] = path_.back();
      if (next_input == node->reads.size()) {
        states_[node] = State::Scheduled;
        order_.nodes.push_back(node);
        path_.pop_back();
      } else {
        enter(producer_of(node->reads[next_input++], node));
      }
    }
  }

  void enter(const OnnxNode* node) {
    if (node == nullptr || states_[node] == State::Scheduled) return;
    if (std::exchange(states_[node], State::Open) == State::Open) refuse_cycle(node);
    path_.push_back({node});
  }

  [[noreturn]] void refuse_cycle(const OnnxNode* start) const {
    std::vector<std::string> names;
    for (auto step = std::ranges::find(path_, start, &Step::node); step != path_.end(); ++step)
      names.push_back(step->node->name);
    throw UserError("the nodes {} form a cycle, so none can run first; export the model again",
                    quote_list(names));
  }

  std::unordered_map<std::string_view, Definition> definitions_;
  std::unordered_map<const OnnxNode*, State> states_;
  std::vector<Step> path_;
  NodeOrder order_;
};

}  // namespace

NodeOrder order_nodes(const OnnxGraph& graph, const std::vector<std::string>& outputs) {
  return NodeSorter(graph).run(outputs);
}

}  // namespace onnxc
