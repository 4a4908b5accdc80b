#include "passes/compute_picked_rows.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {
namespace {

/// Picks give, for some axes of a tensor, the only coordinate that matters.
using Picks = std::map<size_t, Extent>;

Shape shape_of_slice(Shape shape, const Picks& picks) {
  for (const auto& [axis, coordinate] : picks) shape[axis] = 1;
  return shape;
}

Coordinates with_picks(Coordinates at, const Picks& picks) {
  for (const auto& [axis, coordinate] : picks) at[axis] = coordinate;
  return at;
}

Picks picks_of_read(const Shape& shape, const Coordinates& at) {
  Picks picks;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    // Any other open coordinate might be known only after the tensor's producer has run.
    const std::optional<Extent> coordinate = at[axis].as_extent();
    if (coordinate && shape[axis].bounds().max > 1 &&
        (coordinate->is_fixed() || (shape[axis] - *coordinate).is_fixed()))
      picks.emplace(axis, *coordinate);
  }
  return picks;
}

/// Returns the axis of a Reshape's or MatMul's first input that alone decides an axis of the
/// output.
std::optional<size_t> axis_of_operand(const Graph& graph, const Node& node, size_t axis) {
  const Shape& from = graph.shape(node.inputs[0]);
  const Shape& to = graph.shape(node.output());
  if (node.is<Reshape>()) {
    const Extent stride = element_count(std::span(to).subspan(axis + 1));
    for (size_t source = 0; source < from.size(); ++source)
      if (from[source] == to[axis] && element_count(std::span(from).subspan(source + 1)) == stride)
        return source;
    return std::nullopt;
  }
  const Shape& right = graph.shape(node.inputs[1]);
  const size_t from_end = to.size() - axis;
  const bool is_row =
      from_end == 2 ||
      (from_end > 2 && (from_end > right.size() || right[right.size() - from_end] == 1));
  return is_row ? std::optional(from.size() - from_end) : std::nullopt;
}

Picks picks_of_operand(const Graph& graph, const Node& node, const Picks& picks) {
  Picks of_operand;
  for (const auto& [axis, coordinate] : picks)
    of_operand.emplace(axis_of_operand(graph, node, axis).value(), coordinate);
  return of_operand;
}

/// Finds, from the results backwards, the picks on which all readers of a value agree, and to which
/// its producer can keep.
PerValue<Picks> find_picks(const Graph& graph) {
  PerValue<std::optional<Picks>> agreed(graph.values.size());
  const auto note_read = [&](ValueId value, const Picks& picks) {
    if (!agreed[value]) agreed[value] = picks;
    std::erase_if(agreed[value].value(),
                  [&](const auto& pick) { return std::ranges::count(picks, pick) == 0; });
  };
  for (const ValueId result : graph.results()) note_read(result, {});

  PerValue<Picks> found(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const ValueId output = node->outputs.empty() ? ValueId{} : node->outputs.front();
    if (node->body() != nullptr) {
      found[output] = agreed[output].value_or(Picks());
      Shape axes = graph.shape(output);
      if (const auto* reduce = node->as<Reduce>())
        axes.insert(axes.end(), reduce->extents.begin(), reduce->extents.end());
      formula_at(*node, with_picks(axis_symbols(axes), found[output]),
                 [&](ValueId value, const Coordinates& at) {
                   note_read(value, picks_of_read(graph.shape(value), at));
                   return element(static_cast<int>(value), graph.type(value).element, at);
                 });
    } else if (node->is<Reshape>() || node->is<MatMul>()) {
      found[output] = agreed[output].value_or(Picks());
      std::erase_if(found[output],
                    [&](const auto& pick) { return !axis_of_operand(graph, *node, pick.first); });
      note_read(node->inputs[0], picks_of_operand(graph, *node, found[output]));
      if (node->is<MatMul>()) note_read(node->inputs[1], {});
    } else {
      for (const ValueId input : node->inputs) note_read(input, {});
    }
  }
  return found;
}

class RowPicker {
 public:
  explicit RowPicker(Graph& graph) : graph_(graph), b_(graph), picks_(find_picks(graph)) {}

  void append(const Node& node) {
    const bool reads_slice =
        std::ranges::any_of(node.inputs, [&](ValueId input) { return slices_.contains(input); });
    // Maps alone gain nothing, since they are fused into the one that picks.
    const bool saves_work =
        (node.is<MatMul>() || node.is<Reduce>()) && !picks_[node.output()].empty();
    if (!reads_slice && !saves_work) return graph_.nodes.push_back(node);

    const ValueId output = node.output();
    const ValueId result = node.body() != nullptr ? append_formula(node) : append_on_slice(node);
    if (picks_[output].empty()) {
      graph_.nodes.back().outputs = {output};
    } else {
      slices_.emplace(output, b_.inherit_precision(output, result));
    }
  }

 private:
  ValueId append_formula(const Node& node) {
    const ValueId output = node.output();
    b_.set_origin(node.origin);
    return b_.rebuild(node, shape_of_slice(b_.shape(output), picks_[output]),
                      [&](const Coordinates& at, const Coordinates& over) {
                        return formula_at(node, joined(with_picks(at, picks_[output]), over),
                                          std::bind_front(&RowPicker::read, this, output));
                      });
  }

  ValueId append_on_slice(const Node& node) {
    const ValueId whole = node.inputs[0];
    const Picks picks = picks_of_operand(graph_, node, picks_[node.output()]);
    std::vector<ValueId> inputs = node.inputs;
    b_.set_origin({{}, node.origin.onnx_nodes});
    if (slices_.contains(whole) && picks_[whole] == picks) {
      inputs[0] = slices_.at(whole);
    } else {
      inputs[0] = b_.inherit_precision(
          whole, b_.map(shape_of_slice(b_.shape(whole), picks), [&](const Coordinates& at) {
            return read(node.output(), whole, with_picks(at, picks));
          }));
    }
    b_.set_origin(node.origin);
    const TensorType type = b_.type(node.output());
    return b_.add(node.primitive, std::move(inputs),
                  {type.element, shape_of_slice(type.shape, picks_[node.output()])});
  }

  /// Reads `value` for the formula of `reader`. A pick may lie outside its axis, where a read gives
  /// zero. That needs a mask only in the first reader of a chain that takes the pick.
  Expr read(ValueId reader, ValueId value, Coordinates at) const {
    if (!slices_.contains(value)) return b_.read(value, std::move(at));
    Expr is_element = boolean(true);
    for (const auto& [axis, coordinate] : picks_[value]) {
      const Extent& extent = graph_.shape(value)[axis];
      const bool is_masked_later = std::ranges::any_of(picks_[reader], [&](const auto& pick) {
        return pick.second == coordinate && graph_.shape(reader)[pick.first] == extent;
      });
      if (!is_masked_later) is_element = is_element & (at[axis] >= 0) & (at[axis] < extent);
      at[axis] = 0;
    }
    return select(is_element, b_.read(slices_.at(value), std::move(at)), 0);
  }

  Graph& graph_;
  GraphBuilder b_;
  PerValue<Picks> picks_;
  /// These values are no longer computed. Each has its slice instead.
  std::map<ValueId, ValueId> slices_;
};

}  // namespace

void compute_picked_rows(Graph& graph) {
  RowPicker picker(graph);
  for (const Node& node : std::exchange(graph.nodes, {})) picker.append(node);
}

}  // namespace onnxc
