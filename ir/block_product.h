#pragma once

// A product of weights in blocks can sum each block in integers, and scale it once, if its left
// factor is in blocks too. A pass makes such products and a template runs them, so both find them
// through this file.

#include <optional>

#include "ir/graph.h"

namespace onnxc {

/// A packed array keeps this many columns side by side. That is the widest vector of any target,
/// and as many words are a cache line.
constexpr int64_t kColumnsInGroup = 16;

/// Returns `k / block`, as several divisions. A kernel takes aligned runs of 4 to 32 steps along K.
/// In this form the simplifier sees that a run lies in one word or block, which is then loaded
/// once.
Expr block_number(Expr k, int64_t block);

/// Returns the entry number `k` of a column, given the Int32 word that holds it. The earlier
/// entries of a word lie in its lower bits.
Expr entry_of_word(const Expr& word, const Expr& k, int bits, bool is_signed);

/// BlockWeights describe a decoder of the shape [K, N] that computes `(code - zero_point) * scale`.
struct BlockWeights {
  const Node* decoder = nullptr;
  /// The codes are unsigned, and packed as Int32 [N / 16][K / entries in a word][16].
  ValueId codes{};
  int bits = 0;  ///< This is 2, 4 or 8.
  /// These are Float32 parts of the decoder's body.
  Expr zero_point = 0;
  Expr scale = 0;
  /// The zero point and the scale are the same for this many neighbours along K: 16 or 32.
  int64_t block = 0;
};

/// Returns nothing unless the right factor of the MatMul `product` is such a decoder.
std::optional<BlockWeights> block_weights_of(const Graph& graph, const Uses& uses,
                                             const Node& product);

/// A BlockProduct is a MatMul of BlockWeights, whose left factor is a Map that computes
/// `rounded_element`.
struct BlockProduct {
  BlockWeights weights;
  ValueId codes{};   ///< These are Int8 [rows..., blocks, block].
  ValueId scales{};  ///< These are Float32 [rows..., blocks].
};

/// Returns the element of a BlockProduct's left factor at `at`. Its Elements have the numbers
/// `codes` and `scales`.
Expr rounded_element(int codes, int scales, int64_t block, const Coordinates& at);

std::optional<BlockProduct> as_block_product(const Graph& graph, const Uses& uses,
                                             const Node& node);

}  // namespace onnxc
