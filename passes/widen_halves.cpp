#include "passes/widen_halves.h"

#include <algorithm>
#include <map>

#include "ir/graph_builder.h"
#include "passes/fold_constants.h"

namespace onnxc {
namespace {

using enum ElementType;

/// Rounds to the neighbouring float whose last bit is set ("round to odd"), so that a second
/// rounding to fewer bits gives the same result as a single one.
Expr to_odd_float(const Expr& x) {
  const Expr nearest = cast(x, Float32);
  const Expr back = cast(nearest, Float64);
  const Expr bits = bitcast(nearest, Int32);
  const Expr toward_zero = select(abs(back) > abs(x), bits - 1, bits);
  return select(equal(back, x), nearest, bitcast(toward_zero | 1, Float32));
}

/// If `x` is visibly the exact widening of a Float16, returns that Float16.
std::optional<Expr> half_behind(const Expr& x) {
  if (x.is(Op::Cast) && x.operand(0).element() == Float16) return x.operand(0);
  if (!x.is(Op::Select)) return std::nullopt;
  const std::optional<Expr> chosen = half_behind(x.operand(1));
  const std::optional<Expr> other = chosen ? half_behind(x.operand(2)) : std::nullopt;
  return other ? std::optional(select(x.operand(0), *chosen, *other)) : std::nullopt;
}

/// Returns whether `expr` is discontinuous, so that the last digits of its operands can change it
/// completely. A comparison counts only as a node's result, since one that picks a branch, as in
/// LeakyRelu, is continuous.
bool jumps(const Expr& expr, ElementType node_result) {
  if (expr.is(Op::Less) || expr.is(Op::LessEqual) || expr.is(Op::Equal)) return node_result == Bool;
  return expr.is(Op::Floor) || expr.is(Op::Round) ||
         (expr.is(Op::Cast) && !is_float(expr.element()));
}

/// Finds the views whose bytes serve only as Float16 outputs. Their parts are rounded as they are
/// computed, which saves a pass over the whole. A state counts too, so that it grows in place.
PerValue<bool> find_output_views(const Graph& graph) {
  const Uses uses(graph);
  PerValue<bool> found(graph.values.size());
  const auto is_state = [&](ValueId value) {
    return std::ranges::any_of(graph.states, [&](const State& state) {
      return graph.outputs[state.output].value == value;
    });
  };
  const auto is_found = [&](const Node* node) { return node->is_view() && found[node->output()]; };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node)
    if (node->is_view() && graph.type(node->output()).element == Float16)
      found[node->output()] =
          std::ranges::all_of(uses.readers(node->output()), is_found) || is_state(node->output());
  return found;
}

class Widener {
 public:
  explicit Widener(Graph& graph)
      : graph_(graph),
        b_(graph),
        is_output_view_(find_output_views(graph)),
        is_known_(find_known_values(graph)) {}

  void run() {
    std::vector<ElementType> output_types;
    output_types.reserve(graph_.outputs.size());
    for (const Port& output : graph_.outputs) output_types.push_back(element_of(output.value));
    for (Node& node : std::exchange(graph_.nodes, {})) {
      widen(node);
      graph_.nodes.push_back(std::move(node));
    }
    for (size_t i = 0; i < output_types.size(); ++i)
      graph_.outputs[i].value = in_type(graph_.outputs[i].value, output_types[i]);
  }

 private:
  ElementType element_of(ValueId value) const { return graph_.type(value).element; }
  bool is_half(ValueId value) const { return element_of(value) == Float16; }

  void widen(Node& node) {
    if (node.is_control()) return keep_types(node);
    for (ValueId output : node.outputs) graph_.values[output].was_half = is_half(output);
    if (node.is_view() && is_output_view_[node.output()]) {
      for (ValueId& part : node.inputs) part = in_type(part, Float16);
      return;
    }
    // Parameters such as a BatchNorm's are folded only if they are read without a Cast.
    if (node.is<Map>() && node.body()->as<Operation>() != nullptr && is_half(node.output()))
      for (ValueId& input : node.inputs)
        if (is_half(input) && is_known_[input]) input = in_type(input, Float32);

    if (auto* map = std::get_if<Map>(&node.primitive)) {
      ElementType& result = graph_.values[node.output()].type.element;
      map->body = widened(map->body, node);
      if (result == Float16) map->body = half_behind(map->body).value_or(map->body);
      result = map->body.element();
      return;
    }
    const auto is_half_part = [&](ValueId part) { return is_half(part); };
    if (node.is_view() && std::ranges::all_of(node.inputs, is_half_part)) return;
    for (ValueId output : node.outputs)
      graph_.values[output].type.element = computed_type(element_of(output));
    if (auto* reduce = std::get_if<Reduce>(&node.primitive)) {
      reduce->body = widened(reduce->body, node);
    } else if (auto* recurrence = std::get_if<Recurrence>(&node.primitive)) {
      for (Recurrence::Phase& phase : recurrence->phases)
        for (Expr& slot : phase.results) slot = widened(slot, node);
    } else {
      const bool takes_halves = !node.is_view() && !node.is_irregular();
      for (ValueId& input : node.inputs)
        if (is_half(input) && (!takes_halves || is_known_[input])) input = in_type(input, Float32);
    }
  }

  /// A subgraph is widened by itself, so its inputs and outputs keep their types.
  void keep_types(Node& node) {
    for (ValueId& input : node.inputs)
      if (graph_.values[input].was_half) input = in_type(input, Float16);
  }

  /// Returns `root` with each Float16 replaced by a Float32.
  Expr widened(const Expr& root, const Node& node) const {
    return rewrite(root, [&](const Expr& expr, const std::vector<Expr>& x) -> std::optional<Expr> {
      const ElementType type = expr.element();
      if (expr.is(Op::Bitcast) && expr.operand(0).element() == Float16)
        return cast(bitcast(to_half(x[0]), type), computed_type(type));
      if (expr.is(Op::Cast) && type == Float32) return cast(x[0], Float32);
      if (jumps(expr, root.element()) && expr.operand(0).element() == Float16) {
        std::vector<Expr> rounded = x;
        for (Expr& operand : rounded) operand = cast(to_half(operand), Float32);
        return with_operands(expr, rounded);
      }
      if (type != Float16) return std::nullopt;
      if (const auto* number = expr.as<Literal>()) return literal(Float32, number->value);
      if (const auto* read = expr.as<Element>())
        return cast(element(read->input, element_of(node.inputs[read->input]), x), Float32);
      if (expr.is(Op::Cast)) return cast(to_half(x[0]), Float32);
      if (expr.is(Op::Bitcast)) return cast(bitcast(x[0], Float16), Float32);
      return std::nullopt;
    });
  }

  ValueId in_type(ValueId value, ElementType type) {
    if (element_of(value) == type) return value;
    const auto [copy, is_new] = copies_.try_emplace(value);
    if (!is_new) return copy->second;
    copy->second = b_.map(b_.shape(value),
                          [&](const Coordinates& at) { return cast(b_.read(value, at), type); });
    graph_.values[copy->second].was_half = true;
    return copy->second;
  }

  Graph& graph_;
  GraphBuilder b_;
  PerValue<bool> is_output_view_;
  PerValue<bool> is_known_;
  /// This caches the Float32 copy of each Float16 value, and the Float16 copy of each Float32 one.
  std::map<ValueId, ValueId> copies_;
};

}  // namespace

void widen_halves(Graph& graph) { Widener(graph).run(); }

Expr to_half(const Expr& x) {
  if (const std::optional<Expr> half = half_behind(x)) return *half;
  return cast(x.element() == Float64 ? to_odd_float(x) : cast(x, Float32), Float16);
}

}  // namespace onnxc
