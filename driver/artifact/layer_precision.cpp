#include "driver/artifact/layer_precision.h"

#include <fmt/format.h>

#include <algorithm>

namespace onnxc {
namespace {

std::vector<ElementType> factor_types(const Graph& body) {
  std::vector<ElementType> types;
  for (const Node& node : body.nodes)
    if (node.is<Conv>() || node.is<MatMul>())
      for (ValueId factor : node.inputs) types.push_back(body.type(factor).element);
  // Such factors are bytes, less their zero points.
  std::ranges::replace(types, ElementType::Int16, ElementType::Int8);
  return types;
}

/// Of its tensors, or if none is real, of its expressions.
std::vector<ElementType> real_types(const Graph& body) {
  std::vector<ElementType> types;
  for (ValueId id : body.value_ids())
    if (is_float(body.type(id).element)) types.push_back(body.type(id).element);
  if (!types.empty()) return types;
  for (const Node& node : body.nodes) {
    if (node.body() == nullptr) continue;
    for (const Expr& expr : post_order(*node.body()))
      if (is_float(expr.element())) types.push_back(expr.element());
  }
  return types;
}

}  // namespace

std::string precision_of(const Task& task) {
  std::vector<ElementType> types = factor_types(task.body);
  if (types.empty()) types = real_types(task.body);
  if (types.empty()) types = {task.result().type.element};
  const ElementType narrowest = std::ranges::min(types, {}, byte_size);
  if (narrowest == ElementType::Bool) return "bool";
  return fmt::format("{}{}", is_float(narrowest) ? "fp" : "int", 8 * byte_size(narrowest));
}

}  // namespace onnxc
