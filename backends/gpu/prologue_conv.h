#pragma once

#include "backends/common/kernel_template.h"

namespace onnxc::gpu {

/// Makes a template for tasks of two stages: Maps, and a convolution that `conv` takes. The Maps
/// become the convolution's prologue. They are computed wherever it loads its image, so their
/// result is never stored. The scaling that ends a squeeze-and-excite block is such a prologue,
/// and so is the normalisation of a camera's frame.
KernelTemplate with_prologue(std::string_view name, const KernelTemplate& conv);

}  // namespace onnxc::gpu
