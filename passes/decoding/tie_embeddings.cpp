#include "passes/decoding/tie_embeddings.h"

#include <map>
#include <set>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"
#include "passes/decoding/pack_exact_weights.h"
#include "passes/decoding/single_row.h"

namespace onnxc {
namespace {

/// A smaller table is not worth a slower product.
constexpr int64_t kLeastTableBytes = 1 << 20;

/// Returns the large constant matrices whose rows a Map picks by run-time indices.
std::set<ValueId> find_tables(const Graph& graph) {
  std::set<ValueId> tables;
  for (const Node& node : graph.nodes) {
    for (ValueId input : node.inputs) {
      const TensorType& type = graph.type(input);
      if (!graph.values[input].constant || type.rank() != 2 || !is_float(type.element) ||
          type.bytes().fixed() < kLeastTableBytes)
        continue;
      for (const Coordinates& read : reads_of(node, input))
        if (reads_tensor(read[0])) tables.insert(input);
    }
  }
  return tables;
}

bool is_transpose_of(const Tensor& transposed, const Tensor& table) {
  const int64_t rows = table.shape()[0];
  const int64_t columns = table.shape()[1];
  if (transposed.type() != TensorType{table.type().element, {columns, rows}}) return false;
  // Blocks of rows keep both tensors' accesses in the cache.
  constexpr int64_t kBlock = 64;
  for (int64_t first = 0; first < rows; first += kBlock)
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = first; row < std::min(first + kBlock, rows); ++row)
        if (transposed.at(column * rows + row) != table.at(row * columns + column)) return false;
  return true;
}

/// Returns whether `factor` is the transpose of `table`, as a constant or by a move.
bool is_tied(const Graph& graph, const Uses& uses, ValueId factor, ValueId table) {
  const Tensor& rows = *graph.values[table].constant;
  if (const std::optional<Tensor>& constant = graph.values[factor].constant)
    return is_transpose_of(*constant, rows);
  const Node* move = uses.producer(factor);
  if (move == nullptr || !move->is_move() || move->inputs.size() != 1 ||
      graph.shape(factor) != Shape{rows.shape()[1], rows.shape()[0]})
    return false;
  const Coordinates at = axis_symbols(graph.shape(factor));
  return move->body()->operands() == Coordinates{at[1], at[0]} &&
         graph.values[move->inputs[0]].constant == rows;
}

ValueId transposed_matrix(GraphBuilder& b, ValueId matrix) {
  const Shape shape = b.shape(matrix);
  return b.map({shape[1], shape[0]},
               [&](const Coordinates& at) { return b.read(matrix, {at[1], at[0]}); });
}

/// Rewrites the graph `x * transpose(table)` as `transpose(table * transpose(x))`.
void multiply_from_the_left(Graph& graph) {
  const ValueId table = graph.nodes.front().inputs[0];
  const Node product = graph.nodes.back();
  GraphBuilder b(graph);
  b.set_origin(product.origin);
  const Shape shape = b.shape(product.inputs[0]);
  const ValueId rows = b.reshape(
      product.inputs[0], {element_count(std::span(shape).first(shape.size() - 1)), shape.back()});
  const ValueId result = transposed_matrix(b, b.matmul(table, transposed_matrix(b, rows)));
  graph.outputs[0].value = b.reshape(result, b.shape(product.output()));
}

void append_tied_product(Graph& graph, Node product, ValueId table, const Extent& rows) {
  GraphBuilder b(graph);
  product.inputs[1] = transposed_matrix(b, table);
  const std::array nodes{graph.nodes.back(), std::move(product)};
  graph.nodes.pop_back();
  append_with_single_row_branch(graph, nodes, rows, multiply_from_the_left);
}

/// Marks the values that depend on constants alone.
PerValue<bool> find_foldable(const Graph& graph) {
  PerValue<bool> foldable(graph.values.size());
  for (const ValueId value : graph.value_ids())
    foldable[value] = graph.values[value].constant.has_value();
  for (const Node& node : graph.nodes)
    for (const ValueId output : node.outputs)
      foldable[output] = std::ranges::all_of(node.inputs, [&](ValueId id) { return foldable[id]; });
  return foldable;
}

/// Makes the Maps that look up rows of `table` read them from `packed`. Constant ids stay with the
/// table, since a Map of packed constants would never be folded.
void look_up_in_packed(Graph& graph, ValueId table, const PackedMatrix& packed) {
  GraphBuilder b(graph);
  const auto read = [&](ValueId input, const Coordinates& at) {
    if (input != table) return b.read(input, at);
    return select(is_inside(at, b.shape(table)),
                  packed.array.read(b, packed.stored, {at[1], at[0]}), 0);
  };
  const auto picks_row = [](const Coordinates& at) { return reads_tensor(at[0]); };
  const PerValue<bool> foldable = find_foldable(graph);
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (!node.is<Map>() || foldable[node.output()] ||
        std::ranges::none_of(reads_of(node, table), picks_row)) {
      graph.nodes.push_back(node);
      continue;
    }
    b.set_origin(node.origin);
    const Shape shape = b.shape(node.output());
    b.map(shape, [&](const Coordinates& at) { return formula_at(node, at, read); });
    graph.nodes.back().outputs = node.outputs;
  }
}

}  // namespace

void tie_embeddings(Graph& graph, const Target& target) {
  apply_to_subgraphs(graph, [&](Graph& subgraph) { tie_embeddings(subgraph, target); });
  const std::set<ValueId> tables = find_tables(graph);
  if (tables.empty()) return;
  const Uses uses(graph);
  std::map<ValueId, PackedMatrix> packed;
  // `uses` points into the old nodes, which stay at their addresses when the vector is moved.
  for (const Node& node : std::exchange(graph.nodes, {})) {
    const Shape shape = graph.shape(node.outputs.front());
    const Extent rows =
        node.is<MatMul>() ? element_count(std::span(shape).first(shape.size() - 1)) : 1;
    const auto table = std::ranges::find_if(tables, [&](ValueId candidate) {
      return rows.is_open() && is_tied(graph, uses, node.inputs[1], candidate);
    });
    if (table == tables.end()) {
      graph.nodes.push_back(node);
    } else if (target.gpu || graph.type(*table).element != ElementType::Float32) {
      append_tied_product(graph, node, *table, rows);
    } else {
      const Tensor floats = *graph.values[*table].constant;
      packed.try_emplace(*table, graph, floats, true).first->second.append_product(graph, node);
    }
  }
  for (const auto& [table, stored] : packed) look_up_in_packed(graph, table, stored);
}

}  // namespace onnxc
