#pragma once

#include <string_view>

#include "ir/graph_builder.h"

namespace onnxc {

/// numpy's einsum. Every sum of products over two operands is a MatMul. Throws UserError if the
/// equation is malformed or does not fit the operands.
ValueId einstein_sum(GraphBuilder& b, std::string_view equation,
                     const std::vector<ValueId>& operands);

}  // namespace onnxc
