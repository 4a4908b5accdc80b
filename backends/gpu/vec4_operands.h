#pragma once

// A GPU takes K in vec4s of channels. Each tap's channels are padded to whole vec4s, so that one
// load of a blocked image gives four steps along K.

#include "backends/contraction/contraction_access.h"
#include "backends/gpu/threads.h"

namespace onnxc::gpu {

inline Extent vec4s_in_tap(const Contraction& gemm) { return ceil_div(gemm.channels, kVec4); }
inline Extent vec4s_in_k(const Contraction& gemm) {
  return element_count(gemm.taps) * vec4s_in_tap(gemm);
}
inline Extent vec4s_in_n(const Contraction& gemm) { return ceil_div(gemm.n, kVec4); }

/// Returns the layout of B for that order of K, in panels of `vectors` vec4s of columns.
PanelLayout vec4_layout(const Contraction& gemm, int64_t vectors, int interleave,
                        int64_t k_multiple = 1);

/// Loads `count` vec4s of row `m` of A, from number `first` within a K tile on. `count` divides
/// `first` and the tile's size, both of which are in vec4s. The index comes in two parts so that
/// what follows from the K tile alone is computed once for all of a thread's loads.
Expr load_vec4s_of_a(const ContractionAccess& operands, const Coordinates& batch, const Expr& m,
                     const Tile& k_tile, const Expr& first, int count);

/// Returns whether a kernel that `wants` Float16 arithmetic uses it. An OpenCL driver may lack it,
/// and imitating it would take twice the registers, so such a kernel has a widened path too.
Expr uses_half_arithmetic(bool wants, const Target& target);

}  // namespace onnxc::gpu
