#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// Multiplies as numpy's matmul does: a vector is one row on the left, and one column on the right.
ValueId matrix_product(OpBuilder& b, ValueId lhs, ValueId rhs,
                       FactorRounding rounding = FactorRounding::None);

/// Returns a factor of a Gemm, transposed if the attribute `transpose_flag` is set.
ValueId gemm_factor(OpContext& op, ValueId matrix, std::string_view transpose_flag);
/// Finishes a Gemm whose left factor is `lhs`: `alpha * lhs * B + beta * C`.
ValueId general_product(OpContext& op, ValueId lhs);

}  // namespace onnxc
