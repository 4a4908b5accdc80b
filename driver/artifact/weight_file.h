#pragma once

#include <unordered_map>
#include <vector>

#include "ir/tensor.h"
#include "runtime/support/bytes.h"

namespace onnxc {

/// Gathers weights.bin: blobs in the order of their first use, each stored once however often its
/// content recurs.
class WeightFile {
 public:
  /// The offset of the tensor's bytes.
  uint64_t add(const Tensor& tensor);

  runtime::Bytes finish();

 private:
  struct Blob {
    Tensor tensor;
    uint64_t offset;
  };

  std::vector<Blob> blobs_;
  std::unordered_multimap<uint64_t, size_t> by_checksum_;
  uint64_t size_ = 0;
};

}  // namespace onnxc
