#pragma once

#include <string>
#include <vector>

#include "ir/tensor.h"

namespace onnxc {

/// Makes the tensor that --const gives an input of `type`: `numbers` are all of its elements, or
/// one for all. They decide the extent of one open axis. Throws UserError if they do not fit.
Tensor constant_from_flag(TensorType type, const std::vector<std::string>& numbers);

}  // namespace onnxc
