#pragma once

#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// Tells a wrong kernel from a right one in a layer that amplifies rounding, as a threshold, a
/// division by a small sum or the sine of a large angle does. It evaluates `layer`, which gives
/// `expected` for `inputs`, several more times with errors as large as a kernel's rounding may be.
/// The result is `expected`, with the elements of `actual` wherever those errors explain them.
Tensor allowing_for_rounding(const Graph& layer, const std::vector<Tensor>& inputs,
                             const Tensor& expected, const Tensor& actual);

/// A kernel may keep partial sums of Float16 products in Float16. Where large products cancel, or a
/// bias cancels their sum, a correct kernel's error is then large beside the result. This returns
/// `expected`, with the elements of `actual` wherever a few units in the last place of the products
/// explain them.
Tensor allowing_for_half_sums(const Graph& layer, const std::vector<Tensor>& inputs,
                              const Tensor& expected, const Tensor& actual);

}  // namespace onnxc
