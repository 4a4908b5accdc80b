#include "backends/common/task_access.h"

#include <algorithm>

#include "backends/common/sum_in_blocks.h"
#include "ir/coordinates.h"

namespace onnxc {
namespace {

struct Address {
  Expr offsets;
  Expr inside;
};

/// Locates an element in memory. The padding lanes of a blocked tensor count as in bounds.
Address locate(const Value& value, Coordinates at) {
  if (value.layout.is_blocked()) {
    const int64_t block = value.layout.channel_block;
    // Division rounds toward zero, so channels are first moved up by whole blocks.
    const int64_t blocks_below =
        ceil_div(-std::clamp<int64_t>(at[kChannelAxis].bounds().min, -kMaxElements, 0), block);
    const Expr channel = at[kChannelAxis] + blocks_below * block;
    at[kChannelAxis] = channel / block - blocks_below;
    at.push_back(channel % block);
    if (value.layout.has_batch_inside) std::swap(at[0], at[kChannelAxis]);
  }
  const Shape stored = stored_type(value.type, value.layout).shape;
  return {flatten(at, stored), is_inside(at, stored)};
}

Address locate_in_part(const Value& part, const TaskAccess::IndexMap& index_map, Coordinates at) {
  const Coordinates mapped = index_map(at);
  for (size_t axis = 0; axis < at.size(); ++axis)
    if (mapped[axis] != at[axis]) at[axis] = 0;
  return {locate(part, mapped).offsets, locate(part, at).inside};
}

Buffer buffer_for(std::string name, const Value& value, bool writable) {
  return {std::move(name), value.type.element, stored_type(value.type, value.layout).size(),
          MemorySpace::Argument, writable};
}

}  // namespace

TaskAccess::TaskAccess(KernelBuilder& builder, const Task& task)
    : b_(builder), task_(task), uses_(task.body), math_(builder) {
  for (size_t i = 0; i < task.body.outputs.size(); ++i)
    output_buffers_[task.body.outputs[i].value] = add_argument(
        buffer_for(i == 0 ? "output" : fmt::format("output{}", i), task.result(i), true),
        OutputArgument{i});
}

TaskAccess::TaskAccess(TaskAccess& whole, const Task& stage)
    : b_(whole.b_), task_(stage), whole_(&whole), uses_(stage.body), math_(whole.b_) {}

Expr TaskAccess::load(ValueId value, const Coordinates& at) {
  forget_elements();
  return element_of(value, at);
}

Expr TaskAccess::evaluate(const Node& node, const Coordinates& axes) {
  forget_elements();
  return substitute(node, *node.body(), axes);
}

std::vector<Expr> TaskAccess::evaluate(const Node& node, const std::vector<Expr>& formulas,
                                       const std::vector<Expr>& symbols) {
  forget_elements();
  std::vector<Expr> values;
  values.reserve(formulas.size());
  for (const Expr& formula : formulas) values.push_back(substitute(node, formula, symbols));
  return values;
}

Expr TaskAccess::load_output(const Coordinates& at) {
  const Address address = locate(task_.result(), at);
  return b_.load(output_buffers_.at(task_.body.outputs.front().value), address.offsets,
                 address.inside);
}

void TaskAccess::store(const Coordinates& at, const std::optional<Expr>& anchor_value,
                       const Expr& is_wanted) {
  store_all(at, anchor_value ? std::span(&*anchor_value, 1) : std::span<const Expr>(), is_wanted);
}

void TaskAccess::store_all(const Coordinates& at, std::span<const Expr> anchor_values,
                           const Expr& is_wanted) {
  forget_elements();
  for (size_t i = 0; i < anchor_values.size(); ++i)
    computed_.push_back({task_.anchor()->outputs.at(i), {}, anchor_values[i]});
  for (size_t i = 0; i < task_.body.outputs.size(); ++i) {
    const ValueId value = task_.body.outputs[i].value;
    stored_at_ = at;
    Expr result = element_of(value, at);
    stored_at_.reset();

    const Value& output = task_.result(i);
    if (output.layout.is_blocked())
      result = select(at[kChannelAxis] < output.type.shape[kChannelAxis], result, 0);
    if (whole_ != nullptr) {
      whole_->write(task_.outputs[i], at, result, is_wanted);
    } else {
      write(value, at, result, is_wanted);
    }
  }
}

void TaskAccess::prefetch(ValueId value, const Coordinates& at) {
  if (whole_ == nullptr && uses_.producer(value) == nullptr)
    b_.prefetch(buffer_of(value), locate(task_.body.values[value], at).offsets);
}

void TaskAccess::prefetch_stored(const Coordinates& at) {
  const Value& output = task_.result();
  if (whole_ == nullptr && output.layout.is_blocked())
    b_.prefetch(output_buffers_.at(task_.body.outputs.front().value), locate(output, at).offsets);
  for (const Port& input : task_.body.inputs) {
    const Value& source = task_.body.values[input.value];
    const auto is_map = [](const Node* reader) { return reader->is<Map>(); };
    // In a plain tensor, one line holds too little of a vector of channels to be worth asking for.
    if (source.type.shape == output.type.shape && source.layout.is_blocked() &&
        std::ranges::any_of(uses_.readers(input.value), is_map))
      prefetch(input.value, at);
  }
}

void TaskAccess::remember_elements(const KernelBuilder::Body& body) {
  forget_elements();
  remembers_ = true;
  body();
  remembers_ = false;
}

void TaskAccess::forget_elements() {
  if (!remembers_) computed_.clear();
}

Expr TaskAccess::read(ValueId value, const Coordinates& at) {
  if (whole_ != nullptr) return whole_->load(task_.inputs[position_of(value)], at);
  const Value& source = task_.body.values[value];
  const auto kept = kept_.find(value);
  if (kept == kept_.end()) {
    const Address address = locate(source, at);
    return b_.load(buffer_of(value), address.offsets, address.inside);
  }
  const KeptPart& part = kept->second;
  const Address address = locate_in_part(part.tensor, part.index_map, at);
  if (part.holds_padding) return b_.load(part.buffer, address.offsets);
  // The kept part may extend past the value's end, and holds garbage there. Along an axis that the
  // map changes, a coordinate outside the value may land anywhere, so it must not be loaded.
  const Coordinates mapped = part.index_map(at);
  Expr may_load = address.inside;
  Expr is_element = boolean(true);
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const Expr is_before_end = at[axis] < source.type.shape[axis];
    if (mapped[axis] != at[axis]) {
      may_load = may_load & (at[axis] >= 0) & is_before_end;
    } else if (!always_at_most(part.tensor.type.shape[axis], source.type.shape[axis])) {
      is_element = is_element & is_before_end;
    }
  }
  return select(is_element, b_.load(part.buffer, address.offsets, may_load),
                literal(source.type.element, 0));
}

void TaskAccess::write(ValueId value, const Coordinates& at, const Expr& element,
                       const Expr& is_wanted) {
  const auto kept = kept_.find(value);
  const bool is_kept = kept != kept_.end();
  check(is_kept || output_buffers_.contains(value), "a stage's result is kept or is an output");
  const Address address = is_kept ? locate_in_part(kept->second.tensor, kept->second.index_map, at)
                                  : locate(task_.body.values[value], at);
  b_.store(is_kept ? kept->second.buffer : output_buffers_.at(value), address.offsets, element,
           address.inside & is_wanted);
}

void TaskAccess::keep(ValueId value, const Shape& part, IndexMap index_map, MemorySpace space) {
  const Value& whole = task_.body.values[value];
  const Value tensor{{whole.type.element, part}, whole.layout, std::nullopt};
  const auto [kept, is_new] = kept_.try_emplace(value, KeptPart{{}, tensor, {}});
  check(kept->second.tensor.type == tensor.type, "a kept part keeps its shape");
  kept->second.index_map = std::move(index_map);
  if (!is_new) return;
  Buffer buffer = buffer_for(fmt::format("part{}", kept_.size()), tensor, true);
  buffer.space = space;
  kept->second.buffer = b_.add_buffer(std::move(buffer));
}

void TaskAccess::write_padding(ValueId value, const Coordinates& at) {
  const KeptPart& part = kept_.at(value);
  const Expr offsets = locate_in_part(part.tensor, part.index_map, at).offsets;
  b_.store(part.buffer, offsets, splat(literal(part.tensor.type.element, 0), offsets.lanes()));
}

Expr TaskAccess::element_of(ValueId value, const Coordinates& at) {
  if (const auto supplied = supplied_.find(value); supplied != supplied_.end())
    return select(is_inside(at, task_.body.shape(value)), supplied->second, 0);
  const Node* producer = kept_.contains(value) ? nullptr : uses_.producer(value);
  const bool is_anchor = producer != nullptr && !producer->is<Map>();
  for (const Computed& known : computed_)
    if (known.value == value && (is_anchor || known.at == at)) return known.element;
  check(!is_anchor, "the anchor's value is read only by the store that is given it");

  const Value& source = task_.body.values[value];
  Expr element = literal(source.type.element, 0);
  if (producer != nullptr) {
    const bool is_stored = at == stored_at_ && source.type.shape == task_.result().type.shape;
    element = select(is_stored ? boolean(true) : is_inside(at, source.type.shape),
                     substitute(*producer, *producer->body(), at), element);
  } else if (source.type.size() != 0) {
    element = read(value, at);
  }
  computed_.push_back({value, at, element});
  return element;
}

Expr TaskAccess::substitute(const Node& node, const Expr& formula, const Coordinates& axes) {
  return rewrite(formula,
                 [&](const Expr& expr, const std::vector<Expr>& operands) -> std::optional<Expr> {
                   if (const auto* axis = expr.as<Symbol>()) return axes.at(axis->id);
                   if (const auto* operation = expr.as<Operation>())
                     return math_.expand(operation->op, operands);
                   const auto* wanted = expr.as<Element>();
                   if (wanted == nullptr) return std::nullopt;
                   return element_of(node.inputs[wanted->input], operands);
                 });
}

BufferId TaskAccess::packed(ValueId value, const Extent& size, Packing pack,
                            std::optional<ElementType> element) {
  check(task_.body.values[value].constant.has_value(), "only constants are packed");
  if (whole_ != nullptr)
    return whole_->packed(task_.inputs[position_of(value)], size, std::move(pack), element);
  return add_argument({"weights", element.value_or(task_.body.type(value).element), size},
                      InputArgument{position_of(value), std::move(pack)});
}

BufferId TaskAccess::scratch(const std::string& name, const Extent& offset, const Extent& size,
                             bool writable, ElementType element) {
  const auto [entry, is_new] = scratch_buffers_.try_emplace(offset);
  if (is_new)
    entry->second = add_argument({name, element, size, MemorySpace::Argument, writable},
                                 ScratchArgument{offset});
  return entry->second;
}

BufferId TaskAccess::counters(int64_t count) {
  return add_argument({"counters", ElementType::UInt32, count, MemorySpace::Argument, true},
                      CountersArgument{});
}

BufferId TaskAccess::buffer_of(ValueId input) {
  const auto [entry, is_new] = input_buffers_.try_emplace(input);
  if (is_new) {
    const size_t position = position_of(input);
    entry->second =
        add_argument(buffer_for(fmt::format("input{}", position), task_.body.values[input], false),
                     InputArgument{position, {}});
  }
  return entry->second;
}

BufferId TaskAccess::add_argument(Buffer buffer, LaunchArgument argument) {
  arguments_.push_back(std::move(argument));
  return b_.add_buffer(std::move(buffer));
}

size_t TaskAccess::position_of(ValueId input) const {
  return std::ranges::find(task_.body.inputs, input, &Port::value) - task_.body.inputs.begin();
}

KernelLaunch TaskAccess::finish() {
  Kernel kernel = b_.finish();
  sum_in_blocks(kernel);
  return {std::move(kernel), std::move(arguments_)};
}

}  // namespace onnxc
