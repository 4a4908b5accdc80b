#pragma once

#include <string>

#include "runtime/format/manifest.h"
#include "runtime/support/bytes.h"

namespace onnxc::runtime {

/// Dense, row-major and little-endian.
struct HostTensor {
  TensorInfo info;
  Bytes data;
};

/// Reads the content of a numpy file, of any version, byte order and axis order. Throws `Error`.
HostTensor parse_npy(ByteView file);

/// What a numpy file holds before the tensor's bytes.
std::string npy_header(const TensorInfo& tensor);

}  // namespace onnxc::runtime
