// A 3x3 convolution of stride 1 by Winograd's method, in three launches that pass their results
// through scratch memory:
//
//     image  --transform-->  [position][channel quad][tile]
//            --multiply--->  [position][filter quad][tile]      a TiledProduct for each position
//            --transform-->  output, with the epilogue
//
// Tiles of 2x2 outputs take 4/9 of the multiplications and tiles of 4x4 take 1/4, for weights that
// are 16/9 and 4 times as large. With 4x4, a NaN or infinity in the image spoils its whole tile.

#include <array>

#include "backends/anchor.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/threads.h"
#include "backends/gpu/tiled_product.h"
#include "backends/winograd.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kTransformThreads = 128;
/// With fewer, the transforms cost more than they save.
constexpr int64_t kFewestChannels = 8;

/// A tensor between two of the launches.
struct Stage {
  const char* name;
  int64_t offset;  ///< In scratch memory, in bytes.
  Shape shape;     ///< Positions, quads and tiles.

  int64_t bytes() const { return element_count(shape) * kQuad * 4; }
  BufferId buffer(TaskAccess& access, bool writable) const {
    return access.scratch(name, offset, element_count(shape) * kQuad, writable);
  }
  /// `lanes` is a lane of the quad, or a ramp of all four.
  Expr at(const Expr& position, const Expr& quad, const Expr& tile,
          const Expr& lanes = ramp(0, kQuad)) const {
    return flatten(Coordinates{position, quad, tile}, shape) * kQuad + lanes;
  }
};

/// The convolution with one size of tile.
class WinogradPlan {
 public:
  WinogradPlan(const Task& task, const Target& target, int64_t outputs)
      : task_(task),
        target_(target),
        conv_(task),
        winograd_(outputs),
        positions_(winograd_.side() * winograd_.side()),
        tiles_{conv_.images, ceil_div(task.result().type.shape[2], outputs),
               ceil_div(task.result().type.shape[3], outputs)},
        inputs_{
            "transformed", 0, {positions_, ceil_div(conv_.channels, kQuad), element_count(tiles_)}},
        products_{"products",
                  inputs_.bytes(),
                  {positions_, ceil_div(conv_.filters, kQuad), element_count(tiles_)}},
        multiply_(task, target, make_product(), inputs_.bytes() + products_.bytes()) {}

  const TiledProduct& multiply() const { return multiply_; }

  std::vector<LaunchCost> costs(const TiledProduct::Knobs& knobs) const {
    std::vector<LaunchCost> launches = multiply_.costs(knobs);
    const auto image_bytes = static_cast<double>(task_.body.values[conv_.image].stored_bytes());
    launches.insert(launches.begin(), transform_cost(inputs_, image_bytes));
    launches.push_back(
        transform_cost(products_, task_bytes(task_) - image_bytes -
                                      static_cast<double>(task_.body.type(conv_.weights).bytes())));
    return launches;
  }

  LoweredTask lower(const TiledProduct::Knobs& knobs) const {
    LoweredTask lowered = multiply_.lower(knobs);
    lowered.launches.insert(lowered.launches.begin(), transform_inputs());
    lowered.launches.push_back(transform_products());
    return lowered;
  }

 private:
  Product make_product() const {
    const int64_t weight_bytes = 4 * positions_ * conv_.channels * conv_.filters;
    Product product{.batch = {positions_},
                    .rows = element_count(tiles_),
                    .term_quads = inputs_.shape[1],
                    .columns = conv_.filters,
                    .bytes = static_cast<double>(weight_bytes) + bytes_past_cache(inputs_) +
                             bytes_past_cache(products_)};
    product.lhs = [stage = inputs_](TaskAccess& access, const Coordinates& position,
                                    const Expr& tile, const TermQuad& term) {
      return access.builder().load(stage.buffer(access, false),
                                   stage.at(position[0], term.number(), tile),
                                   term.number() < stage.shape[1]);
    };
    product.weights = [conv = conv_, positions = positions_] {
      WeightMatrices matrices{conv.weights, positions,    conv.channels * conv.filters,
                              {},           conv.filters, 1};
      for (int64_t channel = 0; channel < conv.channels; ++channel)
        matrices.term_offsets.push_back(channel * conv.filters);
      return matrices;
    };
    product.prepare = [winograd = winograd_](const Tensor& weights) {
      return winograd.transform_weights(weights);
    };
    product.matrix = [](const Coordinates& position) { return position[0]; };
    product.store = [stage = products_](TaskAccess& access, const Coordinates& position,
                                        const Expr& tile, const Expr& quad, const Expr& sums,
                                        const Expr& is_wanted) {
      access.builder().store(stage.buffer(access, true), stage.at(position[0], quad, tile), sums,
                             is_wanted);
    };
    return product;
  }

  double bytes_past_cache(const Stage& stage) const {
    return 2 * stage.bytes() > target_.l2_bytes ? static_cast<double>(stage.bytes()) : 0;
  }

  /// A thread transforms a quad of channels if the tile is small and that leaves the GPU enough
  /// threads; otherwise one channel.
  int lanes_for(const Stage& stage) const {
    constexpr int64_t kEnoughThreads = 512;
    return winograd_.outputs() == 2 &&
                   stage.shape[1] * stage.shape[2] >= kEnoughThreads * target_.cores
               ? kQuad
               : 1;
  }

  LaunchCost transform_cost(const Stage& stage, double tensor_bytes) const {
    const int lanes = lanes_for(stage);
    return {.blocks = ceil_div(stage.shape[1] * stage.shape[2] * kQuad / lanes, kTransformThreads),
            .threads = kTransformThreads,
            .registers = 32 + positions_ * lanes,
            .instructions = 60.0 + positions_ * (5 + lanes * winograd_.side()),
            .memory_instructions = 3.0 * positions_ * lanes,
            .waits = 2,
            .memory_bytes = tensor_bytes + bytes_past_cache(stage),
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
    TaskAccess access(b, task_);
    const int width = lanes_for(stage);
    for_each_thread(b, {stage.shape[1], stage.shape[2], kQuad / width}, kTransformThreads,
                    [&](const Coordinates& point) {
                      const Expr quad = b.let("quad", point[0]);
                      const Expr lanes = ramp(point[2], width);
                      const Coordinates tile = unflatten(point[1], tiles_);
                      body(access, {quad,
                                    lanes,
                                    point[1],
                                    {tile[0], quad * kQuad + lanes, tile[1] * winograd_.outputs(),
                                     tile[2] * winograd_.outputs()}});
                    });
    return access.finish();
  }

  KernelLaunch transform_inputs() const {
    return for_each_tile(inputs_, [&](TaskAccess& access, const ThreadTile& tile) {
      std::vector<Expr> pixels;
      for (int64_t position = 0; position < positions_; ++position) {
        const Coordinates tap{position / winograd_.side(), position % winograd_.side()};
        pixels.push_back(access.load(conv_.image, window_source(window_of(task_), tile.corner,
                                                                tile.corner[kChannelAxis], tap)));
      }
      const BufferId buffer = inputs_.buffer(access, true);
      for (int64_t position = 0; const Expr& value : winograd_.transform_input(pixels))
        access.builder().store(buffer, inputs_.at(position++, tile.quad, tile.number, tile.lanes),
                               value);
    });
  }

  KernelLaunch transform_products() const {
    return for_each_tile(products_, [&](TaskAccess& access, const ThreadTile& tile) {
      const BufferId buffer = products_.buffer(access, false);
      std::vector<Expr> products;
      products.reserve(positions_);
      for (int64_t position = 0; position < positions_; ++position)
        products.push_back(access.builder().load(
            buffer, products_.at(position, tile.quad, tile.number, tile.lanes)));
      for (int64_t pixel = 0; const Expr& value : winograd_.transform_output(products)) {
        const Coordinates& corner = tile.corner;
        access.store({corner[0], corner[1], corner[2] + pixel / winograd_.outputs(),
                      corner[3] + pixel % winograd_.outputs()},
                     value);
        ++pixel;
      }
    });
  }

  const Task& task_;
  const Target& target_;
  ConvGeometry conv_;
  Winograd winograd_;
  int64_t positions_;
  Shape tiles_;  ///< Images, rows and columns of them.
  Stage inputs_;
  Stage products_;
  TiledProduct multiply_;
};

class WinogradConv {
 public:
  struct Knobs : TiledProduct::Knobs {
    int64_t large_tiles;  ///< 4x4 outputs rather than 2x2.
  };
  static constexpr auto kKnobs = [] {
    std::array<Knob<Knobs>, TiledProduct::kKnobs.size() + 1> all{
        {{&Knobs::large_tiles, {"large_tiles", 0, 1}}}};
    std::ranges::copy(TiledProduct::kKnobsOf<Knobs>, all.begin() + 1);
    return all;
  }();

  static bool accepts(const Task& task) {
    if (!is_blocked_dense_conv(task)) return false;
    const ConvGeometry conv(task);
    const auto is_plain_3 = [](const WindowAxis& axis) {
      return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    return window_of(task).size() == 2 && std::ranges::all_of(window_of(task), is_plain_3) &&
           conv.groups == 1 && conv.channels >= kFewestChannels;
  }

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

 private:
  std::array<WinogradPlan, 2> plans_;
};

}  // namespace

KernelTemplate winograd_conv() { return make_gpu_template<WinogradConv>("gpu_winograd", 1); }

}  // namespace onnxc::gpu
