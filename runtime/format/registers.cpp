#include "runtime/format/registers.h"

#include <algorithm>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

/// Returns false if the result does not fit.
bool apply(SizeOp op, int64_t a, int64_t b, int64_t& result) {
  switch (op) {
    case SizeOp::Add: return !__builtin_add_overflow(a, b, &result);
    case SizeOp::Subtract: return !__builtin_sub_overflow(a, b, &result);
    case SizeOp::Multiply: return !__builtin_mul_overflow(a, b, &result);
    case SizeOp::FloorDivide:
      if (a == INT64_MIN && b == -1) return false;
      result = b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
      break;
    case SizeOp::Min: result = std::min(a, b); break;
    case SizeOp::Max: result = std::max(a, b); break;
    case SizeOp::Less: result = a < b ? 1 : 0; break;
    case SizeOp::Equal: result = a == b ? 1 : 0; break;
  }
  return true;
}

}  // namespace

void Registers::refuse_negative(int64_t value) {
  throw Error(ErrorKind::InvalidInput, "the inputs lead to the negative size " +
                                           std::to_string(value) + "; check their shapes and data");
}

void Registers::set_extents(const TensorInfo& tensor, const Dimensions& shape) {
  for (const OpenAxis& open : tensor.open_axes) set(open.extent, shape[open.axis]);
}

uint64_t Registers::measure(const TensorInfo& tensor, Dimensions& shape) const {
  shape = tensor.shape;
  for (const OpenAxis& open : tensor.open_axes) shape[open.axis] = (*this)[open.extent];
  if (const std::optional<uint64_t> bytes = byte_size(tensor.type, shape)) return *bytes;
  throw Error(ErrorKind::InvalidInput, "the inputs give '" + tensor.name +
                                           "' the impossible shape [" + join_numbers(shape) +
                                           "]; check their shapes and data");
}

void Registers::execute(const step::Compute& compute) {
  const int64_t a = (*this)[compute.a];
  const int64_t b = (*this)[compute.b];
  if (apply(compute.op, a, b, values_[compute.to.index])) return;
  throw Error(ErrorKind::InvalidInput, std::string("a size overflows 64 bits in ") +
                                           name_of(compute.op) + "(" + join_numbers({a, b}) +
                                           "); use smaller inputs");
}

void Registers::execute(const step::Require& require) const {
  if ((*this)[require.condition] != 0) return;
  std::string message;
  for (const auto& piece : require.message) {
    const auto* text = std::get_if<std::string>(&piece);
    message += text != nullptr ? *text : std::to_string((*this)[std::get<Size>(piece)]);
  }
  throw Error(ErrorKind::InvalidInput, message);
}

void Registers::run_prologue(Reservations& needs) {
  needs.arenas.resize(variant_.arena_bytes.size());
  for (size_t i = 0; i < needs.arenas.size(); ++i) needs.arenas[i] = {variant_.arena_bytes[i], 0};
  needs.scratch_bytes = variant_.thread_scratch_bytes;
  if (variant_.plan) run_prologue(variant_.plan->prologue, needs);
}

void Registers::run_prologue(const std::vector<Step>& steps, Reservations& needs) {
  for (const Step& one : steps) {
    if (const auto* compute = std::get_if<step::Compute>(&one.action)) {
      execute(*compute);
    } else if (const auto* require = std::get_if<step::Require>(&one.action)) {
      execute(*require);
    } else if (const auto* reserve = std::get_if<step::Reserve>(&one.action)) {
      Reservations::Arena& arena = needs.arenas[reserve->arena];
      arena = {std::max(arena.bytes, count(reserve->bytes)),
               std::max(arena.keep, count(reserve->keep))};
    } else if (const auto* branch = std::get_if<step::If>(&one.action)) {
      run_prologue((*this)[branch->condition] != 0 ? branch->then_steps : branch->else_steps,
                   needs);
    } else {
      needs.scratch_bytes =
          std::max(needs.scratch_bytes, count(std::get<step::ReserveScratch>(one.action).bytes));
    }
  }
}

Registers registers_at(const Variant& variant, const std::vector<Dimensions>& shapes,
                       Reservations* needs) {
  Registers registers(variant);
  const std::vector<TensorInfo> tensors = inputs_and_states(variant);
  for (size_t i = 0; i < shapes.size(); ++i) {
    check_shape(tensors.at(i), shapes[i], i < variant.inputs.size() ? "input" : "state");
    registers.set_extents(tensors[i], shapes[i]);
  }
  for (const State& state : variant.states)
    registers.set(state.fresh, shapes.size() < tensors.size() ? 1 : 0);
  Reservations ignored;
  registers.run_prologue(needs != nullptr ? *needs : ignored);
  return registers;
}

std::vector<Dimensions> typical_shapes(const Variant& variant) {
  std::vector<Dimensions> shapes;
  for (const TensorInfo& tensor : inputs_and_states(variant)) {
    Dimensions& shape = shapes.emplace_back(tensor.shape);
    for (const OpenAxis& open : tensor.open_axes) shape[open.axis] = open.typical;
  }
  return shapes;
}

std::vector<TensorInfo> inputs_and_states(const Variant& variant) {
  std::vector<TensorInfo> tensors = variant.inputs;
  for (const State& state : variant.states) tensors.push_back(state.tensor);
  return tensors;
}

}  // namespace onnxc::runtime
