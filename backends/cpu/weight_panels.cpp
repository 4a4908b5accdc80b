#include "backends/cpu/weight_panels.h"

#include <algorithm>

namespace onnxc::cpu {
namespace {

constexpr int64_t kFloatsInCacheLine = 16;

Tensor pack(const Tensor& weights, const WeightMatrices& matrices, const Tiling& vectors,
            int lanes) {
  const std::span<const float> source = weights.elements<float>();
  const int64_t size =
      matrices.count * std::ssize(matrices.term_offsets) * vectors.extent() * lanes;
  Bytes bytes(size * sizeof(float));
  auto* next = reinterpret_cast<float*>(bytes.data());
  for (int64_t matrix = 0; matrix < matrices.count; ++matrix) {
    for (const TileRun& run : vectors.runs()) {
      const int64_t width = run.size * lanes;
      for (int64_t tile = 0; tile < run.count; ++tile) {
        const int64_t first = run.start * lanes + tile * width;
        const float* panel =
            &source[matrix * matrices.matrix_stride + first * matrices.column_stride];
        const int64_t filled = std::min(width, matrices.columns - first);
        for (const int64_t term : matrices.term_offsets) {
          for (int64_t column = 0; column < filled; ++column)
            next[column] = panel[term + column * matrices.column_stride];
          next += width;
        }
      }
    }
  }
  return {{ElementType::Float32, {size}}, std::move(bytes)};
}

}  // namespace

WeightPanels::WeightPanels(TaskAccess& access, WeightMatrices matrices, const Tiling& vectors,
                           int lanes)
    : b_(access.builder()),
      lanes_(lanes),
      terms_(std::ssize(matrices.term_offsets)),
      vectors_(vectors.extent()) {
  const ValueId value = matrices.value;
  const int64_t size = matrices.count * terms_ * vectors_ * lanes;
  buffer_ = access.packed(value, size,
                          [matrices = std::move(matrices), vectors, lanes](const Tensor& weights) {
                            return pack(weights, matrices, vectors, lanes);
                          });
}

WeightPanels::Panel WeightPanels::panel(const Expr& matrix, const Tile& tile) const {
  return {b_.let("panel", (matrix * vectors_ + tile.start) * (terms_ * lanes_)), tile.size};
}

Expr WeightPanels::load(const Panel& panel, const Expr& term, int64_t vector) {
  return b_.load(buffer_, ramp(panel.start + (term * panel.vectors + vector) * lanes_, lanes_));
}

void WeightPanels::prefetch_next(const Panel& panel, const Expr& pass, int64_t passes,
                                 const Expr& first_term, int64_t length) {
  const int64_t floats_per_term = panel.vectors * lanes_;
  const int64_t pace = ceil_div(floats_per_term, passes);
  const Expr next = panel.start + terms_ * floats_per_term + (pass * terms_ + first_term) * pace;
  for (int64_t ahead = 0; ahead < length * pace; ahead += kFloatsInCacheLine)
    b_.prefetch(buffer_, next + ahead);
}

}  // namespace onnxc::cpu
