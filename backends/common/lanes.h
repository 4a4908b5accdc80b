#pragma once

// Expressions that rearrange or combine the lanes of vectors.

#include <vector>

#include "ir/expr.h"

namespace onnxc {

inline Expr zeros(int lanes, ElementType type = ElementType::Float32) {
  return splat(literal(type, 0), lanes);
}

/// Returns lanes `first`, `first + stride` and so on, to the end.
Expr strided_lanes(const Expr& vector, int first, int stride);
/// Lays vectors end to end. They are of one type, and a power of two in number.
Expr concatenated(std::vector<Expr> vectors);
/// Takes the lanes as a row-major matrix of `rows`, and returns them column by column.
Expr transposed(const Expr& matrix, int rows);
/// Transposes as many vectors as each has lanes.
std::vector<Expr> transposed_square(std::vector<Expr> rows);
/// Takes as many vectors as each has lanes, and returns the sum of each one's lanes in one vector.
Expr sums_of_square(std::vector<Expr> rows);
/// Combines the lanes of `vector` by halves. Their number is a power of two.
Expr combine_lanes(Op op, Expr vector);

}  // namespace onnxc
