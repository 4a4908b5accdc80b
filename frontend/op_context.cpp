#include "frontend/op_context.h"

#include <algorithm>

#include "frontend/limits.h"
#include "ir/coordinates.h"
#include "ir/match.h"

namespace onnxc {
namespace {

bool is_among(ElementType type, Types types) {
  switch (types) {
    case Types::Any: return true;
    case Types::Number: return type != ElementType::Bool;
    case Types::Float: return is_float(type);
    case Types::Integer: return !is_float(type) && type != ElementType::Bool;
    case Types::Bool: return type == ElementType::Bool;
  }
  throw InternalError("unknown set of types");
}

std::string_view describe(Types types) {
  switch (types) {
    case Types::Any: return "elements";
    case Types::Number: return "numbers";
    case Types::Float: return "floating-point numbers";
    case Types::Integer: return "integers";
    case Types::Bool: return "booleans";
  }
  throw InternalError("unknown set of types");
}

template <typename T>
constexpr std::string_view kKindName = "of another kind";
template <>
constexpr std::string_view kKindName<int64_t> = "an integer";
template <>
constexpr std::string_view kKindName<float> = "a float";
template <>
constexpr std::string_view kKindName<std::string> = "a string";
template <>
constexpr std::string_view kKindName<Integers> = "a list of integers";
template <>
constexpr std::string_view kKindName<std::vector<float>> = "a list of floats";
template <>
constexpr std::string_view kKindName<std::vector<std::string>> = "a list of strings";
template <>
constexpr std::string_view kKindName<StoredTensor> = "a tensor";
template <>
constexpr std::string_view kKindName<Subgraph> = "a graph";

}  // namespace

OpContext::OpContext(Region& region, const OnnxNode& node, Operands operands, NodeSite site)
    : b(region.b),
      region_(region),
      known_(region.known),
      checks_(region.checks),
      node_(node),
      operands_(std::move(operands)),
      site_(std::move(site)) {}

bool OpContext::is_output_used(int position) const {
  return position < output_count() && site_.used_values.contains(node_.outputs[position]);
}

bool OpContext::has_input(int position) const {
  return position < std::ssize(operands_) && operands_[position].has_value();
}

OnnxValue OpContext::any_input(int position) {
  require(has_input(position), "input {} is missing", position);
  read_inputs_.insert(position);
  return *operands_[position];
}

Sequence OpContext::sequence(int position) {
  OnnxValue given = any_input(position);
  require(std::holds_alternative<Sequence>(given), "{} must be a sequence",
          describe_input(position));
  return std::get<Sequence>(std::move(given));
}

ValueId OpContext::input(int position, Types types) {
  const OnnxValue given = any_input(position);
  require(std::holds_alternative<ValueId>(given), "{} must be a tensor", describe_input(position));
  const ValueId value = std::get<ValueId>(given);
  const ElementType type = b.type(value).element;
  require(is_among(type, types), "{} must hold {}, but holds {}", describe_input(position),
          describe(types), to_string(type));
  return value;
}

ValueId OpContext::input_like(int position, ValueId other) {
  const ValueId value = input(position);
  const ElementType expected = b.type(other).element;
  const ElementType found = b.type(value).element;
  require(found == expected, "{} must hold {} like the other operand, but holds {}",
          describe_input(position), to_string(expected), to_string(found));
  return value;
}

ValueId OpContext::scalar_like(int position, ValueId other) {
  const ValueId value = input_like(position, other);
  b.equate(b.type(value).size(), 1,
           {"{} must be a scalar, but has the shape {}", describe_input(position), b.shape(value)});
  return b.reshape(value, {});
}

ValueId OpContext::image(int position, Types types) {
  const ValueId value = input(position, types);
  require(b.type(value).rank() >= kFirstSpatialAxis,
          "{} must have a batch axis and a channel axis, but has the shape {}",
          describe_input(position), to_string(b.shape(value)));
  return value;
}

std::vector<ValueId> OpContext::all_inputs(Types types) {
  std::vector<ValueId> values = {input(0, types)};
  for (int position = 1; position < std::ssize(operands_); ++position)
    values.push_back(input_like(position, values[0]));
  return values;
}

std::optional<Tensor> OpContext::if_known(ValueId value) {
  known_.fold_new_nodes();
  if (!known_.is_known(value)) return std::nullopt;
  return known_.value_of(value);
}

Tensor OpContext::known_input(int position, Types types) {
  const ValueId value = input(position, types);
  try {
    return known_.value_of(value);
  } catch (const Unsupported& error) {
    std::throw_with_nested(Unsupported("{} must be known at compile time, but {}",
                                       describe_input(position), error.what()));
  } catch (const OpenExtentError& error) {
    throw OpenExtentError("{} must be known at compile time, but {}", describe_input(position),
                          error.what());
  }
}

Integers OpContext::known_integers(int position) {
  const Tensor tensor = known_input(position, Types::Integer);
  require(tensor.type().rank() <= 1, "{} must be a list, but has the shape {}",
          describe_input(position), to_string(tensor.shape()));
  Integers integers(tensor.size());
  for (int64_t i = 0; i < std::ssize(integers); ++i) integers[i] = tensor.at(i).integer();
  return integers;
}

Scalar OpContext::known_scalar(int position, Types types) {
  const Tensor tensor = known_input(position, types);
  require(tensor.size() == 1, "{} must be a scalar, but has the shape {}", describe_input(position),
          to_string(tensor.shape()));
  return tensor.at(0);
}

std::vector<Expr> OpContext::elements_of(int position) {
  const ValueId value = input(position);
  known_.fold_new_nodes();
  std::optional<Tensor> known;
  if (known_.is_known(value)) known = known_input(position, Types::Any);
  const TensorType type = b.type(value);
  const int64_t count = type.size().fixed();
  require_part_count(count);
  std::vector<Expr> elements;
  elements.reserve(count);
  for (int64_t offset = 0; offset < count; ++offset)
    elements.push_back(known ? literal(type.element, known->at(offset))
                             : known_.traced(b.read(value, unflatten(offset, type.shape))));
  return elements;
}

std::vector<Expr> OpContext::entries(int position, Types types) {
  const Shape shape = b.shape(input(position, types));
  require(shape.size() <= 1, "{} must be a list, but has the shape {}", describe_input(position),
          to_string(shape));
  return elements_of(position);
}

Expr OpContext::entry(int position, Types types) {
  scalar_like(position, input(position, types));
  return elements_of(position)[0];
}

Shape OpContext::extents(int position) {
  Shape shape;
  for (const Expr& number : entries(position))
    shape.push_back(b.size_of(number, {fmt::format("extent{}", shape.size())}));
  return b.valid(std::move(shape));
}

std::optional<std::vector<Expr>> OpContext::attribute_or_entries(std::string_view name,
                                                                 int position, int moved_in) {
  if (opset() >= moved_in)
    return has_input(position) ? std::optional(entries(position)) : std::nullopt;
  const std::optional<Integers> given = optional_attribute<Integers>(name);
  if (!given) return std::nullopt;
  std::vector<Expr> numbers;
  for (const int64_t number : *given) numbers.push_back(literal(ElementType::Int64, number));
  return numbers;
}

void OpContext::check_indices(ValueId indices, IndexRule rule) {
  checks_.add(b, {full_name(), node_.op_type}, indices, std::move(rule));
}

std::string OpContext::size_name(std::string_view role) const {
  return fmt::format("{}.{}", plain_name(full_name()), role);
}

OnnxValues OpContext::inline_subgraph(const OnnxGraph& graph, const OnnxValues& arguments,
                                      Region* into) const {
  require(graph.inputs.size() == arguments.size(), "its subgraph must take {} inputs, but takes {}",
          arguments.size(), graph.inputs.size());
  return site_.inline_subgraph(graph, {arguments.begin(), arguments.end()},
                               into != nullptr ? *into : region_);
}

template <typename T>
std::optional<T> OpContext::optional_attribute(std::string_view name) {
  const Attribute* attribute = find_attribute(name);
  if (attribute == nullptr) return std::nullopt;
  if (const T* value = std::get_if<T>(attribute)) return *value;
  throw UserError("the attribute {} must be {}, but is {}", quote(name), kKindName<T>,
                  match(*attribute, []<typename Found>(const Found&) { return kKindName<Found>; }));
}

template std::optional<int64_t> OpContext::optional_attribute(std::string_view);
template std::optional<float> OpContext::optional_attribute(std::string_view);
template std::optional<std::string> OpContext::optional_attribute(std::string_view);
template std::optional<Integers> OpContext::optional_attribute(std::string_view);
template std::optional<std::vector<float>> OpContext::optional_attribute(std::string_view);
template std::optional<std::vector<std::string>> OpContext::optional_attribute(std::string_view);
template std::optional<StoredTensor> OpContext::optional_attribute(std::string_view);
template std::optional<Subgraph> OpContext::optional_attribute(std::string_view);

int64_t OpContext::integer(std::string_view name, int64_t otherwise) {
  return optional_attribute<int64_t>(name).value_or(otherwise);
}

float OpContext::floating(std::string_view name, float otherwise) {
  return optional_attribute<float>(name).value_or(otherwise);
}

bool OpContext::flag(std::string_view name, bool otherwise) {
  return integer(name, otherwise ? 1 : 0) != 0;
}

std::string_view OpContext::choice(std::string_view name,
                                   std::initializer_list<std::string_view> choices) {
  const std::optional<std::string> given = optional_attribute<std::string>(name);
  if (!given) return *choices.begin();
  const auto* found = std::ranges::find(choices, *given);
  if (found != choices.end()) return *found;
  throw Unsupported("{} is {}, and only these are supported: {}", name, quote(*given),
                    quote_list({choices.begin(), choices.end()}));
}

std::optional<Integers> OpContext::attribute_or_input(std::string_view name, int position,
                                                      int moved_in) {
  if (opset() < moved_in) return optional_attribute<Integers>(name);
  if (!has_input(position)) return std::nullopt;
  return known_integers(position);
}

void OpContext::pass_on_narrow_type(const OnnxValues& results) {
  // The results of a subgraph have their types already.
  const auto is_subgraph = [](const auto& entry) {
    return std::holds_alternative<Subgraph>(entry.second);
  };
  if (std::ranges::any_of(node_.attributes, is_subgraph)) return;
  OnnxValues given;
  for (const std::optional<OnnxValue>& operand : operands_)
    if (operand) given.push_back(*operand);
  const std::vector<ValueId> operands = tensors_in(given);
  const auto element_of = [&](ValueId value) { return b.type(value).element; };
  for (const ValueId result : tensors_in(results)) {
    const auto first = std::ranges::find(operands, element_of(result), element_of);
    if (narrow_result_) {
      b.as_narrow(result, *narrow_result_);
    } else if (first != operands.end()) {
      b.typed_like(*first, result);
    }
  }
}

void OpContext::require_all_read() const {
  for (const auto& [name, value] : node_.attributes)
    if (!read_attributes_.contains(name))
      throw Unsupported("the attribute {} is not supported in opset {}", quote(name), opset());
  for (int position = 0; position < std::ssize(operands_); ++position)
    if (has_input(position) && !read_inputs_.contains(position))
      throw Unsupported("{} is not supported in opset {}", describe_input(position), opset());
}

const Attribute* OpContext::find_attribute(std::string_view name) {
  const auto entry = node_.attributes.find(name);
  if (entry == node_.attributes.end()) return nullptr;
  read_attributes_.insert(entry->first);
  return &entry->second;
}

std::string OpContext::describe_input(int position) const {
  return fmt::format("input {} ({})", position, quote(node_.inputs[position]));
}

}  // namespace onnxc
