#pragma once

#include <string>

#include "runtime/format/manifest.h"
#include "runtime/support/bytes.h"

namespace onnxc::runtime {

/// A HostTensor's data is dense, row-major and little-endian.
struct HostTensor {
  TensorInfo info;
  Bytes data;
};

/// Reads the content of a numpy file, of any version, byte order and axis order. Throws `Error`.
HostTensor parse_npy(ByteView file);

/// Returns the bytes that precede the tensor's data in a .npy file.
std::string npy_header(const TensorInfo& tensor);

}  // namespace onnxc::runtime
