#include "passes/orient_attention.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"
#include "support/error.h"

namespace onnxc {
namespace {

template <typename Sequence>
Sequence last_two_swapped(Sequence sequence) {
  std::swap(sequence.rbegin()[0], sequence.rbegin()[1]);
  return sequence;
}

/// Returns the axis of `input` that `node` indexes with its output's `axis`, if there is one.
std::optional<size_t> axis_behind(const Graph& graph, const Node& node, ValueId input,
                                  size_t axis) {
  const Shape& to = graph.shape(node.output());
  const Shape& from = graph.shape(input);
  for (size_t candidate = 0; candidate < from.size(); ++candidate) {
    const bool matches =
        node.is<Reshape>()
            ? from[candidate] == to[axis] && element_count(std::span(from).subspan(candidate)) ==
                                                 element_count(std::span(to).subspan(axis))
            : std::ranges::any_of(reads_of(node, input), [&](const Coordinates& read) {
                return read[candidate] == axis_symbols(to)[axis];
              });
    if (matches) return candidate;
  }
  return std::nullopt;
}

/// Finds the large tensors whose last axis counts the queries. The search starts at the axis that
/// the product with the values does not sum over, and follows it back to the scores.
std::set<ValueId> find_scores_by_columns(const Graph& graph, int64_t least_bytes) {
  const PerValue<bool> follows_scores = find_what_follows_scores(graph, least_bytes);
  std::map<ValueId, size_t> query_axes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->is_irregular()) continue;
    const auto known = query_axes.find(node->output());
    for (size_t position = 0; position < node->inputs.size(); ++position) {
      const ValueId input = node->inputs[position];
      if (!follows_scores[input]) continue;
      if (node->is<MatMul>()) {
        if (!follows_scores[node->output()])
          query_axes.emplace(input, graph.shape(input).size() - 2 + position);
      } else if (known != query_axes.end()) {
        if (const std::optional<size_t> axis = axis_behind(graph, *node, input, known->second))
          query_axes.emplace(input, *axis);
      }
    }
  }
  std::set<ValueId> by_columns;
  for (const auto& [value, axis] : query_axes)
    if (axis > 0 && axis + 1 == graph.shape(value).size() &&
        graph.type(value).bytes().typical() > least_bytes)
      by_columns.insert(value);
  return by_columns;
}

/// Orienter gives a transposed twin to each tensor that has a column for each query. Readers use
/// the twin where they can. The original is recomputed from its twin, so any other reader still
/// works.
class Orienter {
 public:
  Orienter(Graph& graph, std::set<ValueId> by_columns)
      : graph_(graph), b_(graph), by_columns_(std::move(by_columns)) {}

  void run() {
    for (const Node& node : std::exchange(graph_.nodes, {})) {
      b_.set_origin(node.origin);
      const auto has_twin = [&](ValueId input) { return twins_.contains(input); };
      if (!node.is_irregular() && by_columns_.contains(node.output())) {
        add_twin(node);
      } else if (node.is<MatMul>() && has_twin(node.inputs[1])) {
        define(node.output(), transposed(transposed_product(node)));
      } else if (node.body() != nullptr && std::ranges::any_of(node.inputs, has_twin)) {
        define(node.output(), reading_twins(node, /*is_transposed=*/false));
      } else {
        graph_.nodes.push_back(node);
      }
    }
  }

 private:
  void add_twin(const Node& node) {
    std::optional<ValueId> twin;
    if (node.is<MatMul>()) {
      twin = transposed_product(node);
    } else if (node.body() != nullptr) {
      twin = reading_twins(node, /*is_transposed=*/true);
    } else if (twins_.contains(node.inputs[0]) &&
               b_.shape(node.inputs[0]).rbegin()[1] == b_.shape(node.output()).rbegin()[1]) {
      twin = b_.reshape(twins_.at(node.inputs[0]), last_two_swapped(b_.shape(node.output())));
    } else {
      return graph_.nodes.push_back(node);
    }
    twins_[node.output()] = b_.inherit_precision(node.output(), *twin);
    define(node.output(), transposed(*twin));
  }

  /// Makes the last node define `original` instead of `added`.
  void define(ValueId original, ValueId added) {
    check(graph_.nodes.back().output() == added, "the value has just been added");
    graph_.nodes.back().outputs = {original};
  }

  ValueId transposed(ValueId value) {
    if (const auto twin = twins_.find(value); twin != twins_.end()) return twin->second;
    return b_.inherit_precision(
        value, b_.map(last_two_swapped(b_.shape(value)),
                      [&](const Coordinates& at) { return b_.read(value, last_two_swapped(at)); }));
  }

  ValueId transposed_product(const Node& product) {
    const TensorType type = b_.type(product.output());
    return b_.inherit_precision(
        product.output(),
        b_.add(MatMul{}, {transposed(product.inputs[1]), transposed(product.inputs[0])},
               {type.element, last_two_swapped(type.shape)}));
  }

  ValueId reading_twins(const Node& node, bool is_transposed) {
    const auto oriented = [&](const auto& axes) {
      return is_transposed ? last_two_swapped(axes) : axes;
    };
    const auto formula = [&](const Coordinates& at, const Coordinates& over) {
      return formula_at(
          node, joined(oriented(at), over), [&](ValueId input, const Coordinates& from) {
            const auto twin = twins_.find(input);
            return twin == twins_.end() ? b_.read(input, from)
                                        : b_.read(twin->second, last_two_swapped(from));
          });
    };
    return b_.rebuild(node, oriented(b_.shape(node.output())), formula);
  }

  Graph& graph_;
  GraphBuilder b_;
  std::set<ValueId> by_columns_;
  std::map<ValueId, ValueId> twins_;
};

}  // namespace

void orient_attention(Graph& graph, int64_t least_bytes) {
  std::set<ValueId> by_columns = find_scores_by_columns(graph, least_bytes);
  if (!by_columns.empty()) Orienter(graph, std::move(by_columns)).run();
}

}  // namespace onnxc
