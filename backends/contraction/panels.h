#pragma once

#include "backends/common/mapping.h"
#include "backends/common/tiling.h"
#include "backends/contraction/contraction.h"

namespace onnxc {

/// An `mma` may take two packs of K at once, from neighbouring registers. So that one load fills
/// those, the vec4s of two neighbouring packs swap halves: the first then holds both packs of
/// columns 0 and 1, and the second those of columns 2 and 3. This is their order in the first:
///
///     ByPack     (pack 0, column 0)  (0, 1)  (1, 0)  (1, 1)
///     ByColumn   (pack 0, column 0)  (1, 0)  (0, 1)  (1, 1)
enum class Pairing { None, ByPack, ByColumn };

/// Returns which of the eight places in two such vec4s holds a column of pack 0 or 1.
template <typename Index>
Index paired_place(Pairing pairing, const Index& pack, const Index& column) {
  if (pairing == Pairing::None) return pack * 4 + column;
  return column / 2 * 4 +
         (pairing == Pairing::ByPack ? pack * 2 + column % 2 : column % 2 * 2 + pack);
}

/// Some weights go beyond the limits of the kernel's arithmetic. The panels hold what is within the
/// limits, and the rest is a list of at most so many steps.
struct Excess {
  WeightLimits limits;
  int64_t steps = 0;
};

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
  /// Pairing needs four lanes, and an even number of packs, each of `interleave` steps.
  Pairing pairing = Pairing::None;
  std::optional<Excess> excess = std::nullopt;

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

/// Returns the function that lists where the excess steps are, as Int32. The list has the number of
/// each vector's first step, then the number of all steps, and then each step's tap and pack.
Packing packing_of_excess_places(const Contraction& contraction, const Excess& excess);
/// Returns the function that lays the weights of the excess steps end to end.
Packing packing_of_excess_weights(const Contraction& contraction, const Excess& excess);

}  // namespace onnxc
