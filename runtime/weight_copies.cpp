#include "runtime/weight_copies.h"

#include "runtime/support/bytes.h"

namespace onnxc::runtime {
namespace {

/// A copied range starts as far into a block of this size as the original, so that kernels meet the
/// same alignment and touch as many cache lines.
constexpr uint64_t kBlockBytes = 256;

}  // namespace

uint64_t copies_to_fill(uint64_t working_set_bytes, uint64_t bytes) {
  return bytes == 0 || working_set_bytes <= bytes ? 0 : (working_set_bytes - 1) / bytes + 1;
}

WeightCopies::WeightCopies(const Batch& batch, uint64_t working_set_bytes) {
  for (const Operand& operand : batch.operands) {
    const auto* range = std::get_if<BufferRef>(&operand);
    if (range == nullptr || range->space != Space::Weights || range->size == 0) continue;
    const uint64_t offset = stride_ + range->offset % kBlockBytes;
    if (offsets_.emplace(Range(range->offset, range->size), offset).second)
      stride_ = round_up(offset + range->size, kBlockBytes);
  }
  count_ = copies_to_fill(working_set_bytes, stride_);
}

}  // namespace onnxc::runtime
