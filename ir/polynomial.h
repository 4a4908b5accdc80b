#pragma once

// The files that implement Extent share these functions. No other code needs them.

#include "ir/extent.h"

namespace onnxc {

using Factor = std::shared_ptr<const Atom>;

/// Orders atoms by their formulas. The result is -1, 0 or 1.
int compare(const Atom& a, const Atom& b);

/// Returns an operation as an atom, exactly as given.
Extent make_atom(Atom::Kind kind, std::vector<Extent> operands, Interval bounds);

/// Builds and simplifies an operation.
Extent apply_to_extents(Atom::Kind kind, const std::vector<Extent>& operands);

/// Returns bounds that are often tighter than those of the terms one by one, as for `n - n / 8 *
/// 8`.
Interval infer_bounds(const Extent& extent);

/// Divides and rounds down. Dividing by 0 gives 0.
inline __int128_t divide_down(__int128_t a, __int128_t b) {
  if (b == 0) return 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace onnxc
