#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// These are the positions of the inputs that go with the integer factors in inputs 0 and 1.
struct ProductInputs {
  int left_scale = 0;
  int left_zero = 0;
  int right_scale = 0;
  int right_zero = 0;
  int bias = 0;
};

/// Multiplies two quantised matrices exactly, and gives the result as floats.
ValueId integer_product_as_floats(OpContext& op, const ProductInputs& inputs);

}  // namespace onnxc
