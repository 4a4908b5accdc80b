#include "runtime/format/manifest.h"

#include <algorithm>

#include "runtime/support/error.h"
#include "runtime/support/random_seed.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

std::string spell_bounds(const OpenAxis& open) {
  return std::to_string(open.min) + ".." + (open.max != kUnbounded ? std::to_string(open.max) : "");
}

bool has_fixed_extents(const TensorInfo& tensor, const std::vector<int64_t>& shape) {
  return std::equal(tensor.shape.begin(), tensor.shape.end(), shape.begin(), shape.end(),
                    [](int64_t own, int64_t given) { return own == kOpenExtent || own == given; });
}

/// Returns the first open axis whose extent in `shape` is out of bounds, or null.
const OpenAxis* axis_out_of_bounds(const TensorInfo& tensor, const std::vector<int64_t>& shape) {
  for (const OpenAxis& open : tensor.open_axes)
    if (shape[open.axis] < open.min || shape[open.axis] > open.max) return &open;
  return nullptr;
}

template <typename... Kinds>
bool has_step(const Variant& variant) {
  bool found = false;
  if (variant.plan) {
    for_each_step(variant.plan->steps, [&](const Step& one) {
      found = found || (std::holds_alternative<Kinds>(one.action) || ...);
    });
  }
  return found;
}

}  // namespace

void reject_as_invalid(const std::string& reason) {
  throw Error(ErrorKind::InvalidArtifact, std::string(kManifestName) + " is invalid: " + reason);
}

size_t element_bytes(ElementType type) {
  switch (type) {
    case ElementType::Bool:
    case ElementType::Int8:
    case ElementType::UInt8: return 1;
    case ElementType::Int16:
    case ElementType::UInt16:
    case ElementType::Float16: return 2;
    case ElementType::Int32:
    case ElementType::UInt32:
    case ElementType::Float32: return 4;
    case ElementType::Int64:
    case ElementType::UInt64:
    case ElementType::Float64: return 8;
  }
  reject_as_invalid("unknown element type");
}

std::optional<uint64_t> byte_size(ElementType type, const std::vector<int64_t>& shape) {
  const int64_t least = shape.empty() ? 1 : *std::min_element(shape.begin(), shape.end());
  if (least < 0) return std::nullopt;
  if (least == 0) return 0;
  auto size = static_cast<int64_t>(element_bytes(type));
  for (const int64_t extent : shape)
    if (__builtin_mul_overflow(size, extent, &size)) return std::nullopt;
  return size;
}

uint64_t byte_size(const TensorInfo& tensor) {
  if (const std::optional<uint64_t> bytes = byte_size(tensor.type, tensor.shape)) return *bytes;
  const bool negative = *std::min_element(tensor.shape.begin(), tensor.shape.end()) < 0;
  reject_as_invalid("tensor '" + tensor.name +
                    (negative ? "' has a negative extent" : "' is too large"));
}

std::optional<uint64_t> largest_byte_size(const TensorInfo& tensor) {
  auto size = static_cast<int64_t>(element_bytes(tensor.type));
  auto open = tensor.open_axes.begin();
  for (const int64_t extent : tensor.shape) {
    const int64_t most = extent == kOpenExtent ? (open++)->max : extent;
    if (most == kUnbounded || __builtin_mul_overflow(size, most, &size)) return std::nullopt;
  }
  return size;
}

bool takes_shape(const TensorInfo& tensor, const std::vector<int64_t>& shape) {
  return has_fixed_extents(tensor, shape) && axis_out_of_bounds(tensor, shape) == nullptr &&
         byte_size(tensor.type, shape).has_value();
}

void check_shape(const TensorInfo& tensor, const std::vector<int64_t>& shape, const char* noun) {
  if (takes_shape(tensor, shape)) return;
  std::string reason = "its size overflows 64 bits";
  if (!has_fixed_extents(tensor, shape)) {
    reason = "it is " + spell_type(tensor);
  } else if (const OpenAxis* open = axis_out_of_bounds(tensor, shape)) {
    reason = "axis " + std::to_string(open->axis) +
             (open->label.empty() ? "" : " (" + open->label + ")") + " must " +
             (open->max == kUnbounded ? "be at least " + std::to_string(open->min)
                                      : "lie in " + spell_bounds(*open));
  }
  throw Error(ErrorKind::InvalidArgument, std::string("the ") + noun + " '" + tensor.name +
                                              "' cannot have the shape [" + join_numbers(shape) +
                                              "]: " + reason);
}

std::string spell_type(const TensorInfo& tensor) {
  std::vector<std::string> extents;
  extents.reserve(tensor.shape.size());
  for (const int64_t extent : tensor.shape) extents.push_back(std::to_string(extent));
  for (const OpenAxis& open : tensor.open_axes) {
    std::string& text = extents[open.axis] = open.label;
    if (open.max != kUnbounded || open.min > 1)
      text += (text.empty() ? "" : "=") + spell_bounds(open);
    if (text.empty()) text = "?";
  }
  return std::string(name_of(tensor.type)) + "[" + join(extents) + "]";
}

std::string spell_range(const BufferRef& range) {
  return std::to_string(range.size) + " bytes at offset " + std::to_string(range.offset) + " of " +
         name_of(range.space) + " " + std::to_string(range.index);
}

bool draws_random_numbers(const Variant& variant) {
  return !variant.inputs.empty() && variant.inputs.back().name == RandomSeed::kInputName;
}

std::vector<TensorInfo> callers_inputs(const Variant& variant) {
  return {variant.inputs.begin(), variant.inputs.end() - (draws_random_numbers(variant) ? 1 : 0)};
}

bool is_straight(const Variant& variant) {
  return !has_step<step::Read, step::Check, step::Reserve, step::ReserveScratch, step::Copy,
                   step::While>(variant);
}

bool needs_host(const Variant& variant) {
  return has_step<step::Read, step::Check, step::Reserve>(variant) || !variant.states.empty() ||
         (variant.plan && !variant.plan->late_outputs.empty());
}

const LateOutput* late_output(const Variant& variant, size_t output) {
  if (!variant.plan) return nullptr;
  for (const LateOutput& late : variant.plan->late_outputs)
    if (late.output == output) return &late;
  return nullptr;
}

void for_each_step(const std::vector<Step>& steps, const std::function<void(const Step&)>& visit) {
  for (const Step& one : steps) {
    visit(one);
    if (const auto* branch = std::get_if<step::If>(&one.action)) {
      for_each_step(branch->then_steps, visit);
      for_each_step(branch->else_steps, visit);
    } else if (const auto* loop = std::get_if<step::While>(&one.action)) {
      for_each_step(loop->body, visit);
    }
  }
}

}  // namespace onnxc::runtime
