#include "driver/artifact/tensor_info.h"

#include <algorithm>

#include "ir/printer.h"

namespace onnxc {

// The compiler and the runtime both spell element types as numpy does, so names convert them.

runtime::TensorInfo to_tensor_info(std::string name, const Value& value) {
  const auto& names = runtime::kElementTypeNames;
  const auto type = static_cast<runtime::ElementType>(
      std::ranges::find(names, to_string(value.type.element)) - names.begin());
  return {std::move(name), type,
          is_row_major(value.type, value.layout) ? value.type.shape
                                                 : stored_type(value.type, value.layout).shape};
}

TensorType to_tensor_type(const runtime::TensorInfo& info) {
  for (const ElementType type : kTensorElementTypes)
    if (to_string(type) == runtime::name_of(info.type)) return {type, info.shape};
  throw UserError(
      "the tensor {} is {}, which this onnxc cannot handle; use the one that built the artifact",
      quote(info.name), runtime::name_of(info.type));
}

}  // namespace onnxc
