#include "backends/common/lanes.h"

#include <numeric>
#include <tuple>
#include <utility>

namespace onnxc {
namespace {

/// Takes two rows of a matrix that are `side` apart, and swaps the squares of that side which lie
/// beside the diagonal. Every instruction set has a shuffle for this.
std::pair<Expr, Expr> swap_squares(const Expr& above, const Expr& below, int side) {
  const int lanes = above.lanes();
  std::vector<int> upper;
  std::vector<int> lower;
  for (int lane = 0; lane < lanes; ++lane) {
    const bool is_right = (lane & side) != 0;
    upper.push_back(is_right ? lanes + lane - side : lane);
    lower.push_back(is_right ? lanes + lane : lane + side);
  }
  return {shuffle({above, below}, upper), shuffle({above, below}, lower)};
}

}  // namespace

Expr strided_lanes(const Expr& vector, int first, int stride) {
  if (stride == 1) return slice(vector, first, vector.lanes() - first);
  // Picking from a shuffle's own sources lets two opposite shuffles cancel.
  const auto* earlier = vector.as<Shuffle>();
  std::vector<int> lanes;
  for (int lane = first; lane < vector.lanes(); lane += stride)
    lanes.push_back(earlier != nullptr ? earlier->lanes[lane] : lane);
  return shuffle(earlier != nullptr ? vector.operands() : std::vector{vector}, std::move(lanes));
}

Expr concatenated(std::vector<Expr> vectors) {
  // Joining two at a time keeps together the lanes that share a register.
  while (vectors.size() > 1) {
    std::vector<int> lanes(2 * static_cast<size_t>(vectors[0].lanes()));
    std::iota(lanes.begin(), lanes.end(), 0);
    std::vector<Expr> pairs;
    for (size_t i = 0; i < vectors.size(); i += 2)
      pairs.push_back(shuffle({vectors[i], vectors.at(i + 1)}, lanes));
    vectors = std::move(pairs);
  }
  return vectors.at(0);
}

Expr transposed(const Expr& matrix, int rows) {
  const int columns = matrix.lanes() / rows;
  if (rows == 1 || columns == 1) return matrix;
  std::vector<int> lanes(matrix.lanes());
  for (int lane = 0; lane < matrix.lanes(); ++lane)
    lanes[lane] = lane % rows * columns + lane / rows;
  return shuffle({matrix}, std::move(lanes));
}

std::vector<Expr> transposed_square(std::vector<Expr> rows) {
  const int lanes = rows.front().lanes();
  for (int side = 1; side < lanes; side *= 2)
    for (int row = 0; row < lanes; ++row)
      if ((row & side) == 0)
        std::tie(rows[row], rows[row + side]) = swap_squares(rows[row], rows[row + side], side);
  return rows;
}

Expr sums_of_square(std::vector<Expr> rows) {
  // Adding the two rows after each swap halves the work of the next round.
  for (int side = 1; rows.size() > 1; side *= 2) {
    std::vector<Expr> sums;
    for (size_t row = 0; row < rows.size(); row += 2) {
      const auto [upper, lower] = swap_squares(rows[row], rows[row + 1], side);
      sums.push_back(upper + lower);
    }
    rows = std::move(sums);
  }
  return rows.front();
}

Expr combine_lanes(Op op, Expr vector) {
  for (int half = vector.lanes() / 2; half > 0; half /= 2)
    vector = operate(op, {slice(vector, 0, half), slice(vector, half, half)});
  return vector;
}

}  // namespace onnxc
