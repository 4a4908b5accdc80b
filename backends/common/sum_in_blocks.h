#pragma once

#include "ir/kernel.h"

namespace onnxc {

/// The most products that an accumulator takes one after another. Summing in blocks doubles a
/// tile's accumulators, so the layers of usual networks are spared it; their error stays under
/// about 1e-4 even if all products are equal, which is the worst case.
constexpr int64_t kLongestPlainProductSum = 8192;

/// The terms in a block of a reduction, whose few accumulators cost nothing to double.
constexpr int64_t kTermsInBlock = 64;

/// Keeps long floating-point sums from drifting. Each addition to a running sum is rounded to the
/// sum's own precision, so the error grows with the number of terms. A loop that adds too many is
/// cut into blocks, whose sums are added up in the same way:
///
///     for k in 0..n:            total = sum
///       sum += term(k)    ->    for block in 0..n/64:
///                                 sum = 0
///                                 for k in the block: sum += term(k)
///                                 total += sum
///                               sum = total
///
/// The error then grows with the logarithm of the number of terms. Templates take part by giving
/// their assignments an `Update`. A loop up to an open extent is cut only twice, since every level
/// costs time even in the runs where the loop is short.
void sum_in_blocks(Kernel& kernel);

}  // namespace onnxc
