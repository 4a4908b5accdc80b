// Depthwise convolution and pooling, in which channels do not mix. A vector is one block of
// channels, and the register tile is a few pixels of a row:
//
//     input row   [0][1][2][3][4][5]      each is loaded once for all the taps that read it
//     results     [ 0  ][ 1  ][ 2  ][ 3  ]
//
// A block computes one block of channels on a chunk of rows.

#include <array>

#include "backends/common/anchor.h"
#include "backends/common/half_overflow.h"
#include "backends/common/reduction.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/line_stages.h"
#include "backends/cpu/weight_panels.h"
#include "backends/cpu/window_sweep.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

/// A small window is one short run, which may be summed in Float16.
ElementType running_type(const Task& task, const Target& target) {
  const Node& anchor = *task.anchor();
  if (anchor.is<Conv>() && element_count(taps_of(window_of(task))) <= kTermsInHalfRun)
    return Multiplier(task, target).sum;
  return task.body.type(anchor.output()).element;
}

class Channelwise {
 public:
  struct Knobs {
    int64_t pixels;      ///< Of a register tile.
    int64_t chunk_rows;  ///< Of the image, in a block.
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::pixels, {"pixels", 1, 16}}, {&Knobs::chunk_rows, {"chunk_rows", 1, kNoLimit}}}};

  Channelwise(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        anchor_(*task.anchor()),
        sweep_(task),
        lanes_(task.body.values[anchor_.output()].layout.channel_block),
        type_(running_type(task, target)),
        images_(task.result().type.shape[0]),
        blocks_(ceil_div(task.result().type.shape[kChannelAxis], lanes_)) {}

  std::vector<Knobs> candidates() const {
    // The rest hold a row of weights and the inputs that neighbouring pixels share.
    const int64_t most_pixels =
        std::clamp<int64_t>(target_.vector_registers / ceil_div(int64_t{lanes_} * byte_size(type_),
                                                                target_.vector_bytes) -
                                2 * sweep_.along_row().taps,
                            4, 16);
    std::vector<Knobs> all;
    for (int64_t pixels = most_pixels; pixels >= 2; --pixels)
      for (const int64_t rows : chunk_sizes(sweep_.rows(), ceil_div(sweep_.rows(), 4)))
        all.push_back({Tiling(sweep_.width(), pixels).largest(), rows});
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const int64_t planes = images_ * blocks_;
    return shared_cycles(row_cycles(knobs.pixels) * planes * sweep_.rows(),
                         planes * Chunks(sweep_.rows(), knobs.chunk_rows).count, threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Chunks chunks(sweep_.rows(), knobs.chunk_rows);
    const Tiling pixel_tiles = sweep_.tile_row(knobs.pixels);
    std::optional<WeightPanels> weights = pack_weights(access);

    const Coordinates block = b.parallel({images_, blocks_, chunks.count});
    const Expr channels = ramp(block[1] * lanes_, lanes_);
    const Weight weight = weights_of_block(weights, block[1]);
    sweep_.for_rows(b, chunks, block[2], [&](const Expr&, const Coordinates& row) {
      pixel_tiles.for_tiles(b, [&](const Tile& pixels) {
        compute_tile(access, weight, {block[0], channels, row, pixels.start, pixels.size});
      });
    });
    return {{access.finish()}};
  }

  std::vector<LineTile> line_tiles() const {
    std::vector<LineTile> tiles;
    for (const Knobs& knobs : candidates())
      tiles.push_back({{knobs.pixels, 1}, row_cycles(knobs.pixels) * blocks_});
    return tiles;
  }

  LineWriter line_writer(TaskAccess& access, TileShape shape) const {
    return [self = *this, &access, pixel_tiles = sweep_.tile_row(shape.rows),
            weights = pack_weights(access)](const Expr& image, const Expr& row) mutable {
      KernelBuilder& b = access.builder();
      b.loop("channels", self.blocks_, [&](const Expr& block) {
        const Weight weight = weights_of_block(weights, block);
        pixel_tiles.for_tiles(b, [&](const Tile& pixels) {
          self.compute_tile(
              access, weight,
              {image, ramp(block * self.lanes_, self.lanes_), {row}, pixels.start, pixels.size});
        });
      });
    };
  }

 private:
  /// The weights of a tap; empty for a pool.
  using Weight = std::function<Expr(const Expr& tap)>;

  /// For one block of channels.
  double row_cycles(int64_t pixels) const {
    return tile_cycles(Multiplier(target_), Tiling(sweep_.width(), pixels), Tiling(1, 1),
                       sweep_.taps(), sweep_.along_row().taps);
  }

  std::optional<WeightPanels> pack_weights(TaskAccess& access) const {
    if (!anchor_.is<Conv>()) return std::nullopt;
    return WeightPanels(access, depthwise_matrices(task_), Tiling(blocks_, 1), lanes_);
  }

  static Weight weights_of_block(std::optional<WeightPanels>& weights, const Expr& block) {
    if (!weights) return {};
    return [&weights, panel = weights->panel(0, {block, block, 1})](const Expr& tap) {
      return weights->load(panel, tap, 0);
    };
  }

  /// The pixels of a row that one block of channels has in registers together.
  struct OutputTile {
    Expr image;
    Expr channels;
    Coordinates row;
    Expr first_pixel;
    int64_t pixels;
  };

  void compute_tile(TaskAccess& access, const Weight& weight, const OutputTile& tile) const {
    KernelBuilder& b = access.builder();
    std::vector<VariableId> results = combine_windows(access, weight, tile, type_);
    if (type_ == ElementType::Float16) {
      for (VariableId& result : results)
        result = b.variable("total", cast(b.read(result), ElementType::Float32));
      redo_overflowed_sums(b, results, [&](const Expr& pixel) {
        const OutputTile one{tile.image, tile.channels, tile.row, tile.first_pixel + pixel, 1};
        return b.read(combine_windows(access, weight, one, ElementType::Float32).front());
      });
    }
    for (int64_t pixel = 0; pixel < tile.pixels; ++pixel)
      access.store(pixel_at(tile.image, tile.channels, tile.row, tile.first_pixel + pixel),
                   b.read(results[pixel]));
  }

  /// Returns a variable of `type` for each of the tile's pixels.
  std::vector<VariableId> combine_windows(TaskAccess& access, const Weight& weight,
                                          const OutputTile& tile, ElementType type) const {
    KernelBuilder& b = access.builder();
    const Combiner combiner = weight ? Combiner::Sum : anchor_.as<Pool>()->combiner;
    const Expr identity = splat(literal(type, identity_of(combiner, type)), lanes_);
    std::vector<VariableId> results;
    results.reserve(tile.pixels);
    for (int64_t pixel = 0; pixel < tile.pixels; ++pixel)
      results.push_back(b.variable("result", identity));

    sweep_.for_tap_rows(b, tile.row, [&](const WindowSweep::TapRow& tap_row) {
      // Pixel by pixel, so that a loaded input is soon used up.
      for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
        sweep_.unroll_taps(b, [&](const Expr& tap) {
          const Expr column = sweep_.along_row().input_at(tile.first_pixel + pixel, tap);
          const Expr inside = (column >= 0) & (column < sweep_.input_width());
          if (inside.is_integer(0)) return;
          const Coordinates source = pixel_at(tile.image, tile.channels, tap_row.input, column);
          const Expr input =
              select(inside, cast(access.load(anchor_.inputs[0], source), type), identity);
          if (!weight) return accumulate(b, combiner, results[pixel], input);
          const Expr factor = cast(weight(tap_row.number * sweep_.along_row().taps + tap), type);
          b.assign(results[pixel], mul_add(input, factor, b.read(results[pixel])),
                   Update::AddProduct);
        });
      }
    });
    return results;
  }

  const Task& task_;
  const Target& target_;
  const Node& anchor_;
  WindowSweep sweep_;
  int lanes_;
  ElementType type_;  ///< Of the results while they grow.
  int64_t images_;
  int64_t blocks_;  ///< Of channels.
};

struct DepthwiseConv : Channelwise {
  using Channelwise::Channelwise;
  static bool accepts(const Task& task) { return is_depthwise_conv(task); }
};

struct BlockedPool : Channelwise {
  using Channelwise::Channelwise;
  static bool accepts(const Task& task) { return can_tile<Pool>(task) && has_blocked_anchor(task); }
};

}  // namespace

LineStage channelwise_lines(const Task& task, const Target& target) {
  const Channelwise layer(task, target);
  return {layer.line_tiles(), std::bind_front(&Channelwise::line_writer, layer)};
}

KernelTemplate depthwise_conv() { return make_template<DepthwiseConv>("depthwise_conv", 1); }
KernelTemplate pool() { return make_template<BlockedPool>("pool", 1); }

}  // namespace onnxc::cpu
