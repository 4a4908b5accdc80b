#include "backends/common/weight_matrices.h"

#include <algorithm>
#include <numeric>

namespace onnxc {
namespace {

int64_t size_of_panels(const WeightMatrices& matrices, const Shape& panel_widths) {
  return matrices.count * std::ssize(matrices.term_offsets) *
         std::reduce(panel_widths.begin(), panel_widths.end());
}

template <typename Bits>
Tensor pack_panels_of(const Tensor& weights, const WeightMatrices& matrices,
                      const Shape& panel_widths) {
  const std::span<const Bits> source = weights.elements<Bits>();
  const int64_t terms = std::ssize(matrices.term_offsets);
  const int64_t interleave = matrices.interleave;
  const int64_t size = size_of_panels(matrices, panel_widths);
  Bytes bytes(size * sizeof(Bits));
  auto* panel = reinterpret_cast<Bits*>(bytes.data());
  for (int64_t matrix = 0; matrix < matrices.count; ++matrix) {
    for (int64_t first = 0; const int64_t width : panel_widths) {
      const int64_t filled = std::min(width, matrices.columns - first);
      for (int64_t term = 0; term < terms; ++term) {
        if (matrices.term_offsets[term] == WeightMatrices::kZeroTerm) continue;
        const int64_t from = matrix * matrices.matrix_stride + first * matrices.column_stride +
                             matrices.term_offsets[term];
        Bits* to = panel + (term - term % interleave) * width + term % interleave;
        for (int64_t column = 0; column < filled; ++column)
          to[column * interleave] = source[from + column * matrices.column_stride];
      }
      panel += terms * width;
      first += width;
    }
  }
  return {{weights.type().element, {size}}, std::move(bytes)};
}

Tensor pack_panels(const Tensor& weights, const WeightMatrices& matrices,
                   const Shape& panel_widths) {
  check(std::ssize(matrices.term_offsets) % matrices.interleave == 0, "the terms are padded");
  switch (byte_size(weights.type().element)) {
    case 1: return pack_panels_of<uint8_t>(weights, matrices, panel_widths);
    case 2: return pack_panels_of<uint16_t>(weights, matrices, panel_widths);
    default: return pack_panels_of<uint32_t>(weights, matrices, panel_widths);
  }
}

}  // namespace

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

WeightMatrices filter_matrices_by_tap(const Task& task, int64_t padded_channels) {
  const int64_t channels = ConvGeometry(task).channels;
  const int64_t taps = element_count(taps_of(window_of(task)));
  WeightMatrices matrices = filter_matrices(task);
  for (int64_t tap = 0; tap < taps; ++tap)
    for (int64_t channel = 0; channel < padded_channels; ++channel)
      matrices.term_offsets.push_back(channel < channels ? channel * taps + tap
                                                         : WeightMatrices::kZeroTerm);
  return matrices;
}

WeightMatrices row_major_matrices(ValueId value, int64_t count, int64_t terms, int64_t columns) {
  WeightMatrices matrices{value, count, terms * columns, {}, columns, 1};
  for (int64_t term = 0; term < terms; ++term) matrices.term_offsets.push_back(term * columns);
  return matrices;
}

WeightMatrices right_matrices(const Task& task) {
  const MatMulGeometry matmul(task);
  const int64_t count = element_count(matmul.rhs_shape) / (matmul.terms * matmul.columns);
  return row_major_matrices(matmul.rhs, count, matmul.terms, matmul.columns);
}

BufferId add_panels(TaskAccess& access, WeightMatrices matrices, Shape panel_widths,
                    Packing prepare, std::optional<ElementType> element) {
  const ValueId value = matrices.value;
  const int64_t size = size_of_panels(matrices, panel_widths);
  Packing pack = [matrices = std::move(matrices), widths = std::move(panel_widths),
                  prepare = std::move(prepare)](const Tensor& constant) {
    return pack_panels(prepare ? prepare(constant) : constant, matrices, widths);
  };
  return access.packed(value, size, std::move(pack), element);
}

}  // namespace onnxc
