#include "driver/artifact/weight_file.h"

#include "ir/kernel.h"
#include "runtime/support/checksum.h"

namespace onnxc {
namespace {

runtime::ByteView view_of(const Tensor& tensor) {
  return {tensor.bytes().data(), tensor.bytes().size()};
}

}  // namespace

uint64_t WeightFile::add(const Tensor& tensor) {
  const uint64_t checksum = runtime::checksum(view_of(tensor));
  for (auto [entry, end] = by_checksum_.equal_range(checksum); entry != end; ++entry) {
    const Blob& blob = blobs_[entry->second];
    if (view_of(blob.tensor).text() == view_of(tensor).text()) return blob.offset;
  }
  by_checksum_.emplace(checksum, blobs_.size());
  blobs_.push_back({tensor, runtime::round_up(size_, kBufferAlignment)});
  size_ = blobs_.back().offset + tensor.bytes().size();
  return blobs_.back().offset;
}

runtime::Bytes WeightFile::finish() {
  runtime::Bytes file;
  file.reserve(size_);
  for (Blob& stored : blobs_) {
    // Each tensor is freed once it is copied, so the weights are not held twice.
    const Blob blob = std::move(stored);
    file.resize(blob.offset);
    file.insert(file.end(), view_of(blob.tensor).begin(), view_of(blob.tensor).end());
  }
  return file;
}

}  // namespace onnxc
