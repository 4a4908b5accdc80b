// Depthwise convolution and pooling on a ChannelwiseTile whose patch is a few pixels of a row. A
// block computes one block of channels on a chunk of rows.

#include <array>

#include "backends/contraction/channelwise_tile.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/likely_sizes.h"
#include "backends/cpu/line_stages.h"
#include "backends/cpu/window_sweep.h"

namespace onnxc::cpu {
namespace {

class Channelwise {
 public:
  struct Knobs {
    int64_t pixels;      ///< The width of a patch.
    int64_t chunk_rows;  ///< The rows of the image that one block computes.
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::pixels, {"pixels", 1, 16}}, {&Knobs::chunk_rows, {"chunk_rows", 1, kNoLimit}}}};

  Channelwise(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        sweep_(task),
        lanes_(task.body.values[task.anchor()->output()].layout.channel_block),
        images_(task.result().type.shape[0]),
        channel_blocks_(ceil_div(task.result().type.shape[kChannelAxis].fixed(), lanes_)) {}

  std::vector<Knobs> candidates() const {
    const OperandTypes types = operand_types(task_);
    const bool in_halves = task_.anchor()->is<Conv>() &&
                           Arithmetic::lanewise(types, target_, sweep_.taps()).has_partial_sums();
    const int64_t accumulator_bytes = int64_t{lanes_} * byte_size(in_halves ? types.a : types.c);
    const int64_t vectors =
        target_.vector_registers / ceil_div(accumulator_bytes, target_.vector_bytes);
    // The registers that are left over hold a row of weights, and inputs.
    const int64_t most_pixels = std::clamp<int64_t>(vectors - 2 * sweep_.along_row().taps, 4, 16);
    const int64_t height = sweep_.rows().typical();
    std::vector<Knobs> all;
    for (int64_t pixels = most_pixels; pixels >= 2; --pixels)
      for (const int64_t rows : chunk_sizes(height, ceil_div(height, 4)))
        all.push_back({Tiling(sweep_.width(), pixels).largest(), rows});
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const int64_t planes = images_.typical() * channel_blocks_;
    return shared_cycles(row_cycles(knobs.pixels) * planes * sweep_.rows().typical(),
                         planes * Chunks(sweep_.rows(), knobs.chunk_rows).count.typical(), threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const ChannelwiseTile tile(access, target_, sweep_.unrolled_taps());
    const Chunks chunks(sweep_.rows(), knobs.chunk_rows);
    const Coordinates block = b.parallel({images_, channel_blocks_, chunks.count});
    b.loop("row", chunks.begin(block[2]), chunks.end(block[2]),
           [&](const Expr& row) { compute_row(b, tile, block[0], block[1], row, knobs.pixels); });
    return {{access.finish()}};
  }

  std::vector<LineTile> line_tiles() const {
    std::vector<LineTile> tiles;
    for (const Knobs& knobs : candidates())
      tiles.push_back({{knobs.pixels, 1}, row_cycles(knobs.pixels) * channel_blocks_});
    return tiles;
  }

  LineWriter line_writer(TaskAccess& access, TileShape shape) const {
    return [self = *this, &b = access.builder(), shape,
            tile = ChannelwiseTile(access, target_, sweep_.unrolled_taps())](const Expr& image,
                                                                             const Expr& row) {
      b.loop("channels", self.channel_blocks_,
             [&](const Expr& block) { self.compute_row(b, tile, image, block, row, shape.rows); });
    };
  }

 private:
  /// Returns the time for one row of one block of channels.
  double row_cycles(int64_t pixels) const {
    return tile_cycles(Microkernel(target_), Tiling(sweep_.width().typical(), pixels), Tiling(1, 1),
                       sweep_.taps(), sweep_.along_row().taps);
  }

  void compute_row(KernelBuilder& b, const ChannelwiseTile& tile, const Expr& image,
                   const Expr& channel_block, const Expr& row, int64_t most_pixels) const {
    const Expr channels = ramp(channel_block * lanes_, lanes_);
    sweep_.tile_row(most_pixels).for_tiles(b, [&](const Tile& pixels) {
      FixedShape patch(window_of(task_).size(), 1);
      patch.back() = pixels.size;
      tile.compute(sweep_.pixel_at(image, channels, row, pixels.start), patch);
    });
  }

  const Task& task_;
  const Target& target_;
  WindowSweep sweep_;
  int lanes_;
  Extent images_;
  int64_t channel_blocks_;
};

}  // namespace

LineStage channelwise_lines(const Task& task, const Target& target) {
  const Channelwise layer(task, target);
  return {layer.line_tiles(), std::bind_front(&Channelwise::line_writer, layer)};
}

KernelTemplate depthwise_conv() {
  return make_template_for_likely_sizes<Channelwise>("depthwise_conv", 1, is_depthwise_conv);
}

KernelTemplate pool() {
  return make_template_for_likely_sizes<Channelwise>("pool", 1, is_blocked_pool);
}

}  // namespace onnxc::cpu
