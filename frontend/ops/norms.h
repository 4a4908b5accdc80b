#pragma once

// The normalising operators of both domains are made of these steps.

#include "frontend/axes.h"
#include "frontend/op_context.h"

namespace onnxc {

struct Standardized {
  ValueId result;
  ValueId mean;
  ValueId inverse_deviation;
};

/// Divides `x` by the root of its mean square along the axes. The mean counts as zero.
Standardized divide_by_rms(OpBuilder& b, ValueId x, const Axes& axes, float epsilon);
/// The variance is taken of the centred values, which stays accurate when the mean is large.
Standardized standardize(OpBuilder& b, ValueId x, const Axes& axes, float epsilon);
/// Standardises each group of an image's channels, and gives [N, groups, elements].
ValueId standardize_groups(OpContext& op, ValueId image, int64_t groups);

/// Applies the scale and the bias in inputs 1 and 2, which have an entry for each channel.
ValueId scale_and_shift_channels(OpContext& op, ValueId x);

}  // namespace onnxc
