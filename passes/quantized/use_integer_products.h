#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace onnxc {

/// A larger K could overflow the Int32 accumulator, although the model's float product would not.
constexpr int64_t kLargestScaledK = INT32_MAX / (UINT8_MAX * UINT8_MAX);

/// Makes each Conv and MatMul of dequantised 8-bit tensors multiply narrow integers, and applies
/// any scales to the accumulators. The factors take one of two forms:
///
/// - If the weights fit Int8, and either the target has a dot product of bytes or the weights allow
///   ShortSums, the factors are the raw bytes, in the type that the instruction wants. A Map then
///   corrects for the zero point.
/// - Otherwise the factors are Int16, with the zero point subtracted.
///
/// A max pool of a dequantised tensor also runs on the integers. All readers of an 8-bit tensor get
/// the same form, so that its producer stores only that one. The pass needs constants folded.
void use_integer_products(Graph& graph, const Target& target);

}  // namespace onnxc
