#include "driver/artifact/tensor_info.h"

#include <algorithm>

#include "ir/printer.h"

namespace onnxc {

// The compiler and the runtime both spell element types as numpy does, so names convert them.

runtime::TensorInfo to_tensor_info(std::string name, const Value& value) {
  const auto& names = runtime::kElementTypeNames;
  const auto type = static_cast<runtime::ElementType>(
      std::ranges::find(names, to_string(value.type.element)) - names.begin());
  runtime::TensorInfo info{std::move(name), type, {}};
  const Shape shape = is_row_major(value.type, value.layout)
                          ? value.type.shape
                          : stored_type(value.type, value.layout).shape;
  for (const Extent& extent : shape) {
    const Interval bounds = extent.bounds();
    if (extent.is_open())
      info.open_axes.push_back(
          {.axis = static_cast<uint32_t>(info.shape.size()),
           .label = to_string(extent),
           .min = std::max<int64_t>(bounds.min, 0),
           .max = bounds.max < kLargestOpenExtent ? bounds.max : runtime::kUnbounded,
           .typical = extent.typical()});
    info.shape.push_back(extent.is_open() ? runtime::kOpenExtent : extent.fixed());
  }
  return info;
}

TensorType to_tensor_type(const runtime::TensorInfo& info) {
  for (const ElementType type : kTensorElementTypes)
    if (to_string(type) == runtime::name_of(info.type)) return {type, to_shape(info.shape)};
  throw UserError(
      "the tensor {} is {}, which this onnxc cannot handle; use the one that built the artifact",
      quote(info.name), runtime::name_of(info.type));
}

Tensor to_tensor(const runtime::HostTensor& tensor) {
  const auto bytes = std::as_bytes(std::span(tensor.data));
  return {to_tensor_type(tensor.info), Bytes(bytes.begin(), bytes.end())};
}

runtime::HostTensor to_host_tensor(std::string name, const Tensor& tensor) {
  const runtime::ByteView bytes(tensor.bytes().data(), tensor.bytes().size());
  return {to_tensor_info(std::move(name), {tensor.type()}), {bytes.begin(), bytes.end()}};
}

}  // namespace onnxc
