#pragma once

#include <optional>

#include "ir/graph_builder.h"

namespace onnxc {

/// A PackedArray holds one of the arrays from which weights of the shape [batch..., K, N] are
/// computed: their codes, scales or zero points. It is stored as
///
///     [batch...][N / 16][K / block / entries in a word][16]
///
/// so a vector of columns is one load, and a walk along K reads memory in order. Integers take as
/// few bits as their values allow, and neighbours along K share an Int32 word. Floats are Float16
/// where that is exact.
class PackedArray {
 public:
  /// The entry for `[batch..., k, n]` is the source's element at the offset `first + strides *
  /// [batch..., k / block, n]`.
  struct Source {
    Tensor tensor;
    FixedShape shape;  ///< Along K this counts blocks. An axis that makes no difference has 1.
    FixedShape strides;
    int64_t first = 0;
    int64_t block = 1;
  };

  /// Returns nothing for integers that need more than 16 bits, and for Float64.
  static std::optional<PackedArray> plan(Source source);
  /// Plans an array of Float32, which may also be stored as the upper halves of its elements, if it
  /// holds only values of bfloat16.
  static PackedArray of_floats(Source source);

  bool has_16_bit_words() const { return byte_size(word_) == 2; }
  int64_t bytes() const { return stored_type().bytes().fixed(); }
  Tensor pack() const;
  /// Returns the entry for the weight at `at`, as an Int32 or a Float32. `stored` holds `pack()`.
  Expr read(const GraphBuilder& b, ValueId stored, const Coordinates& at) const;

 private:
  PackedArray(Source source, ElementType word, int bits, bool is_signed);

  bool has_upper_halves() const { return word_ == ElementType::UInt16; }
  int64_t entries_in_word() const { return word_ == ElementType::Int32 ? 32 / bits_ : 1; }
  TensorType stored_type() const;
  /// Fills the stored tensor. `word_at` gets the source's offset of a word's first entry, and the
  /// number of entries that the word holds.
  template <typename WordAt>
  Tensor arrange(const WordAt& word_at) const;

  Source source_;
  ElementType word_;
  int bits_;
  bool is_signed_;
};

}  // namespace onnxc
