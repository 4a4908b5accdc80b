#include "passes/store_halves.h"

#include <algorithm>
#include <optional>
#include <set>

#include "ir/coordinates.h"
#include "passes/outer_values.h"
#include "passes/round_factors.h"
#include "passes/widen_halves.h"

namespace onnxc {
namespace {

using enum ElementType;

/// Returns whether a constant that Maps read, such as an embedding, is large enough to store in
/// Float16.
bool is_table(const TensorType& type) {
  constexpr int64_t kLeastElements = 1024;
  return type.size().fixed() >= kLeastElements &&
         std::ranges::count_if(typical(type.shape), [](int64_t extent) { return extent > 1; }) > 1;
}

/// HalfChooser starts from every value that could be Float16, and then rules values out.
class HalfChooser {
 public:
  HalfChooser(const TaskGraph& program, const Target& target, const PrecisionOptions& options)
      : program_(program),
        graph_(program.graph),
        uses_(graph_),
        target_(target),
        options_(options),
        is_half_(graph_.values.size()),
        hazards_(graph_.values.size()) {}

  PerValue<bool> run(std::vector<UnfitWeights>& unfit) {
    for (const Task& task : program_.tasks) {
      if (task.stages.empty()) continue;
      const PerValue<ValueId> outer = outer_values(task, uses_);
      for (const Node& node : task.body.nodes)
        in_joined_task_.insert(uses_.producer(outer[node.output()]));
    }
    if (!propose()) return is_half_;
    for (const Port& output : graph_.outputs) is_half_[output.value] = false;
    for (const Task& task : program_.tasks) rule_out_if_kept(task);
    rule_out_unfit_weights(unfit);
    hazards_ = find_half_hazards(graph_);
    for (ValueId id : graph_.value_ids()) is_half_[id] &= !hazards_[id];
    for (const Node& node : graph_.nodes) rule_out_around(node);
    while (rule_out_through_views()) {
    }
    for (const Task& task : program_.tasks) rule_out_rounding_loaders(task);
    return is_half_;
  }

  /// The answer is valid only after `run`.
  const PerValue<bool>& hazards() const { return hazards_; }

 private:
  bool is_constant(ValueId id) const { return graph_.values[id].constant.has_value(); }

  /// A fused attention does so on a GPU without shared memory, and would round for nothing.
  bool multiplies_in_float32(const Node& product) const {
    return !target_.gpu->has_shared_memory && in_joined_task_.contains(&product);
  }

  /// Marks the candidates for Float16, and returns false if there are none.
  bool propose() {
    PerValue<bool> is_allowed(graph_.values.size());
    bool any = false;
    for (const Node& node : graph_.nodes) {
      // The copies that passes add are not in the model, and are as precise as their source.
      const bool is_copy = node.is_move() && node.origin.onnx_nodes.empty();
      for (ValueId output : node.outputs) {
        is_allowed[output] = options_.allows_half(graph_.values[output]) ||
                             (is_copy && is_allowed[node.inputs.front()]);
        any |= is_allowed[output];
      }
    }
    const auto offer = [&](ValueId id, bool allowed) {
      is_half_[id] = allowed && graph_.type(id).element == Float32;
    };
    for (const Task& task : program_.tasks)
      for (ValueId output : task.outputs) offer(output, is_allowed[output]);
    for (const Node& node : graph_.nodes) {
      if (node.is_view()) offer(node.output(), is_allowed[node.output()]);
      for (ValueId input : node.inputs) {
        if (is_constant(input)) offer(input, true);
        // A GPU multiplies halves faster, also those that never leave their task.
        const Node* map = uses_.producer(input);
        if (target_.gpu && node.is<MatMul>() && map != nullptr && map->is<Map>() &&
            !is_decoder(graph_, *map) && !multiplies_in_float32(node))
          offer(input, is_allowed[input]);
      }
    }
    for (const Node& node : graph_.nodes)
      for (ValueId input : node.inputs)
        if (is_constant(input))
          is_half_[input] &= is_allowed[node.outputs.front()] &&
                             (is_product(node) || is_table(graph_.type(input)));
    return any;
  }

  void rule_out_if_kept(const Task& task) {
    const bool is_kept = std::ranges::any_of(task.body.nodes, [&](const Node& node) {
      return node.is_irregular() || options_.keeps(node);
    });
    if (!is_kept) return;
    const PerValue<ValueId> outer = outer_values(task, uses_);
    for (ValueId inner : task.body.value_ids()) is_half_[outer[inner]] = false;
  }

  void rule_out_unfit_weights(std::vector<UnfitWeights>& unfit) {
    for (const Node& node : graph_.nodes) {
      for (ValueId input : node.inputs) {
        if (!is_constant(input) || !is_half_[input]) continue;
        const HalfFit fit(*graph_.values[input].constant);
        if (!fit.overflows() && !fit.underflows()) continue;
        is_half_[input] = false;
        const std::vector<std::string>& names = node.origin.onnx_nodes;
        unfit.push_back({names.empty() ? node.origin.label : names.back(), fit});
      }
    }
  }

  void rule_out_around(const Node& node) {
    // With Float32 weights, a Float16 image would gain little and rule out the fastest kernels.
    const auto is_wide_constant = [&](ValueId id) { return is_constant(id) && !is_half_[id]; };
    if (is_product(node) && std::ranges::any_of(node.inputs, is_wide_constant))
      for (ValueId input : node.inputs) is_half_[input] &= is_constant(input);

    // A CPU that broadcasts each element of the left factor would convert it for every panel.
    // That halves its speed, which matters unless the product is small.
    constexpr int64_t kLargeRightFactor = 8192;
    if (node.is<MatMul>() && !target_.gpu && !target_.multiplies_by_lane &&
        graph_.type(node.inputs[1]).size().typical() >= kLargeRightFactor)
      is_half_[node.inputs[0]] &= is_constant(node.inputs[0]);

    const auto is_misaligned = [&](ValueId part) {
      return !(graph_.values[part].stored_bytes() / 2).is_multiple_of(target_.buffer_alignment());
    };
    if (node.is<Concat>() && std::any_of(node.inputs.begin(), node.inputs.end() - 1, is_misaligned))
      is_half_[node.output()] = false;
    if (node.is_view() && options_.keeps(node)) is_half_[node.output()] = false;
  }

  /// A product that rounds a Float32 factor itself can compute again what overflows. It could not
  /// if its loader had rounded already. Without shared memory, a loader that scales would also
  /// round again at every step of the main loop.
  void rule_out_rounding_loaders(const Task& task) {
    const Node* product = task.anchor();
    if (!target_.gpu || product == nullptr || !product->is<MatMul>()) return;
    const PerValue<ValueId> outer = outer_values(task, uses_);
    for (const Node& map : std::span(task.body.nodes.data(), product))
      if (std::ranges::count(product->inputs, map.output()) > 0 && !map.inputs.empty())
        is_half_[outer[map.output()]] &=
            is_half_[outer[map.inputs[0]]] && (map.is_move() || target_.gpu->has_shared_memory);
  }

  /// A view and its parts share their bytes, and so their type. Returns whether anything changed.
  bool rule_out_through_views() {
    bool has_changed = false;
    for (const Node& node : graph_.nodes) {
      if (!node.is_view()) continue;
      const auto differs = [&](ValueId part) { return is_half_[part] != is_half_[node.output()]; };
      if (std::ranges::none_of(node.inputs, differs)) continue;
      has_changed = true;
      is_half_[node.output()] = false;
      for (ValueId part : node.inputs) is_half_[part] = false;
    }
    return has_changed;
  }

  const TaskGraph& program_;
  const Graph& graph_;
  Uses uses_;
  std::set<const Node*> in_joined_task_;
  const Target& target_;
  const PrecisionOptions& options_;
  PerValue<bool> is_half_;
  PerValue<bool> hazards_;
};

Tensor to_halves(const Tensor& floats) {
  std::vector<uint16_t> bits(floats.size());
  std::ranges::transform(floats.elements<float>(), bits.begin(), to_half_bits);
  return Tensor::from({Float16, floats.type().shape}, bits);
}

Expr with_widened_reads(const Expr& body, const Node& node, const PerValue<bool>& is_half) {
  return rewrite(body, [&](const Expr& expr, const Coordinates& at) -> std::optional<Expr> {
    const auto* read = expr.as<Element>();
    if (read == nullptr || !is_half[node.inputs[read->input]]) return std::nullopt;
    return cast(element(read->input, Float16, at), Float32);
  });
}

Node rounding(const Graph& graph, ValueId from, ValueId to) {
  return {Map{cast(element(0, Float32, axis_symbols(graph.shape(from))), Float16)}, {from}, {to}};
}

/// Makes the marked values Float16, and adds Casts to their producers and readers. The caller
/// replaces the constants.
void retype(Graph& graph, const PerValue<bool>& is_half) {
  for (ValueId id : graph.value_ids())
    if (is_half[id]) graph.values[id].type.element = Float16;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (node.is_irregular()) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const ValueId result = node.output();
    if (auto* reduce = std::get_if<Reduce>(&node.primitive))
      reduce->body = with_widened_reads(reduce->body, node, is_half);
    if (auto* map = std::get_if<Map>(&node.primitive)) {
      map->body = with_widened_reads(map->body, node, is_half);
      if (is_half[result]) map->body = to_half(map->body);
    }
    const bool needs_rounding = is_half[result] && !node.is<Map>() && !node.is_view();
    if (needs_rounding)
      node.outputs = {
          graph.values.add({{Float32, graph.shape(result)}, graph.values[result].layout})};
    const ValueId unrounded = node.output();
    graph.nodes.push_back(std::move(node));
    if (!needs_rounding) continue;
    graph.nodes.push_back(rounding(graph, unrounded, result));
  }
}

void retype_body(Task& task, const Graph& graph, const Uses& uses, const PerValue<bool>& is_half) {
  const PerValue<ValueId> outer = outer_values(task, uses);
  PerValue<bool> inner(task.body.values.size());
  for (ValueId id : task.body.value_ids()) {
    inner[id] = is_half[outer[id]];
    task.body.values[id].constant = graph.values[outer[id]].constant;
  }
  retype(task.body, inner);
}

}  // namespace

std::vector<UnfitWeights> store_halves(TaskGraph& program, const Target& target,
                                       const PrecisionOptions& options) {
  std::vector<UnfitWeights> unfit;
  HalfChooser chooser(program, target, options);
  const PerValue<bool> is_half = chooser.run(unfit);
  // On a GPU, a first layer in Float32 would take a quarter of a ResNet-18's multiply-adds.
  if (target.gpu && target.computes_halves())
    round_factors_to_halves(program, options, is_half, chooser.hazards());
  Graph& graph = program.graph;
  for (ValueId id : graph.value_ids())
    if (std::optional<Tensor>& constant = graph.values[id].constant; constant && is_half[id])
      constant = to_halves(*constant);
  const Uses uses(graph);
  for (Task& task : program.tasks) retype_body(task, graph, uses, is_half);
  retype(graph, is_half);
  return unfit;
}

}  // namespace onnxc
