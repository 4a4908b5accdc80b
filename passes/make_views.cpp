#include "passes/make_views.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/graph_builder.h"
#include "ir/sizes.h"
#include "passes/copies/slices.h"

namespace onnxc {
namespace {

/// Returns whether each range of `axis` lies together in memory.
bool is_outermost(const Value& value, int axis) {
  const Shape stored = stored_type(value.type, value.layout).shape;
  const bool is_swapped = value.layout.has_batch_inside && axis <= kChannelAxis;
  return element_count(std::span(stored).first(is_swapped ? kChannelAxis - axis : axis)) == 1;
}

bool has_contiguous_parts(const Graph& graph, const Node& node, int64_t alignment) {
  const int axis = node.as<Concat>()->axis;
  const Value& whole = graph.values[node.output()];
  if (!is_outermost(whole, axis)) return false;
  // Only the last part may end within a channel block, where the other lanes are the Concat's
  // padding.
  return std::all_of(node.inputs.begin(), node.inputs.end() - 1, [&](ValueId part) {
    const bool fills_blocks =
        axis != kChannelAxis || graph.shape(part)[axis].is_multiple_of(whole.layout.channel_block);
    return fills_blocks &&
           stored_type(graph.type(part), whole.layout).bytes().is_multiple_of(alignment);
  });
}

/// Returns the view that a slice could be, if the slice would otherwise be a task that only copies.
/// Other slices are left to fusion.
std::optional<SliceView> view_for(const Graph& graph, const Uses& uses, const Node& node) {
  // A view keeps the whole tensor in memory, so it must not be a small part of that.
  constexpr int64_t kMostParts = 4;
  const std::optional<SliceView> slice = as_slice(graph, node);
  if (!slice) return std::nullopt;
  const Value& whole = graph.values[node.inputs[0]];
  const Value& part = graph.values[node.output()];
  const Extent end = slice->start + part.type.shape[slice->axis];
  const int64_t block = slice->axis == kChannelAxis ? whole.layout.channel_block : 1;
  const bool fills_blocks = slice->start % block == 0 &&
                            (end.is_multiple_of(block) || end == whole.type.shape[slice->axis]);
  const auto needs_memory = [](const Node* reader) {
    return reader->is<Conv>() || reader->is<Pool>();
  };
  const bool is_worthwhile = uses.sole_reader(node.inputs[0]) == nullptr &&
                             std::ranges::any_of(uses.readers(node.output()), needs_memory) &&
                             kMostParts * part.type.size().typical() >= whole.type.size().typical();
  return fills_blocks && is_worthwhile ? slice : std::nullopt;
}

/// Puts the batch inside the blocked tensors of Concats and views of channels, unless something
/// relies on the order of their bytes.
void put_batches_inside(Graph& graph, const Uses& uses) {
  const auto is_reshape = [](const Node* node) { return node != nullptr && node->is<Reshape>(); };
  const auto put_inside = [&](ValueId id) {
    Value& value = graph.values[id];
    if (value.layout.is_blocked() && value.type.shape[0] != 1 && uses.producer(id) != nullptr &&
        !is_row_major(value.type, value.layout) && !is_reshape(uses.producer(id)) &&
        std::ranges::none_of(uses.readers(id), is_reshape))
      value.layout.has_batch_inside = true;
  };
  for (const Node& node : graph.nodes) {
    const std::optional<SliceView> slice = view_for(graph, uses, node);
    const int axis = slice ? slice->axis : node.is<Concat>() ? node.as<Concat>()->axis : -1;
    if (axis != kChannelAxis) continue;
    std::ranges::for_each(node.inputs, put_inside);
    put_inside(node.output());
  }
}

/// The caller's memory and a control node's may change under a view, so those are not sliced.
void make_slice_views(Graph& graph) {
  const Uses uses(graph);
  put_batches_inside(graph, uses);
  PerValue<bool> is_computed(graph.values.size());
  for (Node& node : graph.nodes) {
    if (node.is_irregular()) continue;
    is_computed[node.output()] = !node.is<Reshape>() || is_computed[node.inputs[0]];
    const std::optional<SliceView> slice = view_for(graph, uses, node);
    if (slice && is_computed[node.inputs[0]] &&
        graph.values[node.inputs[0]].layout == graph.values[node.output()].layout &&
        is_outermost(graph.values[node.inputs[0]], slice->axis))
      node.primitive = *slice;
  }
}

/// Returns whether a Concat is the next value of a state, and starts with its current one.
bool appends_to_state(const Graph& graph, const Node& concat) {
  return std::ranges::any_of(graph.states, [&](const State& state) {
    return graph.inputs[state.input].value == concat.inputs.front() &&
           graph.outputs[state.output].value == concat.output() &&
           std::ranges::count(graph.outputs, concat.output(), &Port::value) == 1;
  });
}

/// Many parts are joined by a tree of Maps, because each element tests every part and a GPU kernel
/// takes only a few hundred arguments.
void append_as_map(Graph& graph, const Node& concat) {
  constexpr size_t kMostParts = 32;
  const int axis = concat.as<Concat>()->axis;
  GraphBuilder b(graph);
  b.set_origin(concat.origin);
  std::vector<ValueId> parts = concat.inputs;
  do {
    std::vector<ValueId> joined;
    for (size_t first = 0; first < parts.size(); first += kMostParts) {
      const std::vector<ValueId> some(parts.begin() + first,
                                      parts.begin() + std::min(first + kMostParts, parts.size()));
      Shape shape = b.shape(concat.output());
      shape[axis] = 0;
      for (ValueId part : some) shape[axis] += b.shape(part)[axis];
      joined.push_back(b.map(
          shape, [&](const Coordinates& at) { return concatenated_element(b, some, axis, at); }));
    }
    parts = std::move(joined);
  } while (parts.size() > 1);
  graph.nodes.back().outputs = {concat.output()};
}

}  // namespace

void make_views(Graph& graph, const Target& target) {
  if (!target.gpu) make_slice_views(graph);
  // Values that Reshapes connect share the bytes of the first of them, which is their owner.
  std::map<ValueId, ValueId> reshaped_from;
  const auto owner = [&](ValueId value) {
    return reshaped_from.contains(value) ? reshaped_from.at(value) : value;
  };
  std::set<ValueId> placed;
  for (ValueId id : graph.value_ids())
    if (graph.values[id].constant) placed.insert(id);
  for (const Port& input : graph.inputs) placed.insert(input.value);
  const auto claim = [&](ValueId value, Layout layout) {
    const Value& wanted = graph.values[value];
    const bool same_bytes = wanted.layout == layout || (is_row_major(wanted.type, wanted.layout) &&
                                                        is_row_major(wanted.type, layout));
    if (same_bytes && placed.insert(owner(value)).second) return value;
    return GraphBuilder(graph).copy(value, layout);
  };

  const std::set<int> late_sizes = sizes_defined_in(graph);
  // A control node takes memory for a tensor whose size it alone knows. Such a tensor of an If can
  // still be an output of the graph, as it stands.
  PerValue<bool> can_only_be_result(graph.values.size());
  for (Node& node : std::exchange(graph.nodes, {})) {
    // A constant is still reshaped here only if the shape is open, and a view needs it in an arena.
    if (node.is<Reshape>() && graph.values[node.inputs[0]].constant) {
      node.inputs[0] = GraphBuilder(graph).copy(node.inputs[0]);
    }
    if (node.is<Reshape>()) reshaped_from[node.output()] = owner(node.inputs[0]);
    for (ValueId output : node.outputs) {
      can_only_be_result[output] = node.is<If>() && uses_any(graph.type(output).size(), late_sizes);
      if (node.is<While>() || node.is<SliceView>() || can_only_be_result[output])
        placed.insert(output);
    }
    if (node.is<Concat>()) {
      // The size of the whole must be known before its first part is computed.
      if (!has_contiguous_parts(graph, node, target.buffer_alignment()) ||
          uses_any(graph.type(node.output()).size(), late_sizes)) {
        append_as_map(graph, node);
        continue;
      }
      const bool appends = appends_to_state(graph, node);
      for (ValueId& part : std::span(node.inputs).subspan(appends ? 1 : 0))
        part = claim(part, graph.values[node.output()].layout);
      can_only_be_result[node.output()] = appends;
      if (appends) placed.insert(node.output());
    }
    graph.nodes.push_back(std::move(node));
  }
  graph.replace_results([&](ValueId result) {
    return std::exchange(can_only_be_result[result], false) ? result : claim(result, {});
  });
}

}  // namespace onnxc
