#include "runtime/ports.h"

#include <algorithm>

namespace onnxc::runtime {
namespace {

void make_room(Pages& memory, uint64_t bytes) {
  if (bytes > memory.size()) memory.extend_to(with_room_to_grow(bytes));
}

template <typename Pointer>
bool overlap(const Binding<void*>& output, const Binding<Pointer>& other) {
  const uint64_t one = reinterpret_cast<uintptr_t>(output.data);
  const uint64_t two = reinterpret_cast<uintptr_t>(other.data);
  return std::max(one, two) < std::min(one + output.bytes, two + other.bytes);
}

}  // namespace

void refuse_call(const std::string& reason) { throw Error(ErrorKind::InvalidArgument, reason); }

std::string Port::name() const {
  return std::string(name_of(space)) + " " + std::to_string(index) + " ('" + tensor.name + "')";
}

void Port::refuse_size(const Dimensions& shape, uint64_t bytes) const {
  const TensorInfo sized = {tensor.name, tensor.type, shape};
  refuse_call(name() + " is " + spell_type(sized) + ", which takes " +
              std::to_string(byte_size(sized)) + " bytes, but the buffer has " +
              std::to_string(bytes));
}

Ports::Ports(const std::vector<Variant>& variants, Workspace& workspace) : workspace_(workspace) {
  // Address space for bounded outputs is taken now, so that runs within the bounds allocate
  // nothing. A loose bound would exhaust that of a 32-bit process.
  constexpr uint64_t kMostReserved = sizeof(void*) == 8 ? 1 << 30 : 1 << 24;
  for (const Variant& variant : variants) {
    outputs_.resize(std::max(outputs_.size(), variant.outputs.size()));
    for (size_t i = 0; i < variant.outputs.size(); ++i) {
      const TensorInfo& output = variant.outputs[i];
      outputs_[i].shape.reserve(output.shape.size());
      if (const uint64_t most = largest_byte_size(output).value_or(0); variant.plan)
        outputs_[i].memory.extend_to(std::min(most, kMostReserved));
    }
  }
  unbind_all(variants.front());
}

bool Ports::uses_host_memory() const {
  const auto on_host = [](const auto& binding) {
    return binding.location == Location::Host && binding.bytes != 0;
  };
  return std::any_of(bindings_.inputs.begin(), bindings_.inputs.end(), on_host) ||
         std::any_of(bindings_.outputs.begin(), bindings_.outputs.end(), on_host);
}

void Ports::unbind_all(const Variant& variant) {
  bindings_.inputs.assign(variant.inputs.size(), {});
  bindings_.outputs.assign(variant.outputs.size(), {});
  inputs_.clear();
  shapes_.clear();
  for (const TensorInfo& input : variant.inputs) {
    inputs_.push_back({std::nullopt, false, input.shape});
    shapes_.push_back(input.shape);
  }
  for (Output& output : outputs_) {
    output.buffer.reset();
    output.is_owned = false;
  }
}

void Ports::set_input_shape(size_t index, const Dimensions& shape) {
  inputs_[index].shape = shape;
  inputs_[index].has_shape = true;
}

void Ports::bind_input(size_t index, const Binding<const void*>& buffer, ElementType type) {
  Input& input = inputs_[index];
  bindings_.inputs[index] = buffer;
  input.bytes = buffer.bytes;
  if (input.has_shape && byte_size(type, input.shape) != buffer.bytes) input.has_shape = false;
}

void Ports::bind_output(size_t index, const Binding<void*>& buffer) {
  outputs_[index].buffer = buffer;
  outputs_[index].is_owned = false;
}

bool Ports::find_shape(size_t index, const TensorInfo& tensor) {
  const Input& input = inputs_[index];
  Dimensions& shape = shapes_[index];
  shape = input.has_shape ? input.shape : tensor.shape;
  if (input.has_shape || tensor.open_axes.empty()) return true;
  if (!input.bytes || tensor.open_axes.size() > 1) return false;
  int64_t& extent = shape[tensor.open_axes[0].axis] = 1;
  const uint64_t slice_bytes = byte_size(tensor.type, shape).value_or(0);
  if (slice_bytes == 0 || *input.bytes % slice_bytes != 0) return false;
  extent = static_cast<int64_t>(*input.bytes / slice_bytes);
  return true;
}

bool Ports::inputs_fit(const Variant& variant) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Input& input = inputs_[i];
    const TensorInfo& tensor = variant.inputs[i];
    if (!find_shape(i, tensor)) continue;
    if (!takes_shape(tensor, shapes_[i])) return false;
    if (!input.has_shape && input.bytes && input.bytes != byte_size(tensor.type, shapes_[i]))
      return false;
  }
  return true;
}

const std::vector<Dimensions>& Ports::input_shapes(const Variant& variant) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Port port = {variant.inputs[i], Space::Input, i};
    if (!find_shape(i, port.tensor)) {
      const std::optional<uint64_t> bytes = inputs_[i].bytes;
      refuse_call(port.name() + " is " + spell_type(port.tensor) + ", and " +
                  (bytes
                       ? "a buffer of " + std::to_string(*bytes) + " bytes does not tell its shape"
                       : "has neither a buffer nor a shape") +
                  "; call onnxc_executor_set_input_shape, and bind a buffer of that size");
    }
    check_shape(port.tensor, shapes_[i], "input");
  }
  return shapes_;
}

Binding<void*> Ports::buffer_for(size_t index, const Interpreter& interpreter) {
  const Port port = {interpreter.variant().outputs[index], Space::Output, index};
  const auto& [shape, bytes] = interpreter.output(index);
  Output& output = outputs_[index];
  if (output.is_owned) {
    if (bytes > output.memory.size() && holds_input(output.memory)) {
      refuse_call(port.name() + " must grow, but an input lies in its memory; copy that first");
    }
    make_room(output.memory, bytes);
    return {output.memory.data(), Location::Host, bytes};
  }
  if (!output.buffer) {
    if (bytes == 0) return {};
    refuse_call(port.name() +
                " has no buffer; bind one before running, or call onnxc_executor_own_output");
  }
  if (late_output(interpreter.variant(), index) != nullptr) {
    refuse_call("only the run knows the size of " + port.name() +
                ", so it takes no buffer; call onnxc_executor_own_output, and after the run "
                "onnxc_executor_get_output");
  }
  const uint64_t given = output.buffer->bytes;
  if (port.tensor.open_axes.empty() ? given != bytes : given < bytes)
    port.refuse_size(shape, given);
  return {output.buffer->data, output.buffer->location, bytes};
}

// Overlap is judged here rather than when binding: a caller who swaps an input with an output
// passes through a state in which they overlap.
void Ports::complete(const Interpreter& interpreter) {
  const Variant& variant = interpreter.variant();
  const auto input = [&](size_t i) { return Port{variant.inputs[i], Space::Input, i}; };
  const auto output = [&](size_t i) { return Port{variant.outputs[i], Space::Output, i}; };
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& [shape, bytes] = interpreter.input(i);
    const std::optional<uint64_t> given = inputs_[i].bytes;
    if (given.value_or(0) == bytes) continue;
    if (!given) refuse_call(input(i).name() + " has no buffer; bind one before running");
    input(i).refuse_size(shape, *given);
  }
  for (size_t i = 0; i < variant.outputs.size(); ++i) {
    const Binding<void*>& buffer = bindings_.outputs[i] = buffer_for(i, interpreter);
    const auto refuse_overlap = [&](const Port& other) {
      refuse_call(output(i).name() + " overlaps " + other.name() +
                  "; give each output its own memory");
    };
    for (size_t j = 0; j < inputs_.size(); ++j)
      if (overlap(buffer, bindings_.inputs[j])) refuse_overlap(input(j));
    for (size_t j = 0; j < i; ++j)
      if (overlap(buffer, bindings_.outputs[j])) refuse_overlap(output(j));
  }
}

void Ports::collect_outputs(Interpreter& interpreter) {
  for (size_t i = 0; i < bindings_.outputs.size(); ++i) {
    Output& output = outputs_[i];
    const LateOutput* late = late_output(interpreter.variant(), i);
    if (late == nullptr) {
      output.shape = interpreter.output(i).shape;
      output.data = ByteView(bindings_.outputs[i].data, bindings_.outputs[i].bytes);
      continue;
    }
    const BufferRef range = interpreter.measure_late_output(*late, output.shape);
    make_room(output.memory, range.size);
    Pages* buffer = range.size != 0 ? workspace_.host_buffer(range.index) : nullptr;
    if (buffer != nullptr && interpreter.can_replace_arena(*late, output.memory.size())) {
      std::swap(*buffer, output.memory);
      output.lender = range.index;
      output.data = output.memory.view().slice(range.offset, range.size);
      continue;
    }
    if (range.size != 0) interpreter.stream().read(range, output.memory.data());
    output.data = ByteView(output.memory.data(), range.size);
  }
}

void Ports::return_buffers() {
  for (Output& output : outputs_) {
    const std::optional<uint32_t> lender = std::exchange(output.lender, std::nullopt);
    if (!lender) continue;
    Pages& pledge = *workspace_.host_buffer(*lender);
    // A caller may feed one run's output to the next, which must then not write there.
    if (output.memory.size() >= pledge.size() && !holds_input(output.memory))
      std::swap(pledge, output.memory);
  }
}

bool Ports::holds_input(const Pages& memory) const {
  return std::any_of(bindings_.inputs.begin(), bindings_.inputs.end(), [&](const auto& input) {
    return overlap({memory.data(), Location::Host, memory.size()}, input);
  });
}

TensorView Ports::output(size_t index, ElementType type) const {
  return {type, outputs_[index].shape, outputs_[index].data};
}

}  // namespace onnxc::runtime
