// The Maps and Reshapes between the heavy nodes are inlined into three formulas: the weight, and
// the terms of the two reductions. Expressions are interned, so comparing those formulas proves
// that they make a softmax.

#include "ir/attention.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/coordinates.h"
#include "ir/moves.h"

namespace onnxc {
namespace {

/// The searches give up after this many nodes, which no attention has.
constexpr size_t kMostAttentionNodes = 64;

bool is_inlinable(const Node& node) { return node.is<Map>() || node.is<Reshape>(); }

bool contains(const Expr& formula, const Expr& part) {
  return !part.constant() && std::ranges::count(post_order(formula), part) > 0;
}

bool any_contains(std::span<const Expr> formulas, const Expr& part) {
  return std::ranges::any_of(formulas, [&](const Expr& one) { return contains(one, part); });
}

/// In these formulas, an Element's input is the id of a value.
std::vector<Expr> reads_in(const Expr& formula, const Node& node) {
  std::vector<Expr> reads = post_order(formula);
  std::erase_if(reads, [&](const Expr& part) {
    return part.as<Element>() == nullptr || ValueId{part.as<Element>()->input} != node.output();
  });
  return reads;
}

/// Lists the products from which Maps and Reshapes make the weights. A bias may be one too.
std::vector<const Node*> products_behind(const Graph& graph, const Uses& uses, ValueId weights) {
  std::vector<const Node*> products;
  std::vector<ValueId> seen{weights};
  for (size_t i = 0; i < std::min(seen.size(), kMostAttentionNodes); ++i) {
    const Node* node = uses.producer(seen[i]);
    if (node == nullptr) continue;
    if (node->is<MatMul>()) products.push_back(node);
    if (!is_inlinable(*node)) continue;
    for (const ValueId input : node->inputs)
      if (graph.type(input).size() == graph.type(weights).size() &&
          std::ranges::count(seen, input) == 0)
        seen.push_back(input);
  }
  return products;
}

class AttentionMatcher {
 public:
  AttentionMatcher(const Graph& graph, const Uses& uses, const Node& scores, const Node& product)
      : graph_(graph),
        uses_(uses),
        found_{.scores = &scores, .product = &product},
        at_(axis_symbols(graph.shape(found_.weights()))) {}

  std::optional<Attention> match() {
    return find_nodes() && is_softmax() ? std::optional(found_) : std::nullopt;
  }

 private:
  /// All that is made of the scores must end in the weights, and have one reduction of each kind.
  bool find_nodes() {
    std::set<const Node*> nodes{found_.scores};
    for (const Node* node : nodes) {
      if (uses_.is_output(node->output()) || nodes.size() > kMostAttentionNodes ||
          node->output() == found_.product->inputs[1])
        return false;
      for (const Node* reader : uses_.readers(node->output())) {
        if (reader == found_.product) continue;
        if (!is_inlinable(*reader) && !accept_reduction(*reader)) return false;
        nodes.insert(reader);
      }
    }
    found_.nodes.assign(nodes.begin(), nodes.end());
    return found_.top != nullptr && found_.total != nullptr;
  }

  bool accept_reduction(const Node& node) {
    const auto* reduce = node.as<Reduce>();
    if (reduce == nullptr || reduce->extents != Shape{graph_.shape(found_.weights()).back()} ||
        graph_.type(node.output()).element != ElementType::Float32 ||
        (reduce->combiner != Combiner::Max && reduce->combiner != Combiner::Sum))
      return false;
    const Node*& known = reduce->combiner == Combiner::Max ? found_.top : found_.total;
    if (known == nullptr) known = &node;
    return known == &node;
  }

  bool is_softmax() {
    const Expr weight = element_at(found_.weights(), at_);
    const std::vector<Expr> scores = reads_in(weight, *found_.scores);
    const std::vector<Expr> tops = reads_in(weight, *found_.top);
    const std::vector<Expr> totals = reads_in(weight, *found_.total);
    if (scores.size() != 1 || tops.size() != 1 || totals.size() != 1) return false;
    found_.score_at = scores[0].operands();
    found_.top_at = tops[0].operands();
    found_.total_at = totals[0].operands();
    if (!has_rows_of_scores()) return false;

    const Expr logit = term_of(*found_.top, found_.top_at);
    const Expr power = exp(logit - tops[0]);
    return term_of(*found_.total, found_.total_at) == power &&
           is_masked_share(weight, power / totals[0], tops[0]);
  }

  bool has_rows_of_scores() const {
    const Expr& query = at_.rbegin()[1];
    const Expr& key = at_.back();
    const std::span score(found_.score_at);
    const auto is_within = [&](const Coordinates& at, const Node* node) {
      return is_inside(at, graph_.shape(node->output())).is_integer(1) &&
             std::ranges::none_of(at, reads_tensor);
    };
    return score.back() == key && !any_contains(score.first(score.size() - 1), key) &&
           !any_contains(score.first(score.size() - 2), query) &&
           !any_contains(joined(found_.top_at, found_.total_at), key) &&
           is_within(found_.score_at, found_.scores) && is_within(found_.top_at, found_.top) &&
           is_within(found_.total_at, found_.total);
  }

  /// A mask may ask about nothing that is made of the scores, except whether the row has no
  /// softmax.
  bool is_masked_share(const Expr& weight, const Expr& share, const Expr& top) {
    if (weight == share) return true;
    if (weight.is(Op::Cast) && weight.element() == ElementType::Float16) {
      found_.alters_weights = true;
      return is_masked_share(weight.operand(0), share, top);
    }
    if (!weight.is(Op::Select)) return false;
    const Expr& condition = weight.operand(0);
    const bool is_mask =
        std::ranges::all_of(std::array{found_.scores, found_.top, found_.total},
                            [&](const Node* node) { return reads_in(condition, *node).empty(); });
    found_.alters_weights |= is_mask;
    const Expr zero = literal(weight.element(), 0);
    if (weight.operand(2) == zero) return is_mask && is_masked_share(weight.operand(1), share, top);
    return weight.operand(1) == zero &&
           (is_mask || condition == is_nan(share) || condition == equal(top, -INFINITY)) &&
           is_masked_share(weight.operand(2), share, top);
  }

  Expr term_of(const Node& reduction, const Coordinates& at) {
    return formula_at(reduction, joined(at, {at_.back()}), reader());
  }

  ElementReader reader() {
    return [this](ValueId value, const Coordinates& at) { return element_at(value, at); };
  }

  Expr element_at(ValueId value, const Coordinates& at) {
    Expr read = element(static_cast<int>(value), graph_.type(value).element, at);
    const Node* node = uses_.producer(value);
    if (!std::ranges::binary_search(found_.nodes, node) || !is_inlinable(*node)) return read;
    if (const auto known = inlined_.find(read); known != inlined_.end()) return known->second;
    return inlined_.emplace(read, inlined_element(graph_, *node, at, reader())).first->second;
  }

  const Graph& graph_;
  const Uses& uses_;
  Attention found_;
  Coordinates at_;
  std::unordered_map<Expr, Expr> inlined_;
};

}  // namespace

std::optional<Attention> find_attention(const Graph& graph, const Uses& uses, const Node& product) {
  const auto is_float_product = [&](const Node& node) {
    return node.is<MatMul>() && graph.type(node.output()).element == ElementType::Float32 &&
           graph.type(node.inputs[0]).size() != 0 && graph.type(node.output()).size() != 0;
  };
  if (!is_float_product(product)) return std::nullopt;
  for (const Node* scores : products_behind(graph, uses, product.inputs[0]))
    if (is_float_product(*scores))
      if (auto found = AttentionMatcher(graph, uses, *scores, product).match()) return found;
  return std::nullopt;
}

std::set<const Node*> find_attention_nodes(const Graph& graph, const Uses& uses,
                                           const std::function<bool(const Attention&)>& is_wanted) {
  std::set<const Node*> nodes;
  for (const Node& node : graph.nodes)
    if (const std::optional<Attention> attention = find_attention(graph, uses, node);
        attention && (!is_wanted || is_wanted(*attention)))
      nodes.insert(attention->nodes.begin(), attention->nodes.end());
  return nodes;
}

}  // namespace onnxc
