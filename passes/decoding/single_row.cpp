#include "passes/decoding/single_row.h"

#include "ir/coordinates.h"
#include "ir/graph_builder.h"
#include "ir/outline.h"
#include "ir/sizes.h"

namespace onnxc {

namespace {

void turn_products_into_reductions(Graph& graph) {
  GraphBuilder b(graph);
  const Uses uses(graph);
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (!node.is<MatMul>()) {
      graph.nodes.push_back(node);
      continue;
    }
    // The summed axis is the left factor's last, and the right one's last but one.
    const auto factor = [&](size_t position, Coordinates at, const Expr& k) {
      at[at.size() - 1 - position] = k;
      const ValueId value = node.inputs[position];
      at = broadcast_coordinates(at, b.shape(value));
      const Node* move = uses.producer(value);
      if (move == nullptr || !move->is_move()) return b.read(value, at);
      // A move of a constant would otherwise be folded into a second constant.
      return formula_at(
          *move, at, [&](ValueId input, const Coordinates& from) { return b.read(input, from); });
    };
    b.set_origin(node.origin);
    b.reduce(Combiner::Sum, b.shape(node.output()), {b.shape(node.inputs[0]).back()},
             [&](const Coordinates& at, const Coordinates& over) {
               return factor(0, at, over[0]) * factor(1, at, over[0]);
             });
    graph.nodes.back().outputs = node.outputs;
  }
}

}  // namespace

void append_with_single_row_branch(Graph& graph, std::span<const Node> nodes, const Extent& rows,
                                   const std::function<void(Graph&)>& for_many_rows) {
  const Node& last = nodes.back();
  std::vector<ValueId> inputs;
  add_captures(graph, nodes, last.outputs, inputs);
  Graph many = outline(graph, nodes, inputs, last.outputs);

  // A product of sizes is 1 only if each of them is.
  SizeValues ones;
  if (rows.constant_term() == 0 && rows.terms().size() == 1)
    for (const auto& factor : rows.terms()[0].factors)
      if (factor->kind == Atom::Kind::Symbol) ones[factor->symbol.id] = 1;
  Graph single = substitute(many, ones);
  turn_products_into_reductions(single);
  if (for_many_rows) for_many_rows(many);

  const If branch{
      is_equal(rows, 1),
      {std::make_shared<Graph>(std::move(single)), std::make_shared<Graph>(std::move(many))},
      {}};
  graph.nodes.push_back({branch, std::move(inputs), last.outputs, last.origin});
}

void apply_to_subgraphs(Graph& graph, const std::function<void(Graph&)>& pass) {
  const auto replace = [&](SharedGraph& shared) {
    Graph changed = *shared;
    pass(changed);
    shared = std::make_shared<Graph>(std::move(changed));
  };
  for (Node& node : graph.nodes) {
    if (auto* branch = std::get_if<If>(&node.primitive))
      std::ranges::for_each(branch->branches, replace);
    if (auto* loop = std::get_if<While>(&node.primitive)) replace(loop->body);
  }
}

}  // namespace onnxc
