#include "passes/split_attention.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {
namespace {

/// A tensor's shape, cut into the axes that number its rows and those that lie within a row.
struct RowShape {
  Shape rows;
  Shape within;
};

/// Nothing if no leading axes hold just `rows` rows.
std::optional<RowShape> as_rows(const Shape& shape, int64_t rows) {
  for (auto end = shape.begin(); end++ != shape.end();)
    if (element_count({shape.begin(), end}) == rows)
      return RowShape{{shape.begin(), end}, {end, shape.end()}};
  return std::nullopt;
}

int64_t matrix_rows(const Graph& graph, const Node& product) {
  return graph.shape(product.output()).rbegin()[1];
}

/// The nodes from the scores to the product with the values. A row of each needs only the same row
/// of those before it. Rows are counted through all the matrices, so Reshapes do not change them.
struct Attention {
  std::set<const Node*> nodes;  ///< In running order.
  int64_t rows = 0;
  int64_t largest_bytes = 0;
};

class AttentionFinder {
 public:
  AttentionFinder(const Graph& graph, int64_t least_bytes)
      : graph_(graph),
        uses_(graph),
        follows_scores_(find_what_follows_scores(graph, least_bytes)) {}

  std::optional<Attention> ending_at(const Node& last) const {
    const TensorType& result = graph_.type(last.output());
    if (!last.is<MatMul>() || follows_scores_[last.output()] || !follows_scores_[last.inputs[0]])
      return std::nullopt;
    Attention attention{{&last}, result.size() / result.shape.back()};
    std::vector<const Node*> pending{&last};
    while (!pending.empty()) {
      const Node& node = *pending.back();
      pending.pop_back();
      if (!works_by_rows(node, attention.rows) ||
          (node.is<MatMul>() && matrix_rows(graph_, node) != matrix_rows(graph_, last)))
        return std::nullopt;
      attention.largest_bytes =
          std::max(attention.largest_bytes, graph_.type(node.output()).bytes());
      for (ValueId input : node.inputs)
        if (follows_scores_[input] && attention.nodes.insert(uses_.producer(input)).second)
          pending.push_back(uses_.producer(input));
    }
    const bool is_closed = std::ranges::all_of(attention.nodes, [&](const Node* node) {
      return node == &last || is_private(node->output(), attention);
    });
    return is_closed ? std::optional(attention) : std::nullopt;
  }

 private:
  bool works_by_rows(const Node& node, int64_t rows) const {
    const Shape& shape = graph_.shape(node.output());
    const std::optional<RowShape> own = as_rows(shape, rows);
    if (!own) return false;
    if (node.is<MatMul>()) return own->within.size() == 1 && !follows_scores_[node.inputs[1]];
    const Expr row = flatten(axis_symbols(own->rows), own->rows);
    return std::ranges::all_of(node.inputs, [&](ValueId input) {
      if (!follows_scores_[input]) return true;
      const std::optional<RowShape> source = as_rows(graph_.shape(input), rows);
      return source && std::ranges::all_of(reads_of(node, input), [&](const Coordinates& read) {
               const auto leading = std::span(read).first(source->rows.size());
               return flatten(leading, source->rows) == row &&
                      is_inside(leading, source->rows).is_integer(1);
             });
    });
  }

  bool is_private(ValueId value, const Attention& attention) const {
    return !uses_.is_output(value) &&
           std::ranges::all_of(uses_.readers(value), [&](const Node* reader) {
             return attention.nodes.contains(reader);
           });
  }

  const Graph& graph_;
  Uses uses_;
  PerValue<bool> follows_scores_;
};

/// Whole matrices, or some rows of one. A tensor's piece has the shape [matrices, rows, within...].
struct Piece {
  int64_t first_row = 0;
  int64_t matrices = 1;
  int64_t rows = 0;
};

std::vector<Piece> cut_into_pieces(int64_t all_rows, int64_t matrix_rows, int64_t most_rows) {
  // Pieces that start at such a row are aligned, so they can be views of the result.
  constexpr int64_t kRowAlignment = 16;
  std::vector<Piece> pieces;
  const int64_t matrices = std::max<int64_t>(most_rows / matrix_rows, 1);
  const int64_t rows =
      round_up(ceil_div(matrix_rows, ceil_div(matrix_rows, most_rows)), kRowAlignment);
  for (int64_t start = 0; start < all_rows; start += matrices * matrix_rows)
    for (int64_t row = 0; row < matrix_rows; row += rows)
      pieces.push_back({start + row, std::min(matrices, (all_rows - start) / matrix_rows),
                        std::min(rows, matrix_rows - row)});
  return pieces;
}

/// Appends the nodes of one attention to a graph, piece by piece.
class PieceWriter {
 public:
  PieceWriter(Graph& graph, const Attention& attention)
      : graph_(graph), b_(graph), attention_(attention) {}

  /// Returns the piece of the result, as a matrix.
  ValueId write(const Piece& piece) {
    piece_ = piece;
    pieces_.clear();
    for (const Node* node : attention_.nodes) {
      b_.set_origin(node->origin);
      pieces_[node->output()] = like(node->output(), piece_of(*node));
    }
    const ValueId whole = (*attention_.nodes.rbegin())->output();
    return like(whole, b_.reshape(pieces_.at(whole),
                                  {piece.matrices * piece.rows, b_.shape(whole).back()}));
  }

 private:
  ValueId like(ValueId original, ValueId value) {
    graph_.values[value].was_half = graph_.values[original].was_half;
    return value;
  }

  RowShape row_shape(ValueId value) const {
    return as_rows(b_.shape(value), attention_.rows).value();
  }

  /// The coordinates within the whole of a tensor, for `at` within its piece.
  Coordinates in_whole(const RowShape& whole, const Coordinates& at) const {
    return joined(unflatten(piece_.first_row + at[0] * piece_.rows + at[1], whole.rows),
                  {at.begin() + 2, at.end()});
  }

  ValueId piece_of(const Node& node) {
    if (node.is<MatMul>()) return piece_of_product(node);
    const RowShape whole = row_shape(node.output());
    Shape shape{piece_.matrices, piece_.rows};
    shape.insert(shape.end(), whole.within.begin(), whole.within.end());
    if (node.is<Reshape>()) return b_.reshape(pieces_.at(node.inputs[0]), shape);

    const auto formula = [&](const Coordinates& at, const Coordinates& over) {
      return formula_at(
          node, joined(in_whole(whole, at), over), [&](ValueId input, const Coordinates& from) {
            if (!pieces_.contains(input)) return b_.read(input, from);
            const auto within = from.end() - std::ssize(row_shape(input).within);
            return b_.read(pieces_.at(input), joined({at[0], at[1]}, {within, from.end()}));
          });
    };
    if (const auto* reduce = node.as<Reduce>())
      return b_.reduce(reduce->combiner, shape, reduce->extents, formula);
    return b_.map(shape, [&](const Coordinates& at) { return formula(at, {}); });
  }

  ValueId piece_of_product(const Node& product) {
    const RowShape whole = row_shape(product.output());
    // A factor's matrix is that of the piece's row `at[1]`, and its row is `row`.
    const auto read = [&](ValueId factor, const Coordinates& at, const std::optional<Expr>& row) {
      Coordinates from = in_whole(whole, at);
      if (row) from.rbegin()[1] = *row;
      return b_.read(factor, broadcast_coordinates(from, b_.shape(factor)));
    };
    const ValueId left = product.inputs[0];
    const ValueId right = product.inputs[1];
    const int64_t terms = b_.shape(left).back();
    if (!pieces_.contains(left))
      pieces_[left] = like(left, b_.map({piece_.matrices, piece_.rows, terms},
                                        [&](const Coordinates& at) { return read(left, at, {}); }));

    // The pieces of one matrix share its right side.
    const auto [entry, is_new] =
        right_sides_.try_emplace({&product, piece_.first_row / whole.rows.back()});
    if (is_new)
      entry->second =
          like(right, b_.map({piece_.matrices, terms, whole.within[0]}, [&](const Coordinates& at) {
            return read(right, {at[0], 0, at[2]}, at[1]);
          }));
    return b_.add(
        MatMul{}, {pieces_.at(left), entry->second},
        {b_.type(product.output()).element, {piece_.matrices, piece_.rows, whole.within[0]}});
  }

  Graph& graph_;
  GraphBuilder b_;
  const Attention& attention_;
  Piece piece_;
  /// For the values that have been cut so far, their present piece.
  std::map<ValueId, ValueId> pieces_;
  /// By the product, and the number of the piece's first matrix.
  std::map<std::pair<const Node*, int64_t>, ValueId> right_sides_;
};

void append_in_pieces(Graph& graph, const Attention& attention, int64_t piece_bytes) {
  const Node& last = **attention.nodes.rbegin();
  piece_bytes =
      std::max(piece_bytes, graph.type(last.output()).bytes() + graph.type(last.inputs[1]).bytes());
  const int64_t most_rows =
      std::max<int64_t>(piece_bytes / (attention.largest_bytes / attention.rows), 1);
  PieceWriter writer(graph, attention);
  std::vector<ValueId> results;
  for (const Piece& piece : cut_into_pieces(attention.rows, matrix_rows(graph, last), most_rows))
    results.push_back(writer.write(piece));
  const ValueId all = GraphBuilder(graph).concat(results, 0);
  graph.values[all].was_half = graph.values[last.output()].was_half;
  graph.nodes.push_back({Reshape{}, {all}, last.outputs, last.origin});
}

}  // namespace

std::optional<Graph> split_attention(const TaskGraph& program, int64_t piece_bytes) {
  const Graph& graph = program.graph;
  std::set<ValueId> in_memory;
  for (const Task& task : program.tasks)
    if (task.result().type.bytes() > 2 * piece_bytes) in_memory.insert(task.output());
  if (in_memory.empty()) return std::nullopt;

  const AttentionFinder finder(graph, 2 * piece_bytes);
  Graph split = graph;
  split.nodes.clear();
  bool has_changed = false;
  for (const Node& node : graph.nodes) {
    const auto is_stored = [&](const Node* part) {
      return part != &node && in_memory.contains(part->output());
    };
    const std::optional<Attention> attention = finder.ending_at(node);
    if (attention && std::ranges::any_of(attention->nodes, is_stored)) {
      append_in_pieces(split, *attention, piece_bytes);
      has_changed = true;
    } else {
      split.nodes.push_back(node);
    }
  }
  return has_changed ? std::optional(std::move(split)) : std::nullopt;
}

}  // namespace onnxc
