#pragma once

#include "backends/mali/register_tile.h"

namespace onnxc::mali {

/// The template that launches a RegisterTile for each tile of a contraction. In each K tile, a
/// work-item loads one vec4 of A for each of its rows, and four of B for each of its vectors:
///
///                   K             N
///     row 0     [a b c d]     a [w w w w]
///     row 1     [a b c d]  x  b [w w w w]      rows = 4, vectors = 1:
///     row 2     [a b c d]     c [w w w w]      16 multiply-adds of vec4s for 8 loads
///     row 3     [a b c d]     d [w w w w]
///
/// If M is open, a run with one row takes tiles of one row, which read the same packed weights.
/// If the weights must be decoded, one row takes the matrix-vector kernel instead, which splits K.
class RegisterGemm {
 public:
  using Knobs = RegisterTileKnobs;
  template <typename Derived>
  static constexpr auto kTileKnobs = kRegisterTileKnobs<Derived>;
  static constexpr auto kKnobs = kTileKnobs<Knobs>;

  RegisterGemm(const Task& task, const Target& target)
      : RegisterGemm(task, target, as_contraction(task)) {}
  RegisterGemm(const Task& task, const Target& target, Contraction gemm)
      : task_(task), target_(target), gemm_(std::move(gemm)) {}

  std::vector<Knobs> tile_candidates() const {
    return register_tile_candidates(gemm_, gemm_.m.typical(), target_);
  }
  std::vector<Knobs> candidates() const;
  std::vector<gpu::Sketch> sketch(const Knobs& knobs) const {
    return {tile_for(knobs).sketch(knobs.rows)};
  }
  LoweredTask lower(const Knobs& knobs) const;

  PanelLayout layout_of_b(const Knobs& knobs) const { return tile_for(knobs).layout_of_b(); }
  /// Sets the kernel's grid, and emits the tiles.
  void launch_tiles(TaskAccess& access, const Knobs& knobs) const;
  /// Emits the code with which a work-item computes and stores one tile.
  void compute_tile(const ContractionAccess& operands, const Knobs& knobs,
                    const RegisterTile::Work& work) const;

 private:
  KernelLaunch lower_tiles(const Knobs& knobs) const;
  RegisterTile tile_for(const Knobs& knobs) const;

  const Task& task_;
  const Target& target_;
  Contraction gemm_;
};

}  // namespace onnxc::mali
