#include "driver/artifact/layer_precision.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/block_product.h"

namespace onnxc {
namespace {

std::vector<ElementType> operand_types(const Graph& body) {
  std::vector<ElementType> types;
  for (const Node& node : body.nodes)
    if (node.is<Conv>() || node.is<MatMul>())
      for (ValueId operand : node.inputs) types.push_back(body.type(operand).element);
  // An Int16 operand is a byte from which its zero point was subtracted, so it counts as int8.
  std::ranges::replace(types, ElementType::Int16, ElementType::Int8);
  return types;
}

/// Returns the floating-point types of the body's tensors, or if there are none, of its
/// expressions. Packed scales do not count, since they are narrow only where that is exact.
std::vector<ElementType> float_types(const Graph& body) {
  std::vector<ElementType> types;
  for (ValueId id : body.value_ids())
    if (is_float(body.type(id).element) && !body.values[id].is_packed)
      types.push_back(body.type(id).element);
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
  if (task.anchor() != nullptr && as_block_product(task.body, Uses(task.body), *task.anchor()))
    return "int8";
  for (const Node& node : task.body.nodes)
    if (const FactorRounding rounding = rounding_of(node); rounding != FactorRounding::None)
      return rounding == FactorRounding::Tf32 ? "tf32" : "fp16";
  std::vector<ElementType> types = operand_types(task.body);
  if (types.empty()) types = float_types(task.body);
  if (types.empty()) types = {task.result().type.element};
  const ElementType narrowest = std::ranges::min(types, {}, byte_size);
  if (narrowest == ElementType::Bool) return "bool";
  return fmt::format("{}{}", is_float(narrowest) ? "fp" : "int", 8 * byte_size(narrowest));
}

}  // namespace onnxc
