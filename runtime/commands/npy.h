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

/// An NpyHeader says how a .npy file stores its tensor.
struct NpyHeader {
  TensorInfo info;
  size_t bytes = 0;  ///< The data starts this far into the file.
  bool is_column_major = false;
  bool is_big_endian = false;
};

/// Reads the header at the start of a numpy file that has `file_bytes` in all. Throws `Error`.
NpyHeader parse_npy_header(ByteView start, uint64_t file_bytes);

/// `stored` must have exactly the bytes that the header calls for.
HostTensor decode_npy(const NpyHeader& header, ByteView stored);

/// Reads the content of a numpy file, of any version, byte order and axis order. Throws `Error`.
HostTensor parse_npy(ByteView file);

/// Returns the bytes that precede the tensor's data in a .npy file.
std::string npy_header(const TensorInfo& tensor);

}  // namespace onnxc::runtime
