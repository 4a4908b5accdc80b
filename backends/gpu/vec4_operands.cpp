#include "backends/gpu/vec4_operands.h"

#include "backends/common/lanes.h"

namespace onnxc::gpu {
namespace {

/// Returns the tap that a vec4 of K belongs to, and the vec4's number within that tap.
std::pair<Expr, Expr> tap_and_vec4(const Contraction& gemm, const Tile& k_tile, const Expr& vec4) {
  const Expr number = k_tile.start + vec4;
  if (element_count(gemm.taps) == 1) return {0, number};
  const int64_t in_tap = vec4s_in_tap(gemm).fixed();
  if (in_tap % k_tile.size != 0) return {number / in_tap, number % in_tap};
  const int64_t tiles_in_tap = in_tap / k_tile.size;
  return {k_tile.number / tiles_in_tap, k_tile.number % tiles_in_tap * k_tile.size + vec4};
}

}  // namespace

PanelLayout vec4_layout(const Contraction& gemm, int64_t vectors, int interleave,
                        int64_t k_multiple) {
  return {Mapping::row_major(gemm.k_shape(round_up(gemm.channels, kVec4))),
          Tiling::padded(vec4s_in_n(gemm), vectors), kVec4, interleave, k_multiple};
}

Expr load_vec4s_of_a(const ContractionAccess& operands, const Coordinates& batch, const Expr& m,
                     const Tile& k_tile, const Expr& first, int count) {
  const Contraction& gemm = operands.contraction();
  const auto [first_tap, first_vec4] = tap_and_vec4(gemm, k_tile, first);
  if (gemm.a_is_k_major && gemm.channels.is_multiple_of(int64_t{count} * kVec4))
    return operands.load_a(batch, m, first_tap, ramp(first_vec4 * kVec4, count * kVec4));

  const bool share_their_tap = vec4s_in_tap(gemm).is_multiple_of(count);
  std::vector<Expr> loaded;
  for (int i = 0; i < count; ++i) {
    const auto [tap, vec4] = share_their_tap ? std::pair(first_tap, first_vec4 + i)
                                             : tap_and_vec4(gemm, k_tile, first + i);
    loaded.push_back(operands.load_a(batch, m, tap, ramp(vec4 * kVec4, kVec4)));
  }
  return concatenated(std::move(loaded));
}

Expr uses_half_arithmetic(bool wants, const Target& target) {
  return wants && target.backend_traits().driver_decides_half_arithmetic ? driver_computes_halves()
                                                                         : boolean(wants);
}

}  // namespace onnxc::gpu
