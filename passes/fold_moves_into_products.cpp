#include "passes/fold_moves_into_products.h"

#include <algorithm>
#include <utility>

#include "ir/block_product.h"
#include "ir/coordinates.h"
#include "ir/moves.h"
#include "passes/chains/attention_chains.h"

namespace onnxc {
namespace {

/// Returns whether a formula is one element, perhaps times or over constants, and no gather.
bool is_scaled_element(const Expr& formula) {
  if (formula.as<Element>() != nullptr)
    return std::ranges::none_of(formula.operands(), reads_tensor);
  // An index that is not proven to be in range keeps the check of the move that it was inlined
  // from.
  if (formula.is(Op::Select))
    return !reads_tensor(formula.operand(0)) && formula.operand(2).constant() &&
           is_scaled_element(formula.operand(1));
  if (!formula.is(Op::Mul) && !formula.is(Op::Div)) return false;
  if (formula.operand(1).constant()) return is_scaled_element(formula.operand(0));
  return formula.is(Op::Mul) && formula.operand(0).constant() &&
         is_scaled_element(formula.operand(1));
}

/// Returns whether a Map computes on what another node has just made, where that costs nothing.
bool is_epilogue(const Graph& graph, const Uses& uses, const Node& map) {
  if (map.is_move() || map.inputs.empty()) return false;
  const Node* before = uses.producer(map.inputs[0]);
  return before != nullptr && !before->is_view() && uses.sole_reader(map.inputs[0]) == &map &&
         reads_pointwise(graph, map, map.inputs[0]);
}

/// Returns whether a product can load whole vectors through the Map that makes its factor.
bool loads_vectors(const Graph& graph, const Node& map, bool may_transpose) {
  if (!map.is<Map>() || !is_scaled_element(*map.body()) || graph.values[map.inputs[0]].constant)
    return false;
  const int last_axis = graph.type(map.output()).rank() - 1;
  return reads_neighbours_along(graph, map, last_axis) ||
         (may_transpose && reads_neighbours_along(graph, map, last_axis - 1));
}

std::set<const Node*> nodes_of_joined_attentions(const Graph& graph, const Uses& uses,
                                                 const Target& target) {
  return find_attention_nodes(graph, uses, [&](const Attention& attention) {
    return is_worth_joining(graph, attention, target);
  });
}

/// A block that stages the right factor in shared memory transposes it on the way, and attention's
/// other kernels want each key's features side by side.
bool takes_transposed_factor(const Node& product, const Target& target,
                             const std::set<const Node*>& in_attention) {
  return target.gpu->has_shared_memory || in_attention.contains(&product);
}

/// A transposed copy of a large matrix would take a CPU longer than its product with a few rows.
/// That product transposes a panel at a time instead, which stays in the cache.
bool takes_few_rows_by_transpose(const Graph& graph, const Uses& uses, const Node& product) {
  constexpr int64_t kMostRowsBesideTranspose = 64;
  constexpr int64_t kFewestTransposed = 64 << 10;
  constexpr int64_t kLongestPanel = 8192;
  if (!product.is<MatMul>() || uses.sole_reader(product.inputs[1]) != &product) return false;
  const TensorType& right = graph.type(product.inputs[1]);
  const Node* move = uses.producer(product.inputs[1]);
  return move != nullptr && move->is_move() && move->inputs.size() == 1 && right.rank() == 2 &&
         right.element == ElementType::Float32 && right.size().typical() >= kFewestTransposed &&
         right.shape[0].is_fixed() && right.shape[0].fixed() <= kLongestPanel &&
         graph.type(product.inputs[0]).size().typical() <=
             kMostRowsBesideTranspose * right.shape[0].fixed() &&
         !graph.values[move->inputs[0]].layout.is_blocked() && loads_vectors(graph, *move, true) &&
         reads_neighbours_along(graph, *move, 0);
}

class MoveFolder {
 public:
  MoveFolder(Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        b_(graph),
        uses_(graph),
        in_attention_(nodes_of_joined_attentions(graph, uses_, target)),
        ends_in_products_(graph.values.size()) {}

  void run() {
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node)
      ends_in_products_[node->outputs.front()] = ends_in_products(*node);
    // The analyses point into the old nodes, which stay at their addresses when the vector is
    // moved.
    for (const Node& node : std::exchange(graph_.nodes, {})) {
      if (node.is<Reshape>() && in_attention_.contains(&node)) {
        compose(std::array{&node});
        graph_.nodes.back().outputs = node.outputs;
        continue;
      }
      Node copy = node;
      if (node.is<MatMul>()) copy.inputs = {factor_for(node, 0), factor_for(node, 1)};
      graph_.nodes.push_back(std::move(copy));
    }
  }

 private:
  /// Returns whether `node` only moves or scales one tensor, and only for products.
  bool ends_in_products(const Node& node) const {
    const bool is_light = node.is<Reshape>() || (node.is<Map>() && is_scaled_element(*node.body()));
    if (!is_light || in_attention_.contains(&node) || uses_.is_output(node.output()) ||
        graph_.values[node.inputs[0]].constant || graph_.type(node.inputs[0]).size() == 0 ||
        graph_.type(node.output()).size() == 0)
      return false;
    return std::ranges::all_of(uses_.readers(node.output()), [&](const Node* reader) {
      return reader->is<MatMul>() || ends_in_products_[reader->outputs.front()];
    });
  }

  /// Lists the nodes that a factor's loader would replace, in running order. It leaves out the
  /// first ones that are free anyway: a Reshape is a view, and a scale is its producer's epilogue.
  std::vector<const Node*> moves_behind(ValueId factor) const {
    std::vector<const Node*> chain;
    for (ValueId value = factor; ends_in_products_[value]; value = chain.back()->inputs[0])
      chain.push_back(uses_.producer(value));
    while (!chain.empty() &&
           (chain.back()->is<Reshape>() || is_epilogue(graph_, uses_, *chain.back())))
      chain.pop_back();
    std::ranges::reverse(chain);
    return chain;
  }

  ValueId factor_for(const Node& product, size_t position) {
    const ValueId factor = product.inputs[position];
    const std::vector<const Node*> chain = moves_behind(factor);
    if (chain.empty()) return factor;
    const ValueId loaded = compose(chain);
    const bool may_transpose =
        position == 1 && takes_transposed_factor(product, target_, in_attention_);
    return loads_vectors(graph_, graph_.nodes.back(), may_transpose) ? loaded : factor;
  }

  /// Appends one Map that does the work of a chain of nodes.
  ValueId compose(std::span<const Node* const> chain) {
    b_.set_origin(origin_of_chain(chain));
    const ValueId result = chain.back()->output();
    const auto formula = [&](const Coordinates& at) {
      return element_of_chain(graph_, chain, at, [&](ValueId value, const Coordinates& from) {
        return b_.read(value, from);
      });
    };
    return b_.inherit_precision(result, b_.map(b_.shape(result), formula));
  }

  Graph& graph_;
  const Target& target_;
  GraphBuilder b_;
  Uses uses_;
  std::set<const Node*> in_attention_;
  PerValue<bool> ends_in_products_;
};

}  // namespace

void fold_moves_into_products(Graph& graph, const Target& target) {
  MoveFolder(graph, target).run();
}

FusionRules find_fusion_rules(const Graph& graph, const Target& target) {
  FusionRules rules;
  const Uses uses(graph);
  for (const Node& node : graph.nodes)
    if (as_block_product(graph, uses, node)) rules.loaders.insert(node.inputs[0]);
  if (!target.gpu) {
    const std::set<const Node*> in_attention = find_attention_nodes(graph, uses);
    for (const Node& node : graph.nodes)
      if (!in_attention.contains(&node) && takes_few_rows_by_transpose(graph, uses, node))
        rules.loaders.insert(node.inputs[1]);
    return rules;
  }
  const std::set<const Node*> in_attention = nodes_of_joined_attentions(graph, uses, target);
  for (const Node* node : in_attention) rules.in_attention.insert(node->output());
  for (const Node& map : graph.nodes) {
    const Node* product = map.is<Map>() ? uses.sole_reader(map.output()) : nullptr;
    if (product == nullptr || !product->is<MatMul>() || in_attention.contains(&map) ||
        is_epilogue(graph, uses, map))
      continue;
    const bool may_transpose = product->inputs[0] != map.output() &&
                               takes_transposed_factor(*product, target, in_attention);
    if (loads_vectors(graph, map, may_transpose)) rules.loaders.insert(map.output());
  }
  return rules;
}

}  // namespace onnxc
