#include "driver/reports/trace_layers.h"

#include <algorithm>
#include <cmath>

#include "driver/reports/rounding.h"
#include "ir/evaluator.h"
#include "ir/sizes.h"
#include "tuner/problem.h"

namespace onnxc {
namespace {

/// A layer in Float32 or integers must be this exact, however loose the whole model's tolerance is.
constexpr double kToleranceWithoutHalves = 1e-3;

/// DeviceValues holds the values of a program as the device has computed them so far.
class DeviceValues {
 public:
  DeviceValues(const Graph& graph, const std::vector<Tensor>& inputs)
      : graph_(graph), uses_(graph), tensors_(graph.values.size()) {
    for (const ValueId value : graph.value_ids()) tensors_[value] = graph.values[value].constant;
    for (size_t i = 0; i < inputs.size(); ++i) tensors_[graph.inputs[i].value] = inputs[i];
  }

  const Tensor& set(ValueId value, const Tensor& tensor) { return tensors_[value].emplace(tensor); }

  /// A value that no task has written is a view, which this assembles from its parts.
  std::vector<Tensor> get(const std::vector<ValueId>& values) {
    std::vector<Tensor> found;
    for (const ValueId value : values) {
      if (const Node* view = uses_.producer(value); !tensors_[value])
        tensors_[value] = evaluate(graph_, *view, get(view->inputs)).front();
      found.push_back(tensors_[value].value());
    }
    return found;
  }

 private:
  const Graph& graph_;
  Uses uses_;
  PerValue<std::optional<Tensor>> tensors_;
};

bool is_finite(const Tensor& tensor) {
  for (int64_t i = 0, size = tensor.size(); i < size; ++i)
    if (!std::isfinite(tensor.float_at(i))) return false;
  return true;
}

/// Tells whether an infinity in `actual` is intended: the task's Maps hold an infinite literal, as
/// a mask does, and `actual` has no NaN or positive infinity, which no mask gives.
bool gives_infinity_by_design(const Task& task, const Tensor& actual) {
  for (int64_t i = 0, size = actual.size(); i < size; ++i)
    if (!(actual.float_at(i) < INFINITY)) return false;
  const auto is_infinite = [](const Expr& expr) {
    return is_float(expr.element()) && expr.constant() && std::isinf(expr.constant()->floating());
  };
  return std::ranges::any_of(task.body.nodes, [&](const Node& node) {
    return node.body() != nullptr && std::ranges::any_of(post_order(*node.body()), is_infinite);
  });
}

bool is_built_from(const Layer& layer, const Task* task) {
  return layer.info.key_hash == hash_of_key(task->key());
}

/// Returns a state as it is stored, with `axis` in front.
Tensor with_axis_in_front(const Tensor& tensor, int axis) {
  if (axis == 0) return tensor;
  Shape shape = tensor.type().shape;
  std::rotate(shape.begin(), shape.begin() + axis, shape.begin() + axis + 1);
  const int64_t outer = element_count(std::span(tensor.shape()).first(axis));
  const int64_t inner = element_count(std::span(tensor.shape()).subspan(axis + 1));
  return Tensor::generate({tensor.type().element, shape}, [&](int64_t offset) {
    const int64_t row = offset / inner;
    return tensor.at((row % outer * tensor.shape()[axis] + row / outer) * inner + offset % inner);
  });
}

/// Returns the tensors in the graph's order. They are given with the states last.
std::vector<Tensor> as_inputs_of(const Graph& graph, const std::vector<Tensor>& given) {
  std::vector<Tensor> inputs;
  const auto states = std::span(given).last(graph.states.size());
  for (size_t next = 0; inputs.size() < graph.inputs.size();) {
    const auto state = std::ranges::find(graph.states, inputs.size(), &State::input);
    inputs.push_back(
        state == graph.states.end()
            ? given.at(next++)
            : with_axis_in_front(states[state - graph.states.begin()], state->outer_axis));
  }
  return inputs;
}

Task at_sizes(Task task, const SizeValues& model_sizes) {
  for (auto& [id, extent] : task.sizes) extent = substitute(extent, model_sizes);
  task.body = substitute(std::move(task.body), task.sizes);
  return task;
}

}  // namespace

std::optional<LayerTrace> trace_layers(LoadedModel& model, const TaskGraph& program,
                                       const std::vector<Tensor>& inputs, double tolerance,
                                       bool may_sum_in_halves) {
  const std::vector<Layer> layers = layers_of(model.variant(), shapes_of(inputs));
  if (!std::ranges::equal(layers, program.kernel_tasks(), is_built_from) ||
      layers.size() != program.tasks.size())
    return std::nullopt;
  const std::vector<Tensor> own_inputs = as_inputs_of(program.graph, inputs);
  const SizeValues sizes = bind_sizes(program.graph, shapes_of(own_inputs));
  const Graph graph = substitute(program.graph, sizes);
  DeviceValues values(graph, own_inputs);
  LayerTrace trace;
  for (size_t i = 0; i < layers.size() && !trace.first_diverging; ++i) {
    const Layer& layer = layers[i];
    const Task task = at_sizes(program.tasks[i], sizes);
    const Value& result = task.result();
    if (result.stored_bytes() != layer.info.result.size) return std::nullopt;
    const std::vector<Tensor> operands = values.get(task.inputs);
    const std::vector<Tensor> outputs = evaluate(task.body, operands);
    const Tensor& expected = outputs.front();
    // An artifact locates only a layer's first output, so the reference stands in for the others.
    for (size_t other = 1; other < outputs.size(); ++other)
      values.set(task.outputs[other], outputs[other]);
    const Tensor stored(
        stored_type(result.type, result.layout),
        model.run_launches(inputs, layer.first_launch, layer.end_launch(), layer.info.result));
    const Tensor& actual =
        values.set(task.outputs.front(), from_layout(stored, result.type, result.layout));

    const bool has_halves =
        layer.info.precision == "fp16" || result.type.element == ElementType::Float16;
    const bool is_rounded = has_halves || layer.info.precision == "tf32";
    const double allowed = is_rounded ? tolerance : std::min(tolerance, kToleranceWithoutHalves);
    JudgedLayer judged{i, layer, compare_tensors(actual, expected, allowed, /*is_quantised=*/true)};
    bool diverges = judged.comparison.mismatches > 0;
    const auto misses = [&](const Tensor& excused) {
      return compare_tensors(actual, excused, allowed, /*is_quantised=*/true).mismatches > 0;
    };
    if (diverges && is_rounded && may_sum_in_halves)
      diverges = misses(allowing_for_half_sums(task.body, operands, expected, actual));
    if (diverges) {
      diverges = misses(allowing_for_rounding(task.body, operands, expected, actual));
      if (!diverges && !trace.first_amplifying) trace.first_amplifying = judged;
    }
    if (!diverges && result.has_padding()) {
      // Later layers rely on zeros in the padding channels of a blocked layout.
      const Comparison padding = compare_tensors(stored, to_layout(actual, result.layout), 0);
      diverges = padding.mismatches > 0;
      if (diverges) judged.comparison = padding;
    }
    if (diverges) trace.first_diverging = judged;
    if (judged.comparison.nans > 0 && judged.comparison.mismatches == 0 && !trace.first_with_nan)
      trace.first_with_nan = judged;
    if (has_halves && !trace.first_overflowing && !is_finite(actual) &&
        std::ranges::all_of(operands, is_finite) && !gives_infinity_by_design(task, actual))
      trace.first_overflowing = judged;
    if (!trace.least_exact ||
        judged.comparison.relative_error > trace.least_exact->comparison.relative_error)
      trace.least_exact = judged;
  }
  return trace;
}

}  // namespace onnxc
