#pragma once

#include <string_view>

#include "frontend/op_builder.h"

namespace onnxc {

/// Lowers numpy's einsum. Every sum of products over two operands becomes a MatMul. Throws
/// UserError if the equation is malformed or does not fit the operands.
ValueId einstein_sum(OpBuilder& b, std::string_view equation, const std::vector<ValueId>& operands);

}  // namespace onnxc
