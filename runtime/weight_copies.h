#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "runtime/driver.h"

namespace onnxc::runtime {

/// Returns how many copies of `bytes` fill `working_set_bytes`, or 0 if the original alone does.
/// Runs that take such copies in turn find each out of a cache that is smaller than the working
/// set.
uint64_t copies_to_fill(uint64_t working_set_bytes, uint64_t bytes);

/// WeightCopies lays out copies of the weights in one GPU buffer, for timing with a cold cache. A
/// copy holds only the ranges of the weights that one batch reads, since the other variants'
/// would not pass through the cache.
class WeightCopies {
 public:
  /// A range of the weights is given by its offset and size.
  using Range = std::pair<uint64_t, uint64_t>;

  WeightCopies() = default;
  WeightCopies(const Batch& batch, uint64_t working_set_bytes);

  uint64_t count() const { return count_; }
  /// Returns the bytes from the start of one copy to the next.
  uint64_t stride() const { return stride_; }
  uint64_t bytes() const { return count_ * stride_; }
  /// Returns the offset of each range in the first copy.
  const std::map<Range, uint64_t>& offsets() const { return offsets_; }

  /// Tells whether there are copies, and they hold this argument.
  bool holds(const BufferRef& range) const {
    return count_ != 0 && range.space == Space::Weights && range.size != 0;
  }
  /// Returns the offset of a copied argument in the copy that run number `run` reads.
  uint64_t offset_of(const BufferRef& range, uint64_t run) const {
    return run % count_ * stride_ + offsets_.at({range.offset, range.size});
  }

 private:
  std::map<Range, uint64_t> offsets_;
  uint64_t stride_ = 0;
  uint64_t count_ = 0;
};

}  // namespace onnxc::runtime
