#pragma once

#include <unordered_map>
#include <vector>

#include "ir/tensor.h"
#include "runtime/support/bytes.h"

namespace onnxc {

/// Gathers weights.bin. Tensors lie in the order of their first use, and equal ones are stored
/// once.
class WeightFile {
 public:
  /// Adds the tensor unless its bytes are there already, and returns their offset in the file.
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
