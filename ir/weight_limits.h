#pragma once

// A CPU without a dot product of bytes multiplies them fastest by adding a few products in Int16,
// and only then widening the sum. That is exact for any activations if the weights of those
// products are small enough, and weights are known while compiling.
//
// The weights of one output channel at one tap form runs of input channels, or in a matrix product
// of k. One instruction takes a pack of a run, and each half of a pack goes to an Int16 of its own.
// So a run has two groups, here with 4 products in each:
//
//     channel             0 1 2 3 4 5 6 7
//     x86, pmaddubsw      a a b b a a b b
//     NEON, smlal         a b a b a b a b

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ir/target.h"

namespace onnxc {

/// The limits on a group's weights, for one length of the sums in Int16.
struct WeightLimits {
  /// The activations are UInt8 on x86, and Int8 on NEON.
  ElementType activations = ElementType::UInt8;
  /// A group has this many weights.
  int products = 2;
  /// A kernel's vectors have this many output channels.
  int lanes = 8;

  /// Returns how many channels a pack has.
  int pack() const { return activations == ElementType::UInt8 ? 4 : 2; }
  /// Returns how many channels a run has. Runs start at multiples of that.
  int run() const { return 2 * products; }
  /// Returns which group of its run a channel is in, 0 or 1.
  int group_of(int64_t channel) const { return channel % pack() < pack() / 2 ? 0 : 1; }

  /// Takes the sum of a group's positive weights, and that of the magnitudes of its negative ones.
  /// Returns by how much they are too large, so the group fits if the result is not positive.
  int overshoot(int positive, int negative) const {
    return activations == ElementType::UInt8 ? std::max(positive, negative) - 128
                                             : positive + negative - 255;
  }

  /// Returns the time of a product, if one of factors that are widened to Int16 takes 1.
  double cost() const;
};

/// Returns the limits that the target has kernels for, the loosest and slowest first. There are
/// none if all weights are equally fast.
std::vector<WeightLimits> weight_limits(const Target& target);

/// Returns the limits that `proof` is about, or nothing if it is of no use on the target.
std::optional<WeightLimits> proven_limits(const ShortSums& proof, const Target& target);

/// The shape of constant weights, as a batch of matrices.
struct WeightMatrices {
  int64_t count = 1;
  int64_t columns = 1;
  int64_t channels = 1;
  int64_t taps = 1;
  /// Whether a matrix is stored as [columns, channels, taps], and not as [channels, columns].
  bool are_filters = false;

  /// Describes the weights of a Conv or a MatMul.
  static WeightMatrices of(const Node& product, const FixedShape& weights);
};

/// An excess step multiplies one pack of activations by a vector of weights that are mostly zero.
struct ExcessStep {
  int64_t vector = 0;  ///< The vectors of columns are counted through all the matrices.
  int64_t tap = 0;
  int64_t pack = 0;             ///< The channels start at this many packs.
  std::vector<int8_t> weights;  ///< Each column has a pack of weights.
};

/// Weights that are the sum of a part within some limits and of a few steps.
struct SplitWeights {
  Tensor within_limits;
  std::vector<ExcessStep> excess;  ///< The steps are sorted by their vectors.
};

/// Takes from each group of Int8 `weights` what it has beyond the limits. Returns nothing if that
/// needs more than `most_steps`, or if a step would itself overflow.
std::optional<SplitWeights> split_weights(const Tensor& weights, const WeightMatrices& matrices,
                                          const WeightLimits& limits, int64_t most_steps);

/// The time of an excess step, if a like step of factors that are widened to Int16 takes 1.
constexpr double kCostOfExcessStep = 1.3;

/// Finds the limits with which the target multiplies by these Int8 weights fastest. Returns no
/// proof if widening the factors to Int16 is faster than any.
ShortSums prove_short_sums(const Tensor& weights, const WeightMatrices& matrices,
                           const Target& target);

}  // namespace onnxc
