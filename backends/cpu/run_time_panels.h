#pragma once

#include "backends/contraction/contraction_access.h"

namespace onnxc::cpu {

/// Copies one matrix of B, which is known only at run time, into the thread's own memory as
/// Float32 panels, and makes `operands` read it from there. If B `is_k_major`, it is read in
/// vectors along K, and squares of those are transposed in registers.
void pack_b_at_run_time(ContractionAccess& operands, const Coordinates& batch, bool is_k_major);

/// Computes and stores the first row of C without packing B, which one row would not pay for. B is
/// read in vectors along K.
void multiply_row_by_k_major_b(const ContractionAccess& operands, const Coordinates& batch);

}  // namespace onnxc::cpu
