#include "passes/decoding/branch_on_single_query.h"

#include <map>
#include <set>

#include "ir/sizes.h"
#include "passes/decoding/single_row.h"

namespace onnxc {
namespace {

/// The nodes of one graph, in running order.
using Region = std::set<const Node*>;

class CachedAttentionFinder {
 public:
  explicit CachedAttentionFinder(const Graph& graph)
      : graph_(graph), uses_(graph), scores_behind_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      if (node.body() == nullptr && !node.is<Reshape>() && !node.is<MatMul>()) continue;
      const Node*& scores = scores_behind_[node.output()];
      if (node.is<MatMul>()) {
        if (gives_scores(node)) scores = &node;
        continue;
      }
      for (ValueId input : node.inputs) scores = std::max(scores, scores_behind_[input]);
    }
  }

  /// Returns the nodes from the scores to `last`, the product with the values, and the moves that
  /// lead to the keys and the values. Nothing else reads what they make.
  std::optional<Region> ending_at(const Node& last) const {
    const Node* scores = last.is<MatMul>() ? scores_behind_[last.inputs[0]] : nullptr;
    if (scores == nullptr || graph_.shape(last.inputs[0]).back().is_fixed() ||
        queries_of(last) != queries_of(*scores))
      return std::nullopt;
    Region region{&last};
    for (std::vector pending{&last}; !pending.empty();) {
      const Node* node = pending.back();
      pending.pop_back();
      for (ValueId input : node->inputs)
        if (scores_behind_[input] == scores && region.insert(uses_.producer(input)).second)
          pending.push_back(uses_.producer(input));
    }
    const auto is_private = [&](const Node* node) {
      return node == &last ||
             (!uses_.is_output(node->output()) &&
              std::ranges::all_of(uses_.readers(node->output()),
                                  [&](const Node* reader) { return region.contains(reader); }));
    };
    if (!std::ranges::all_of(region, is_private)) return std::nullopt;
    add_moves_behind(scores->inputs[1], region);
    add_moves_behind(last.inputs[1], region);
    return region;
  }

  /// Heads that share their keys may be stacked as the rows of one product. They count as one.
  Extent queries_of(const Node& product) const {
    const Extent rows = graph_.shape(product.output()).rbegin()[1];
    return rows.is_open() ? rows / rows.divisor() : rows;
  }

 private:
  bool gives_scores(const Node& product) const {
    const Extent queries = queries_of(product);
    const Extent keys = graph_.shape(product.output()).back();
    return is_float(graph_.type(product.output()).element) && keys.is_open() && keys != queries &&
           (queries == 1 || (queries.as_symbol() != nullptr && is_equal(queries, 1) != 0));
  }

  /// Arithmetic, such as a scale, is taken only if it follows a move. Before that it is some other
  /// node's epilogue.
  void add_moves_behind(ValueId value, Region& region) const {
    std::vector<const Node*> chain;
    for (const Node* node = uses_.producer(value);
         node != nullptr && (node->is<Map>() || node->is<Reshape>()) && node->inputs.size() == 1 &&
         uses_.sole_reader(node->output()) != nullptr;
         node = uses_.producer(node->inputs[0]))
      chain.push_back(node);
    while (!chain.empty() && !chain.back()->is_move()) chain.pop_back();
    region.insert(chain.begin(), chain.end());
  }

  const Graph& graph_;
  Uses uses_;
  /// This is the latest product of scores from which Maps, Reduces and Reshapes make a value.
  PerValue<const Node*> scores_behind_;
};

}  // namespace

void branch_on_single_query(Graph& graph) {
  apply_to_subgraphs(graph, branch_on_single_query);
  const CachedAttentionFinder finder(graph);
  std::map<const Node*, Region> attentions;
  Region taken;
  for (const Node& node : graph.nodes) {
    std::optional<Region> region = finder.ending_at(node);
    if (!region ||
        std::ranges::any_of(*region, [&](const Node* part) { return taken.contains(part); }))
      continue;
    taken.insert(region->begin(), region->end());
    attentions.emplace(&node, *std::move(region));
  }

  // The finder points into the old nodes, which stay at their addresses when the vector is moved.
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (!taken.contains(&node)) graph.nodes.push_back(node);
    if (!attentions.contains(&node)) continue;
    std::vector<Node> parts;
    for (const Node* part : attentions.at(&node)) parts.push_back(*part);
    append_with_single_row_branch(graph, parts, finder.queries_of(node));
  }
}

}  // namespace onnxc
