#include "frontend/onnx_value.h"

namespace onnxc {

std::vector<ValueId> tensors_in(std::span<const OnnxValue> values) {
  std::vector<ValueId> tensors;
  for (const OnnxValue& value : values) {
    if (const auto* tensor = std::get_if<ValueId>(&value)) tensors.push_back(*tensor);
    if (const auto* items = std::get_if<Sequence>(&value))
      tensors.insert(tensors.end(), items->begin(), items->end());
  }
  return tensors;
}

}  // namespace onnxc
