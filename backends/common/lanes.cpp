#include "backends/common/lanes.h"

#include <numeric>

namespace onnxc {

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

Expr combine_lanes(Op op, Expr vector) {
  for (int half = vector.lanes() / 2; half > 0; half /= 2)
    vector = operate(op, {slice(vector, 0, half), slice(vector, half, half)});
  return vector;
}

}  // namespace onnxc
