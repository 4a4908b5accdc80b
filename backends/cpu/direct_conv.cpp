// Convolution straight from the image, with no im2col. The register tile is a few pixels of a row
// by a few vectors of filters:
//
//                 filters 0-7  filters 8-15
//     pixel 0    [  C ......  ][  C ......  ]     += pixel[channel] * weights[channel, tap]
//     ...                                            for each block of channels, tap and channel
//     pixel 5    [  C ......  ][  C ......  ]
//
// A block computes one panel of filters on a chunk of rows. Pixels are read one scalar at a time,
// so the image may have any layout: a floating-point first layer reads NCHW as it is.
//
// With a single vector of filters, as in a narrow group, each multiply-add would need a load of its
// own. The tile then holds the weights of a whole row of taps, and a pixel is loaded once for all.

#include <array>

#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/likely_sizes.h"
#include "backends/cpu/line_stages.h"
#include "backends/cpu/window_sweep.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

class DirectConv {
 public:
  struct Knobs {
    int64_t pixels;      ///< The height of a register tile.
    int64_t vectors;     ///< The width of a register tile.
    int64_t chunk_rows;  ///< The rows of the image that one block computes.
    int64_t prefetch;    ///< Whether a block fetches the next block's weights.
  };
  static constexpr std::array<Knob<Knobs>, 4> kKnobs{
      {{&Knobs::pixels, {"pixels", 1, 16}},
       {&Knobs::vectors, {"vectors", 1, 8, kShapesWeights}},
       {&Knobs::chunk_rows, {"chunk_rows", 1, kNoLimit}},
       {&Knobs::prefetch, {"prefetch", 0, 1}}}};

  static bool accepts(const Task& task) {
    return is_dense_conv(task) && (!is_pointwise_conv(task) || window_of(task).back().stride > 1);
  }

  DirectConv(const Task& task, const Target& target)
      : microkernel_(task, target),
        task_(task),
        conv_(as_contraction(task, ImagesIn::Batch)),
        sweep_(task),
        channels_(conv_.channels.fixed()),
        vectors_(ceil_div(conv_.n.fixed(), microkernel_.lanes())),
        padded_channels_(round_up(channels_, microkernel_.arithmetic().dot_length())),
        channel_block_(std::min<int64_t>(padded_channels_, microkernel_.k_tile())) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    std::vector<TileShape> tiles = microkernel_.tile_shapes(sweep_.width(), vectors_);
    if (const int64_t most = most_pixels_sharing_loads(); most > 0)
      tiles.push_back({Tiling(sweep_.width(), most).largest(), 1});
    for (const TileShape tile : tiles)
      for (const int64_t rows : chunk_sizes(ample(sweep_.rows())))
        for (const int64_t prefetch : {0, 1})
          all.push_back({tile.rows, tile.vectors, rows, prefetch});
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const int64_t rows = sweep_.rows().typical();
    const Chunks chunks(rows, knobs.chunk_rows);
    const int64_t matrices = element_count(conv_.batch).typical();
    const BlockedGemm blocked{.rows = Tiling(sweep_.width().typical(), knobs.pixels),
                              .vectors = Tiling(vectors_, knobs.vectors),
                              .k = padded_channels_ * sweep_.taps(),
                              .unrolled_k = std::min(channels_, channel_block_),
                              .lines = matrices * rows,
                              .chunks = matrices * chunks.count.fixed(),
                              .chunk_bytes = 1.0 * byte_size(conv_.types.a) * channels_ *
                                             sweep_.input_pixels(chunks.size.fixed()),
                              .prefetches = knobs.prefetch != 0};
    return gemm_cycles(microkernel_, blocked, threads) * gain_of_sharing(blocked.rows.largest());
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const ContractionAccess operands = operands_of(access, knobs.vectors);
    const Tiling& panels = operands.layout().panels;
    const Chunks chunks(sweep_.rows(), knobs.chunk_rows);
    const RowTiles pixel_tiles = sweep_.tile_row(knobs.pixels);
    const Extent passes = knobs.prefetch != 0 ? chunks.size * pixel_tiles.count() : 0;

    const auto [batch, block] = parallel_over(b, conv_.batch, {chunks.count, panels.count()});
    panels.with_tile(b, block[1], [&](const Tile& filters) {
      b.loop("row", chunks.begin(block[0]), chunks.end(block[0]), [&](const Expr& row) {
        pixel_tiles.for_tiles(b, [&](const Tile& pixels) {
          const Expr pass = (row - chunks.begin(block[0])) * pixel_tiles.count() + pixels.number;
          compute_tile(operands, batch, row, pixels, filters, {pass, passes});
        });
      });
    });
    return {{access.finish()}};
  }

  std::vector<LineTile> line_tiles() const {
    std::vector<LineTile> tiles;
    for (const TileShape tile : microkernel_.tile_shapes(sweep_.width(), vectors_))
      tiles.push_back(
          {tile,
           groups() * tile_cycles(microkernel_, Tiling(sweep_.width().typical(), tile.rows),
                                  Tiling(vectors_, tile.vectors), padded_channels_ * sweep_.taps(),
                                  std::min(channels_, channel_block_))});
    return tiles;
  }

  LineWriter line_writer(TaskAccess& access, TileShape shape) const {
    return [self = *this, operands = operands_of(access, shape.vectors),
            pixel_tiles = sweep_.tile_row(shape.rows)](const Expr& image, const Expr& row) {
      KernelBuilder& b = operands.builder();
      b.loop("group", self.groups(), [&](const Expr& group) {
        operands.layout().panels.for_tiles(b, [&](const Tile& filters) {
          pixel_tiles.for_tiles(b, [&](const Tile& pixels) {
            self.compute_tile(operands, {image, group}, row, pixels, filters, {});
          });
        });
      });
    };
  }

 private:
  int64_t groups() const { return conv_.batch[1].fixed(); }

  /// Returns the height of the tallest tile whose taps share their loads of pixels, or 0 for none.
  int64_t most_pixels_sharing_loads() const {
    constexpr int64_t kMostTaps = 5;
    constexpr int64_t kMostPixels = 14;
    const Target& target = microkernel_.target();
    const WindowAxis& axis = sweep_.along_row();
    // A core that multiplies by a lane already loads several channels of a pixel at once.
    const bool suits = vectors_ == 1 && !target.multiplies_by_lane && axis.dilation == 1 &&
                       axis.stride < axis.taps && axis.taps <= kMostTaps &&
                       conv_.types.a == ElementType::Float32 &&
                       conv_.types.b == ElementType::Float32;
    return suits ? std::min(target.vector_registers - axis.taps - 2, kMostPixels) : 0;
  }

  /// Returns the time of a tile of this height over what it would take if it shared no loads.
  double gain_of_sharing(int64_t pixels) const {
    if (pixels > most_pixels_sharing_loads()) return 1;
    const Target& target = microkernel_.target();
    const double multiplying =
        std::max<double>(pixels / target.multiply_adds_per_cycle, target.multiply_add_latency);
    return multiplying / microkernel_.cycles_per_k({pixels, 1}, channel_block_);
  }

  /// Takes `steps` channels under a row of taps. `load_pixel` counts columns from the tile's first
  /// input.
  void multiply_sharing_loads(
      Accumulators& tile, int64_t steps,
      const std::function<Expr(int64_t column, int64_t k)>& load_pixel,
      const std::function<Expr(int64_t tap, int64_t k)>& load_weights) const {
    const WindowAxis& axis = sweep_.along_row();
    const int64_t pixels = tile.shape().rows;
    for (int64_t k = 0; k < steps; ++k) {
      std::vector<Expr> weights;
      weights.reserve(axis.taps);
      for (int64_t tap = 0; tap < axis.taps; ++tap) weights.push_back(load_weights(tap, k));
      for (int64_t column = 0; column < inputs_read_by(axis, pixels); ++column) {
        const Expr value = load_pixel(column, k);
        for (int64_t tap = column % axis.stride; tap < axis.taps; tap += axis.stride)
          if (const int64_t pixel = (column - tap) / axis.stride; 0 <= pixel && pixel < pixels)
            tile.add_dot_product(pixel, 0, value, weights[tap]);
      }
    }
  }

  /// K goes block of channels by block, and within a block tap by tap.
  ContractionAccess operands_of(TaskAccess& access, int64_t vectors) const {
    Shape blocks(conv_.taps.size(), 1);
    blocks.push_back(ceil_div(channels_, channel_block_));
    return {
        access,
        conv_,
        {.k_order = Mapping::row_major(blocks) * Mapping::row_major(conv_.k_shape(channel_block_)),
         .panels = Tiling(vectors_, vectors),
         .lanes = microkernel_.lanes(),
         .interleave = microkernel_.arithmetic().dot_length(),
         .excess = microkernel_.excess()}};
  }

  void compute_tile(const ContractionAccess& operands, const Coordinates& batch, const Expr& row,
                    const Tile& pixels, const Tile& filters, const PrefetchPlan& prefetch) const {
    KernelBuilder& b = operands.builder();
    TaskAccess& access = operands.task_access();
    Accumulators tile = microkernel_.accumulators(b, {pixels.size, filters.size});

    const auto first_k = [&](const Tile& channels, const Coordinates& tap_row, const Expr& tap) {
      return channels.start * sweep_.taps() +
             flatten(joined(tap_row, {tap}), conv_.taps) * channel_block_;
    };
    const auto load_pixel = [&](const Expr& channel, const Coordinates& input_row, int64_t pixel,
                                const Expr& tap) {
      const Expr column = sweep_.along_row().input_at(pixels.start + pixel, tap);
      return access.load(
          task_.anchor()->inputs[0],
          joined(joined({batch[0], batch[1] * channels_ + channel}, input_row), {column}));
    };
    const auto add_tap_row = [&](const Tile& channels, const Coordinates& tap_row,
                                 const Coordinates& input_row) {
      if (pixels.size <= most_pixels_sharing_loads()) {
        Microkernel::prefetch(operands, batch, filters, prefetch, first_k(channels, tap_row, 0),
                              channel_block_ * sweep_.along_row().taps);
        return multiply_sharing_loads(
            tile, channels.size,
            [&](int64_t column, int64_t k) {
              return load_pixel(channels.start + k, input_row, 0, column);
            },
            [&](int64_t tap, int64_t k) {
              return operands.load_b(batch, filters, first_k(channels, tap_row, tap) + k, 0);
            });
      }
      sweep_.for_taps(b, pixels, [&](const Expr& tap) {
        const Expr first = first_k(channels, tap_row, tap);
        Microkernel::prefetch(operands, batch, filters, prefetch, first, channel_block_);
        microkernel_.multiply(
            b, tile, channels.size,
            [&](int64_t pixel, const Expr& k) {
              return load_pixel(channels.start + k, input_row, pixel, tap);
            },
            [&](int64_t k, int64_t vector) {
              return operands.load_b(batch, filters, first + k, vector);
            });
      });
    };
    const auto add_channels = [&](const Tile& channels) {
      sweep_.for_tap_rows(access, sweep_.pixel_at(batch[0], 0, row, 0),
                          std::bind_front(add_tap_row, channels));
    };
    microkernel_.for_channels(b, tile, channels_, microkernel_.k_tile(), sweep_.taps(),
                              add_channels);
    microkernel_.add_excess(
        operands, tile, batch, filters, [&](int64_t pixel, const Expr& tap, const Expr& channels) {
          const Coordinates at = sweep_.pixel_at(batch[0], 0, row, pixels.start + pixel);
          return access.load(task_.anchor()->inputs[0],
                             window_source(window_of(task_), at, batch[1] * channels_ + channels,
                                           unflatten(tap, conv_.taps)));
        });

    const OutputTile output =
        OutputTile::at(batch, row * sweep_.width() + pixels.start, filters.start);
    operands.redo_overflows(tile, output);
    operands.store(tile, output);
  }

  Microkernel microkernel_;
  const Task& task_;
  Contraction conv_;
  WindowSweep sweep_;
  int64_t channels_;
  int64_t vectors_;          ///< N, counted in vectors.
  int64_t padded_channels_;  ///< The channels, rounded up to whole dot products.
  int64_t channel_block_;    ///< The steps along K that each tap takes for one block of channels.
};

}  // namespace

LineStage dense_conv_lines(const Task& task, const Target& target) {
  const DirectConv conv(task, target);
  return {conv.line_tiles(), std::bind_front(&DirectConv::line_writer, conv)};
}

KernelTemplate direct_conv() {
  return make_template_for_likely_sizes<DirectConv>("direct_conv", 1);
}

}  // namespace onnxc::cpu
