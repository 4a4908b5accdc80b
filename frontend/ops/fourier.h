#pragma once

#include "ir/graph_builder.h"

namespace onnxc {

/// This limit keeps a transform's tables within those that a model may make.
constexpr int64_t kLongestTransform = int64_t{1} << 20;

struct FourierTransform {
  int64_t length = 0;
  bool is_inverse = false;
  /// Only the first half of the spectrum is given or wanted, since the signal is real.
  bool is_one_sided = false;
};

/// Transforms [..., inputs, parts] to [..., outputs, parts], where a real number has one part and a
/// complex one two. Missing inputs count as zero, and surplus ones are dropped. The work for each
/// output grows with the logarithm of the length.
ValueId fourier_transformed(GraphBuilder& b, ValueId signal, const FourierTransform& transform);

}  // namespace onnxc
