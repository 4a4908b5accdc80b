#pragma once

#include "backends/contraction/contraction_access.h"

namespace onnxc::cpu {

/// Returns whether a vector of B takes fewer instructions to load along K than along N. If the
/// product is a `stage` of the task, B is still read through the Maps of the task's other stages.
bool has_k_major_b(const Contraction& product, int lanes, const Task& task,
                   const Task* stage = nullptr);

/// Copies one matrix of B, which is known only at run time, into the thread's own memory as
/// Float32 panels, and makes `operands` read it from there. If B `is_k_major`, it is read in
/// vectors along K, and squares of those are transposed in registers.
void pack_b_at_run_time(ContractionAccess& operands, const Coordinates& batch, bool is_k_major);

/// Does the same for one panel, and returns operands that read it from `buffer`.
ContractionAccess with_packed_panel(ContractionAccess operands, const Coordinates& batch,
                                    const Tile& panel, BufferId buffer);

/// A loop that decodes weights takes this many steps along K at a time. That is a whole word of
/// the narrowest codes, so each word is loaded once and every shift is a constant.
constexpr int64_t kDecodedSteps = 16;

/// Decodes one panel of B into `buffer`, and returns operands that read it from there.
ContractionAccess with_decoded_panel(ContractionAccess operands, const Coordinates& batch,
                                     const Tile& panel, BufferId buffer);

/// Computes and stores the first row of C without packing B, which one row would not pay for. B is
/// read in vectors along K.
void multiply_row_by_k_major_b(const ContractionAccess& operands, const Coordinates& batch);

}  // namespace onnxc::cpu
