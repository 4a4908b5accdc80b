#pragma once

// This analysis finds the tensors that would overflow or lose their meaning in Float16, from how
// they are made and read. Only the values of constants are known, so it is a cautious heuristic and
// not a proof.

#include "ir/graph.h"

namespace onnxc {

constexpr double kLargestHalf = 65504;

inline bool is_product(const Node& node) { return node.is<Conv>() || node.is<MatMul>(); }

/// A HalfFit describes how well a Float32 constant fits into Float16.
struct HalfFit {
  explicit HalfFit(const Tensor& constant);

  /// This is the constant's greatest finite magnitude.
  double largest = 0;

  bool overflows() const { return largest > kLargestHalf; }
  /// Returns whether even the largest element would keep only a few digits.
  bool underflows() const;
};

/// Marks the values that must stay Float32:
///
/// - what is made with a huge constant, such as a mask of -1e9, until an exponential or a
///   logarithm brings it back into range;
/// - an exponent that holds an input of the model, which may be such a mask;
/// - the results of reductions, squares, exponentials and wide integers, until they are combined
///   with an ordinary tensor;
/// - what is later rounded, tested for equality, sorted, divided by, or made an angle or a
///   logarithm;
/// - the factors of a product that is later rounded, divided by, or made an angle or a logarithm.
PerValue<bool> find_half_hazards(const Graph& graph);

}  // namespace onnxc
