#include "frontend/ops/control_flow.h"

namespace onnxc {

ValueId tensor_of(const OnnxValue& value, std::string_view role) {
  require(std::holds_alternative<ValueId>(value), "{} must be a tensor", role);
  return std::get<ValueId>(value);
}

ValueId condition_of(OpBuilder& b, const OnnxValue& value) {
  const ValueId condition = tensor_of(value, "the condition");
  const TensorType type = b.type(condition);
  require(type.element == ElementType::Bool && is_equal(type.size(), 1) != 0,
          "the condition must be one boolean, but is {}", to_string(type));
  b.require(is_equal(type.size(), 1),
            {"the condition must be one boolean, but has the shape {}", type.shape});
  return b.reshape(condition, {});
}

Extent truth_of(OpContext& op, ValueId condition) {
  if (const std::optional<Tensor> known = op.if_known(condition)) return known->at(0).integer();
  return op.b.size_of(op.b.read(condition, {}), {"condition", {0, 1}, 1});
}

Subgraph read_subgraph(OpContext& op, std::string_view name, int64_t outputs) {
  Subgraph graph = op.attribute<Subgraph>(name);
  require(std::ssize(graph->outputs) == outputs, "{} must have {} outputs, but has {}", name,
          outputs, graph->outputs.size());
  return graph;
}

OnnxValues regrouped(OnnxValues pattern, std::span<const ValueId> tensors) {
  auto next = tensors.begin();
  for (OnnxValue& value : pattern) {
    if (auto* tensor = std::get_if<ValueId>(&value)) *tensor = *next++;
    if (auto* items = std::get_if<Sequence>(&value))
      for (ValueId& item : *items) item = *next++;
  }
  return pattern;
}

bool are_grouped_alike(const OnnxValue& a, const OnnxValue& b) {
  return a.index() == b.index() && tensors_in({&a, 1}).size() == tensors_in({&b, 1}).size();
}

Extent size_for_either(OpContext& op, const Extent& a, const Extent& b) {
  const Interval both = hull(a.bounds(), b.bounds());
  return op.b.new_size(
      {.name = op.size_name("extent"),
       .bounds = {std::max<int64_t>(both.min, 0), std::min(both.max, kMaxElements)},
       .typical = std::max(a.typical(), b.typical())});
}

OperatorFamily control_flow_operators() {
  return {
      "Control flow",
      {
          {"If", 1, if_then_else,
           "If the branches differ in rank, the run must take the one that the later nodes allow"},
          {"Loop", 1, loop,
           "A loop that grows a sequence is unrolled, and needs a known count of at most 10,000 "
           "trips"},
          {"Scan", 8, scan},
          {"SequenceMap", 17, sequence_map},
      }};
}

}  // namespace onnxc
