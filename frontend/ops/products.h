#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// As numpy's matmul: a vector is a matrix of one row on the left, and of one column on the right.
ValueId matrix_product(GraphBuilder& b, ValueId lhs, ValueId rhs);

/// A factor of a Gemm, transposed if the attribute `transpose_flag` is set.
ValueId gemm_factor(OpContext& op, ValueId matrix, std::string_view transpose_flag);

}  // namespace onnxc
