#pragma once

#include "backends/common/mapping.h"
#include "backends/common/tiling.h"
#include "backends/contraction/contraction.h"

namespace onnxc {

/// How B is packed so that a kernel reads it from start to end. Each matrix is cut into panels of
/// columns, one for each tile along N, and a panel holds its vectors for one k after another:
///
///     [matrix][panel][k / interleave][vector of the panel][lane][k % interleave]
///
/// Elements past N or K hold zero.
struct PanelLayout {
  /// The order in which the kernel takes the (taps..., channel) of K. It may pad the channels.
  Mapping k_order;
  /// The tiles along N, counted in vectors.
  Tiling panels;
  int lanes;
  /// How many neighbours along K lie side by side, for a dot product.
  int interleave = 1;
  /// K is padded to a multiple of this, and of `interleave`.
  int64_t k_multiple = 1;

  Extent padded_k() const { return round_up(round_up(k_order.size(), k_multiple), interleave); }
  Extent matrix_size() const { return panels.extent() * lanes * padded_k(); }
  /// Returns where a panel's vector starts within its matrix. `k` is a multiple of `interleave`.
  Expr offset(const Tile& panel, const Expr& k, const Expr& vector) const {
    return (panel.start * padded_k() + k * panel.size + vector * interleave) * lanes;
  }
  /// Returns the offsets of columns `n`, which lie in one vector of any panel. This is slower.
  Expr offsets_anywhere(const Expr& k, const Expr& n) const;
};

/// Returns the function that packs the contraction's weights.
Packing packing_of(const Contraction& contraction, const PanelLayout& layout);

}  // namespace onnxc
