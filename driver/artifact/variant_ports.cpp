#include "driver/artifact/variant_ports.h"

#include <fmt/format.h>

#include "driver/artifact/tensor_info.h"
#include "ir/sizes.h"
#include "support/quote.h"

namespace onnxc {
namespace {

/// Undoes the move of a state's axis to the front.
template <typename List>
List in_model_order(List stored, int outer_axis) {
  if (outer_axis > 0)
    std::rotate(stored.begin(), stored.begin() + 1, stored.begin() + outer_axis + 1);
  return stored;
}

/// Returns the shape that the caller sees. Only a task that runs alone has blocked ports.
Shape shape_of_port(const Value& value) {
  return is_row_major(value.type, value.layout) ? value.type.shape
                                                : stored_type(value.type, value.layout).shape;
}

/// Describes a tensor, and leaves the registers of its open axes to the caller.
runtime::TensorInfo describe_port(const Port& port, ElementType element, const Shape& shape) {
  runtime::TensorInfo info = to_tensor_info(port.name, {{element, {}}});
  for (uint32_t axis = 0; const Extent& extent : shape) {
    info.shape.push_back(extent.is_fixed() ? extent.fixed() : runtime::kOpenExtent);
    if (extent.is_open())
      info.open_axes.push_back({.axis = axis,
                                .label = axis < port.labels.size() ? port.labels[axis] : "",
                                .max = declared_maximum(extent).value_or(runtime::kUnbounded),
                                .typical = extent.typical()});
    ++axis;
  }
  return info;
}

/// InputBinder gives each symbol the register of the first axis that has it, and holds all other
/// open axes to their formulas.
class InputBinder {
 public:
  explicit InputBinder(PlanBuilder& plan) : plan_(plan) {}

  runtime::TensorInfo add(const Port& port, ElementType element, const Shape& shape,
                          std::string_view role) {
    runtime::TensorInfo info = describe_port(port, element, shape);
    for (runtime::OpenAxis& open : info.open_axes) {
      open.extent = plan_.new_register();
      Axis axis{shape[open.axis], open.extent,
                fmt::format("axis {} of the {} {}", open.axis, role, quote(port.name))};
      const SizeSymbol* symbol = axis.extent.as_symbol();
      if (symbol != nullptr && symbol->has_declared_range) open.min = symbol->bounds.min;
      if (symbol != nullptr && sources_.try_emplace(symbol->id, axis).second) {
        plan_.bind_early(*symbol, open.extent);
      } else {
        dependent_.push_back(std::move(axis));
      }
    }
    return info;
  }

  void require_agreement() {
    for (const auto& [id, axis] : sources_) require_bounds(axis);
    for (const Axis& axis : dependent_) require_formula(axis);
  }

 private:
  struct Axis {
    Extent extent;
    runtime::Register given;
    std::string name;
  };

  runtime::Register compare(runtime::SizeOp op, runtime::Size a, runtime::Size b) {
    const runtime::Register holds = plan_.new_register();
    plan_.emit_early({runtime::step::Compute{holds, op, a, b}});
    return holds;
  }

  /// Every formula was simplified with these bounds, so they cannot be checked by a formula.
  void require_bounds(const Axis& axis) {
    const Interval bounds = axis.extent.bounds();
    const auto require = [&](runtime::Register holds, std::string_view side, int64_t limit) {
      plan_.emit_early(
          {runtime::step::Require{holds,
                                  {axis.name + " is ", runtime::Size(axis.given),
                                   fmt::format(", but the model takes at {} {}", side, limit)}}});
    };
    if (bounds.min > 0)
      require(compare(runtime::SizeOp::Less, bounds.min - 1, axis.given), "least", bounds.min);
    require(compare(runtime::SizeOp::Less, axis.given, bounds.max + 1), "most", bounds.max);
  }

  void require_formula(const Axis& axis) {
    const runtime::Size expected = plan_.size_of(axis.extent);
    runtime::step::Require step{compare(runtime::SizeOp::Equal, axis.given, expected),
                                {axis.name + " is ", runtime::Size(axis.given)}};
    auto& message = step.message;
    if (const SizeSymbol* symbol = axis.extent.as_symbol()) {
      message.emplace_back(", but must equal " + sources_.at(symbol->id).name + ", which is ");
      message.emplace_back(expected);
    } else {
      message.emplace_back(fmt::format(", but must be {} = ", axis.extent));
      message.emplace_back(expected);
      for (std::string_view joint = ", where"; const SizeSymbol& used : symbols_of(axis.extent)) {
        const Axis& source = sources_.at(used.id);
        message.emplace_back(fmt::format("{} {} = ", std::exchange(joint, " and"), used.name));
        message.emplace_back(runtime::Size(source.given));
        message.emplace_back(" is " + source.name);
      }
    }
    plan_.emit_early({std::move(step)});
  }

  PlanBuilder& plan_;
  std::map<int, Axis> sources_;
  std::vector<Axis> dependent_;
};

runtime::State describe_state(const Graph& graph, const State& state, PlanBuilder& plan,
                              InputBinder& binder) {
  const Port& input = graph.inputs[state.input];
  const TensorType& type = graph.type(input.value);
  runtime::State result{.tensor = binder.add(input, type.element,
                                             in_model_order(type.shape, state.outer_axis), "state"),
                        .output_name = graph.outputs[state.output].name,
                        .fresh = plan.new_register(),
                        .outer_axis = static_cast<uint32_t>(state.outer_axis)};

  const Shape first = in_model_order(state.first_shape, state.outer_axis);
  runtime::step::If start{result.fresh, {}, {}};
  for (const runtime::OpenAxis& open : result.tensor.open_axes)
    start.then_steps.push_back({runtime::step::Compute{open.extent, runtime::SizeOp::Add,
                                                       plan.size_of(first[open.axis]), 0}});
  if (!start.then_steps.empty()) plan.emit_early({std::move(start)});
  return result;
}

}  // namespace

std::optional<int64_t> declared_maximum(const Extent& extent) {
  if (!std::ranges::all_of(symbols_of(extent), &SizeSymbol::has_declared_range))
    return std::nullopt;
  return std::max<int64_t>(extent.bounds().max, 0);
}

void add_inputs_and_states(const Graph& graph, PlanBuilder& plan, runtime::Variant& variant) {
  InputBinder binder(plan);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (std::ranges::count(graph.states, i, &State::input) > 0) continue;
    const Value& value = graph.values[graph.inputs[i].value];
    variant.inputs.push_back(
        binder.add(graph.inputs[i], value.type.element, shape_of_port(value), "input"));
  }
  for (const State& state : graph.states)
    variant.states.push_back(describe_state(graph, state, plan, binder));
  binder.require_agreement();
}

void add_outputs(const Graph& graph, PlanBuilder& plan, runtime::Variant& variant) {
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    if (std::ranges::count(graph.states, i, &State::output) > 0) continue;
    const Value& value = graph.values[graph.outputs[i].value];
    const Shape shape = shape_of_port(value);
    runtime::TensorInfo info = describe_port(graph.outputs[i], value.type.element, shape);
    for (runtime::OpenAxis& open : info.open_axes) {
      open.extent = plan.size_of(shape[open.axis]).source();
      open.label = to_string(shape[open.axis]);
    }
    variant.outputs.push_back(std::move(info));
  }
  for (size_t i = 0; const State& state : graph.states) {
    std::vector<runtime::Size>& next = variant.states[i++].next_shape;
    for (const Extent& extent :
         in_model_order(graph.shape(graph.outputs[state.output].value), state.outer_axis))
      next.push_back(plan.size_of(extent));
  }
}

}  // namespace onnxc
