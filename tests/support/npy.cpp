#include "tests/support/npy.h"

#include "driver/artifact/tensor_info.h"
#include "runtime/commands/npy.h"
#include "runtime/support/error.h"

namespace onnxc {

Tensor parse_npy(std::string_view file) {
  try {
    const runtime::HostTensor tensor = runtime::parse_npy({file.data(), file.size()});
    return Tensor::from(to_tensor_type(tensor.info), tensor.data);
  } catch (const runtime::Error& error) {
    throw UserError("{}", error.what());
  }
}

std::string to_npy(const Tensor& tensor) {
  return runtime::npy_header(to_tensor_info("", {tensor.type()}))
      .append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
}

}  // namespace onnxc
