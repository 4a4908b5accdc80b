// Winograd's launches with a TiledProduct in the middle. A thread transforms a whole tile.

#include <array>

#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/tiled_product.h"
#include "backends/gpu/winograd_plan.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kTransformThreads = 128;

/// The convolution with one size of tile.
class WinogradPlan : public WinogradStages {
 public:
  WinogradPlan(const Task& task, const Target& target, int64_t outputs)
      : WinogradStages(task, target, outputs),
        multiply_(task, target, product(), scratch_bytes()) {}

  const TiledProduct& multiply() const { return multiply_; }

  std::vector<LaunchCost> costs(const TiledProduct::Knobs& knobs) const {
    std::vector<LaunchCost> launches = multiply_.costs(knobs);
    launches.insert(launches.begin(), transform_cost(inputs, input_traffic()));
    launches.push_back(transform_cost(products, output_traffic()));
    return launches;
  }

  LoweredTask lower(const TiledProduct::Knobs& knobs) const {
    LoweredTask lowered = multiply_.lower(knobs);
    lowered.launches.insert(lowered.launches.begin(), transform_inputs());
    lowered.launches.push_back(transform_products());
    return lowered;
  }

 private:
  /// A thread transforms a quad of channels if the tile is small and that leaves the GPU enough
  /// threads; otherwise one channel.
  int lanes_for(const Stage& stage) const {
    constexpr int64_t kEnoughThreads = 512;
    return winograd.outputs() == 2 &&
                   stage.shape[1] * stage.shape[2] >= kEnoughThreads * target.cores
               ? kQuad
               : 1;
  }

  LaunchCost transform_cost(const Stage& stage, double traffic) const {
    const int lanes = lanes_for(stage);
    return {.blocks = ceil_div(stage.shape[1] * stage.shape[2] * kQuad / lanes, kTransformThreads),
            .threads = kTransformThreads,
            .registers = 32 + positions * lanes,
            .instructions = 60.0 + positions * (5 + lanes * winograd.side()),
            .memory_instructions = 3.0 * positions * lanes,
            .waits = 2,
            .memory_bytes = traffic,
            .cache_bytes = 2.0 * stage.bytes()};
  }

  struct ThreadTile {
    Expr quad;
    Expr lanes;
    Expr number;
    /// Of the tile's first output, with the thread's channels.
    Coordinates corner;
  };

  KernelLaunch for_each_tile(
      const Stage& stage, const std::function<void(TaskAccess&, const ThreadTile&)>& body) const {
    KernelBuilder b;
    TaskAccess access(b, task);
    const int width = lanes_for(stage);
    for_each_thread(b, {stage.shape[1], stage.shape[2], kQuad / width}, kTransformThreads,
                    [&](const Coordinates& point) {
                      const Expr quad = b.let("quad", point[0]);
                      const Expr lanes = ramp(point[2], width);
                      body(access, {quad, lanes, point[1], corner(point[1], quad * kQuad + lanes)});
                    });
    return access.finish();
  }

  KernelLaunch transform_inputs() const {
    return for_each_tile(inputs, [&](TaskAccess& access, const ThreadTile& tile) {
      std::vector<Expr> pixels;
      pixels.reserve(positions);
      for (int64_t position = 0; position < positions; ++position)
        pixels.push_back(load_pixel(access, tile.corner, position / winograd.side(),
                                    position % winograd.side()));
      const BufferId buffer = inputs.buffer(access, true);
      for (int64_t position = 0; const Expr& value : winograd.transform_input(pixels))
        access.builder().store(buffer, inputs.at(position++, tile.quad, tile.number, tile.lanes),
                               as_input(value));
    });
  }

  KernelLaunch transform_products() const {
    return for_each_tile(products, [&](TaskAccess& access, const ThreadTile& tile) {
      const BufferId buffer = products.buffer(access, false);
      std::vector<Expr> sums;
      sums.reserve(positions);
      for (int64_t position = 0; position < positions; ++position)
        sums.push_back(access.builder().load(
            buffer, products.at(position, tile.quad, tile.number, tile.lanes)));
      for (int64_t pixel = 0; const Expr& value : winograd.transform_output(sums)) {
        const Coordinates& corner = tile.corner;
        access.store({corner[0], corner[1], corner[2] + pixel / winograd.outputs(),
                      corner[3] + pixel % winograd.outputs()},
                     value);
        ++pixel;
      }
    });
  }

  TiledProduct multiply_;
};

class WinogradConv {
 public:
  struct Knobs : TiledProduct::Knobs {
    int64_t large_tiles;  ///< 4x4 outputs rather than 2x2.
  };
  static constexpr auto kKnobs =
      with_knob<Knobs>(TiledProduct::kKnobsOf<Knobs>, {&Knobs::large_tiles, {"large_tiles", 0, 1}});

  static bool accepts(const Task& task) { return WinogradStages::accepts(task); }

  WinogradConv(const Task& task, const Target& target)
      : plans_{WinogradPlan(task, target, 2), WinogradPlan(task, target, 4)} {}

  /// The positions already give many blocks, so the terms are not split.
  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (const int64_t large_tiles : {0, 1})
      for (const TiledProduct::Knobs& knobs : plans_[large_tiles].multiply().candidates())
        if (knobs.splits == 1) all.push_back({knobs, large_tiles});
    return all;
  }

  std::vector<LaunchCost> costs(const Knobs& knobs) const {
    return plans_[knobs.large_tiles].costs(knobs);
  }
  LoweredTask lower(const Knobs& knobs) const { return plans_[knobs.large_tiles].lower(knobs); }
  int64_t extra_weight_bytes(const Knobs& knobs) const {
    return plans_[knobs.large_tiles].extra_weight_bytes();
  }

 private:
  std::array<WinogradPlan, 2> plans_;
};

}  // namespace

KernelTemplate winograd_conv() { return make_gpu_template<WinogradConv>("gpu_winograd", 1); }

}  // namespace onnxc::gpu
