#pragma once

// These functions find the uses of an If's result that would notice its padded rank. BranchGuesses
// says why a rank is padded.

#include "frontend/region.h"

namespace onnxc {

bool has_padded_rank(const Region& region, const OnnxValues& values);

/// Returns whether the node might give another result if its operands had their true ranks.
bool depends_on_padded_rank(const Region& region, const OnnxNode& node, int64_t opset,
                            const Operands& operands);

}  // namespace onnxc
