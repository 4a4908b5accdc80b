#pragma once

#include <array>

#include "ir/expr.h"

namespace onnxc {

/// A WordPair holds 64 bits as two UInt32, the lower half first.
using WordPair = std::array<Expr, 2>;

/// Splits an Index that is not negative.
WordPair words_of(const Expr& index);

/// Returns the random words that Threefry-2x32 with 20 rounds gives for a key and a counter (Salmon
/// and others, "Parallel random numbers: as easy as 1, 2, 3"). It needs only sums, shifts and
/// exclusive ors of 32 bits, which every target has for whole vectors.
WordPair threefry(const WordPair& key, const WordPair& counter);

}  // namespace onnxc
