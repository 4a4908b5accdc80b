#include "passes/widen_halves.h"

#include <algorithm>
#include <map>

#include "ir/graph_builder.h"

namespace onnxc {
namespace {

using enum ElementType;

/// Rounds to the neighbour whose last bit is set, so that rounding again to fewer bits gives what
/// rounding once would.
Expr to_odd_float(const Expr& x) {
  const Expr nearest = cast(x, Float32);
  const Expr back = cast(nearest, Float64);
  const Expr bits = bitcast(nearest, Int32);
  const Expr toward_zero = select(abs(back) > abs(x), bits - 1, bits);
  return select(equal(back, x), nearest, bitcast(toward_zero | 1, Float32));
}

/// The Float16 that `x` is the exact widening of, if it plainly is one.
std::optional<Expr> half_behind(const Expr& x) {
  if (x.is(Op::Cast) && x.operand(0).element() == Float16) return x.operand(0);
  return std::nullopt;
}

Expr to_half(const Expr& x) {
  if (const std::optional<Expr> half = half_behind(x)) return *half;
  return cast(x.element() == Float64 ? to_odd_float(x) : cast(x, Float32), Float16);
}

class Widener {
 public:
  explicit Widener(Graph& graph) : graph_(graph), b_(graph) {}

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

  void widen(Node& node) {
    ElementType& result = graph_.values[node.output].type.element;
    if (auto* map = std::get_if<Map>(&node.primitive)) {
      map->body = widened(map->body, node);
      if (result == Float16) map->body = half_behind(map->body).value_or(map->body);
      result = map->body.element();
      return;
    }
    const auto is_half = [&](ValueId input) { return element_of(input) == Float16; };
    if (node.is_view() && std::ranges::all_of(node.inputs, is_half)) return;
    result = computed_type(result);
    if (auto* reduce = std::get_if<Reduce>(&node.primitive)) {
      reduce->body = widened(reduce->body, node);
    } else if (auto* recurrence = std::get_if<Recurrence>(&node.primitive)) {
      for (Recurrence::Stage& stage : recurrence->stages)
        for (Expr& slot : stage.results) slot = widened(slot, node);
    } else {
      for (ValueId& input : node.inputs) input = in_type(input, computed_type(element_of(input)));
    }
  }

  /// `root` with a Float32 in place of each Float16.
  Expr widened(const Expr& root, const Node& node) const {
    return rewrite(root, [&](const Expr& expr, const std::vector<Expr>& x) -> std::optional<Expr> {
      const ElementType type = expr.element();
      if (expr.is(Op::Bitcast) && expr.operand(0).element() == Float16)
        return cast(bitcast(to_half(x[0]), type), computed_type(type));
      if (expr.is(Op::Cast) && type == Float32) return cast(x[0], Float32);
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
    if (is_new)
      copy->second = b_.map(b_.shape(value),
                            [&](const Coordinates& at) { return cast(b_.read(value, at), type); });
    return copy->second;
  }

  Graph& graph_;
  GraphBuilder b_;
  /// Each value in the one of Float16 and Float32 that it is not itself.
  std::map<ValueId, ValueId> copies_;
};

}  // namespace

void widen_halves(Graph& graph) { Widener(graph).run(); }

}  // namespace onnxc
