#include "backends/contraction/attention_access.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backends/common/anchor.h"
#include "ir/coordinates.h"

namespace onnxc {
namespace {

/// Replaces the symbols of axes by the coordinates `at`.
Coordinates filled_in(Coordinates formulas, const Coordinates& at) {
  for (Expr& formula : formulas)
    formula = rewrite(formula, [&](const Expr& part, const Coordinates&) -> std::optional<Expr> {
      const auto* axis = part.as<Symbol>();
      return axis != nullptr ? std::optional(at.at(axis->id)) : std::nullopt;
    });
  return formulas;
}

/// Fills in the symbols of coordinates that an Attention gives, for one of its `weights`.
Coordinates for_weight(const Coordinates& formulas, const Shape& weights, const Coordinates& batch,
                       const Expr& query, const Expr& key) {
  return filled_in(formulas, matrix_coordinates(weights, batch, query, key));
}

/// Tells which of the `axis_symbols` of the product each axis of a value stands for.
using ProductAxes = Coordinates;

/// Returns the axes of a Map that reads a value with the axes `known` at `read`, if the Map only
/// reorders them.
std::optional<ProductAxes> axes_of_reader(const Shape& shape, const Coordinates& read,
                                          const Shape& source, const ProductAxes& known) {
  ProductAxes axes(shape.size(), 0);
  const Coordinates own = axis_symbols(shape);
  for (size_t i = 0; i < read.size(); ++i) {
    if (source[i] == 1 && read[i].is_integer(0)) continue;
    const size_t axis = std::ranges::find(own, read[i]) - own.begin();
    if (axis == own.size() || shape[axis] != source[i] || axes[axis] != 0) return std::nullopt;
    axes[axis] = known[i];
  }
  return element_count(shape) == element_count(source) ? std::optional(axes) : std::nullopt;
}

/// Returns the axes of the task's output, if each of its elements needs one of the product's.
std::optional<ProductAxes> axes_of_output(const Graph& body, const Node& product) {
  std::map<ValueId, ProductAxes> known{
      {product.output(), axis_symbols(body.shape(product.output()))}};
  for (const Node& node : body.nodes) {
    for (const ValueId input : node.inputs) {
      if (!known.contains(input)) continue;
      for (const Coordinates& read : reads_of(node, input)) {
        const std::optional<ProductAxes> axes =
            axes_of_reader(body.shape(node.output()), read, body.shape(input), known.at(input));
        if (!axes || known.try_emplace(node.output(), *axes).first->second != *axes)
          return std::nullopt;
      }
    }
  }
  const auto output = known.find(body.outputs.front().value);
  return output != known.end() ? std::optional(output->second) : std::nullopt;
}

}  // namespace

std::optional<Attention> attention_of(const Task& task) {
  const std::vector<Node>& nodes = task.body.nodes;
  const auto last = std::find_if_not(nodes.rbegin(), nodes.rend(), std::mem_fn(&Node::is<Map>));
  if (task.stages.empty() || last == nodes.rend()) return std::nullopt;
  std::optional<Attention> found = find_attention(task.body, Uses(task.body), *last);
  return found && axes_of_output(task.body, *last) ? found : std::nullopt;
}

AttentionAccess::AttentionAccess(const Task& task)
    : body_(task.body),
      attention_(attention_of(task).value()),
      scores_(as_contraction(task.body, *attention_.scores)),
      mixing_(as_contraction(task.body, *attention_.product)) {
  // Even constant keys and values are read a tile at a time, as they lie.
  scores_.weights.reset();
  mixing_.weights.reset();

  // The scores may have other batch axes than the weights, as when a model merges batch and heads.
  const auto score_at = [at = attention_.score_at, weights = body_.shape(attention_.weights())](
                            const Coordinates& batch, const Expr& query) {
    const Coordinates row = for_weight(at, weights, batch, query, 0);
    return std::pair(Coordinates(row.begin(), row.end() - 2), row.rbegin()[1]);
  };
  scores_.batch = mixing_.batch;
  scores_.m = mixing_.m;
  scores_.n = mixing_.channels;
  scores_.load_a = [=, load = scores_.load_a](TaskAccess& access, const Coordinates& batch,
                                              const Expr& query, const Expr& tap, const Expr& k) {
    const auto [own_batch, row] = score_at(batch, query);
    return load(access, own_batch, row, tap, k);
  };
  scores_.load_b = [=, load = scores_.load_b](TaskAccess& access, const Coordinates& batch,
                                              const Expr& k, const Expr& key) {
    return load(access, score_at(batch, 0).first, k, key);
  };
  scores_.store = nullptr;
  mixing_.load_a = nullptr;
  mixing_.store = [result = attention_.product->output(),
                   shape = body_.shape(attention_.product->output()),
                   axes = axes_of_output(body_, *attention_.product).value()](
                      TaskAccess& access, const Coordinates& batch, const Expr& m, const Expr& n,
                      const Expr& value, const Expr& is_wanted) {
    access.supply(result, value);
    // An axis of extent 1 has no symbol, so the output's coordinates cannot tell what lies past it.
    const Expr is_column = shape.back() == 1 ? n < 1 : boolean(true);
    const Expr is_row = shape.rbegin()[1] == 1 ? m < 1 : boolean(true);
    access.store(filled_in(axes, joined(batch, {m, n})), std::nullopt,
                 is_wanted & is_row & is_column);
  };
}

Expr AttentionAccess::headroom() const {
  constexpr int64_t kExponentBits = 0x7f800000;
  const Expr count = cast(Expr(max(keys(), 1)), ElementType::Float32);
  return bitcast(bitcast(count, ElementType::Int32) & kExponentBits, ElementType::Float32) * 2;
}

Expr AttentionAccess::logits(TaskAccess& access, const Scores& scores) const {
  access.supply(attention_.scores->output(), scores.values);
  const Coordinates row = for_weight(attention_.top_at, body_.shape(attention_.weights()),
                                     scores.batch, scores.query, 0);
  return select(scores.keys < keys(), access.evaluate(*attention_.top, joined(row, {scores.keys})),
                -INFINITY);
}

Expr AttentionAccess::powers(TaskAccess& access, const Scores& scores, const Expr& top) const {
  access.supply(attention_.scores->output(), scores.values);
  access.supply(attention_.top->output(), top);
  const Coordinates row = for_weight(attention_.total_at, body_.shape(attention_.weights()),
                                     scores.batch, scores.query, 0);
  return select(scores.keys < keys(),
                access.evaluate(*attention_.total, joined(row, {scores.keys})), 0);
}

Expr AttentionAccess::weights(TaskAccess& access, const Scores& scores, const Expr& top,
                              const Expr& total) const {
  access.supply(attention_.scores->output(), scores.values);
  access.supply(attention_.top->output(), top);
  access.supply(attention_.total->output(), total);
  const ValueId weights = attention_.weights();
  return access.load(
      weights, matrix_coordinates(body_.shape(weights), scores.batch, scores.query, scores.keys));
}

}  // namespace onnxc
