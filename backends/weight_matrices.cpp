#include "backends/weight_matrices.h"

#include <algorithm>
#include <numeric>

namespace onnxc {

WeightMatrices depthwise_matrices(const Task& task) {
  const ValueId weights = task.anchor()->inputs[1];
  const int64_t channels = task.body.shape(weights)[0];
  const int64_t taps = task.body.type(weights).size() / channels;
  WeightMatrices matrices{weights, 1, 0, Shape(taps), channels, taps};
  std::iota(matrices.term_offsets.begin(), matrices.term_offsets.end(), 0);
  return matrices;
}

WeightMatrices filter_matrices(const Task& task) {
  const ConvGeometry conv(task);
  const int64_t filter_size = task.body.type(conv.weights).size() / (conv.groups * conv.filters);
  return {conv.weights, conv.groups, conv.filters * filter_size, {}, conv.filters, filter_size};
}

WeightMatrices right_matrices(const Task& task) {
  const ValueId right = task.anchor()->inputs[1];
  const Shape& shape = task.body.shape(right);
  const int64_t terms = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  WeightMatrices matrices{
      right, element_count(shape) / (terms * columns), terms * columns, {}, columns, 1};
  for (int64_t term = 0; term < terms; ++term) matrices.term_offsets.push_back(term * columns);
  return matrices;
}

Tensor pack_panels(const Tensor& weights, const WeightMatrices& matrices,
                   const Shape& panel_widths) {
  const std::span<const float> source = weights.elements<float>();
  const int64_t size = matrices.count * std::ssize(matrices.term_offsets) *
                       std::reduce(panel_widths.begin(), panel_widths.end());
  Bytes bytes(size * sizeof(float));
  auto* next = reinterpret_cast<float*>(bytes.data());
  for (int64_t matrix = 0; matrix < matrices.count; ++matrix) {
    for (int64_t first = 0; const int64_t width : panel_widths) {
      const int64_t panel = matrix * matrices.matrix_stride + first * matrices.column_stride;
      for (const int64_t term : matrices.term_offsets) {
        const int64_t filled =
            term == WeightMatrices::kZeroTerm ? 0 : std::min(width, matrices.columns - first);
        for (int64_t column = 0; column < filled; ++column)
          next[column] = source[panel + term + column * matrices.column_stride];
        next += width;
      }
      first += width;
    }
  }
  return {{ElementType::Float32, {size}}, std::move(bytes)};
}

}  // namespace onnxc
