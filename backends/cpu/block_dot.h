#pragma once

#include <vector>

#include "ir/kernel_builder.h"
#include "ir/target.h"

namespace onnxc::cpu {

/// A BlockDot sums one block of a BlockProduct in integers, with the target's best instruction.
///
/// A vector of packed words has a word for each of its columns. Taken as bytes, a shift and a mask
/// give a *plane* of it: four codes of each column, for one step of a dot product.
///
///     a word of 4-bit codes    byte 0   byte 1   byte 2   byte 3
///     plane 0, the low bits    k = 0    2        4        6
///     plane 1                  k = 1    3        5        7
///
/// Codes have at most 4 bits where their products are summed in Int16, which a block cannot
/// overflow then. So there the two halves of an 8-bit code count as planes, with sums of their own.
class BlockDot {
 public:
  BlockDot(const Target& target, int bits);

  /// Returns the columns in a vector.
  int lanes() const { return lanes_; }
  int codes_in_word() const { return 32 / bits_; }
  int planes() const { return 8 / plane_bits_; }
  /// Returns the vector registers that one Sum takes.
  int registers() const;
  /// Returns the vector instructions with which a Sum takes one plane.
  int instructions() const { return uses_shorts() ? 2 : 1; }
  /// The sums are of codes that are less than the stored ones by this much.
  int offset() const { return method_ == Method::SignedBytes && bits_ == 8 ? 128 : 0; }

  /// Puts a block of the left factor in the order of the steps.
  Expr in_order_of_steps(const Expr& block) const;
  /// Returns the step within its word that a plane belongs to.
  int step_of(int plane) const { return splits_codes() ? 0 : plane; }
  /// Takes a vector of words as UInt8.
  Expr plane(const Expr& words, int number) const;

  /// A Sum is that of one row of the left factor and one vector of columns.
  using Sum = std::vector<VariableId>;
  Sum start(KernelBuilder& b) const;
  /// Returns how many Int8 of the left factor to load at once. NEON has no vector of four.
  int left_length() const;
  /// `left` holds that many. They start at a multiple of that within the word, or at the word if it
  /// is shorter.
  void add(KernelBuilder& b, const Sum& sum, int number, const Expr& plane, const Expr& left) const;
  /// Returns an Int32 for each column.
  Expr total(KernelBuilder& b, const Sum& sum) const;

 private:
  enum class Method {
    UnsignedBytes,  ///< This is `vpdpbusd`.
    SignedBytes,    ///< This is `sdot`.
    PairSums,       ///< This is `pmaddubsw`.
    Widening,       ///< This is `smlal`, or `vmlal`.
  };

  static Method method_for(const Target& target);
  bool uses_shorts() const { return method_ == Method::PairSums || method_ == Method::Widening; }
  bool splits_codes() const { return plane_bits_ < bits_; }

  Method method_;
  int lanes_;
  int bits_;
  int plane_bits_;
};

}  // namespace onnxc::cpu
