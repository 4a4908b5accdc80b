#pragma once

// A 3x3 convolution of stride 1 by Winograd's method, in three launches that pass their results
// through scratch memory:
//
//     image  --transform-->  [position][vec4 of channels][tile]
//            --multiply--->  [position][vec4 of filters][tile]      a GEMM for each position
//            --transform-->  output, with the epilogue
//
// Tiles of 2x2 outputs take 4/9 of the multiplications and tiles of 4x4 take 1/4, for weights that
// are 16/9 and 4 times as large. The transforms and the products are Float32, and the GEMM's
// operands may be Float16.
//
// The guard of winograd/guard.h takes no launch of its own. Spare blocks of the first launch
// measure each pixel, spare blocks of the second judge each tile, and the third repairs.

#include <array>

#include "backends/contraction/contraction_access.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/winograd/guard.h"

namespace onnxc::gpu {

/// A tensor that one launch passes to a later one.
struct ScratchTensor {
  const char* name;
  Extent offset;  ///< Where it starts in scratch memory, in bytes.
  TensorType type;

  /// Returns where the next tensor may start.
  Extent end() const { return round_up(offset + type.bytes(), kBufferAlignment); }
  BufferId buffer(TaskAccess& access, bool writable) const {
    return access.scratch(name, offset, type.size(), writable, type.element);
  }
};

/// What the three launches share, for one size of tile.
class WinogradPlan {
 public:
  static bool accepts(const Task& task);

  WinogradPlan(const Task& task, int64_t outputs);

  const WinogradTiles& tiles() const { return tiles_; }
  int64_t input_vec4s() const { return inputs_.type.shape[1].fixed(); }
  int64_t output_vec4s() const { return products_.type.shape[1].fixed(); }
  Extent scratch_bytes() const { return verdicts_.end(); }
  int64_t extra_weight_bytes() const;

  /// Returns the second launch's work, which must not outlive this plan.
  Contraction contraction() const;

  /// A transform reads its tile through `read`, and writes its result through `write`.
  struct Transfer {
    WinogradTiles::Reader read;
    WinogradTiles::Writer write;
  };
  Transfer transfer(WinogradTransform transform, TaskAccess& access, const Expr& tile,
                    const Expr& channels) const;

  /// Adds the side job that measures each pixel to the first launch.
  void measure_pixels(TaskAccess& access) const;
  /// Adds the side job that judges each tile to the second launch.
  void judge_tiles(TaskAccess& access) const;
  WinogradGuard guard(TaskAccess& access, const Expr& tile, bool judges = false) const;
  /// Repairs `rows` of a tile from `first_row` on, for some filters of one vec4.
  void repair(const ContractionAccess& weights, const Expr& tile, const Expr& first_row,
              int64_t rows, const Expr& filters) const;

 private:
  WinogradTiles tiles_;
  ConvGeometry conv_;
  ScratchTensor inputs_;
  ScratchTensor products_;
  /// It is [image][row][column][slice of the channels], and a thread measures one of its elements.
  ScratchTensor magnitudes_;
  /// It is [verdict][tile], so that neighbouring threads read neighbours.
  ScratchTensor verdicts_;
  /// Float16 `inputs_` are divided by this, so that no finite image overflows them.
  double headroom_;
};

/// The template that launches a WinogradPlan. `Gemm` is the template of the second launch, whose
/// knobs it takes. `Transforms` has the other two as static functions:
///
///     void transform_inputs(TaskAccess&, const WinogradPlan&, const Target&);
///     void transform_outputs(const ContractionAccess& weights, const WinogradPlan&,
///                            const Target&);
template <typename Gemm, typename Transforms>
class WinogradTemplate {
 public:
  struct Knobs : Gemm::Knobs {
    int64_t large_tiles;  ///< Whether a tile has 4x4 outputs, and not 2x2.
  };
  static constexpr auto kKnobs = with_knob<Knobs>(Gemm::template kTileKnobs<Knobs>,
                                                  {&Knobs::large_tiles, {"large_tiles", 0, 1}});

  static bool accepts(const Task& task) { return WinogradPlan::accepts(task); }

  WinogradTemplate(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        sizes_{TileSize(task, target, 2), TileSize(task, target, 4)} {}

  /// The positions already give many blocks, so no candidate splits K.
  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (const int64_t large_tiles : {0, 1})
      for (const auto& knobs : sizes_[large_tiles].gemm.tile_candidates())
        all.push_back({knobs, large_tiles});
    return all;
  }

  /// The transforms cost the same for all candidates with one size of tile, so only the GEMM is
  /// sketched and compared.
  std::vector<Sketch> sketch(const Knobs& knobs) const {
    return sizes_[knobs.large_tiles].gemm.sketch(knobs);
  }
  LoweredTask lower_sketched(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    sizes_[knobs.large_tiles].gemm.launch_tiles(access, knobs);
    sizes_[knobs.large_tiles].plan.judge_tiles(access);
    return {{access.finish()}};
  }

  LoweredTask lower(const Knobs& knobs) const {
    const auto& [plan, gemm] = sizes_[knobs.large_tiles];
    std::array<KernelBuilder, 2> builders;
    TaskAccess first(builders[0], task_);
    Transforms::transform_inputs(first, plan, target_);
    plan.measure_pixels(first);

    TaskAccess last(builders[1], task_);
    Transforms::transform_outputs({last, plan.contraction(), gemm.layout_of_b(knobs)}, plan,
                                  target_);
    return {{first.finish(), std::move(lower_sketched(knobs).launches.front()), last.finish()},
            plan.scratch_bytes()};
  }

  int64_t extra_weight_bytes(const Knobs& knobs) const {
    return sizes_[knobs.large_tiles].plan.extra_weight_bytes();
  }

 private:
  struct TileSize {
    TileSize(const Task& task, const Target& target, int64_t outputs)
        : plan(task, outputs), gemm(task, target, plan.contraction()) {}
    TileSize(const TileSize&) = delete;  // The contraction refers to the plan.

    WinogradPlan plan;
    Gemm gemm;
  };

  const Task& task_;
  const Target& target_;
  std::array<TileSize, 2> sizes_;
};

}  // namespace onnxc::gpu
