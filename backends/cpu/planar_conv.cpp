// Convolution of plain images, for layers whose filters are too few to fill a vector, or whose
// weights are not constant. The vectors run along a row instead:
//
//                 pixels 0-7   pixels 8-15
//     filter 0   [  sums...  ][  sums...  ]     += weights[filter, channel, tap] * pixels[channel]
//     filter 1   [  sums...  ][  sums...  ]        for each channel and tap

#include <array>

#include "backends/common/anchor.h"
#include "backends/common/task_access.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/register_tile.h"
#include "backends/cpu/window_sweep.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

class PlanarConv {
 public:
  struct Knobs {
    int64_t filters;     ///< Of a register tile.
    int64_t vectors;     ///< Of a register tile.
    int64_t chunk_rows;  ///< Of the image, in a block.
  };
  static constexpr std::array<Knob<Knobs>, 3> kKnobs{
      {{&Knobs::filters, {"filters", 1, 16}},
       {&Knobs::vectors, {"vectors", 1, 8}},
       {&Knobs::chunk_rows, {"chunk_rows", 1, kNoLimit}}}};

  static bool accepts(const Task& task) {
    return can_tile<Conv>(task) && !has_blocked_anchor(task);
  }

  PlanarConv(const Task& task, const Target& target)
      : task_(task),
        multiplier_(task, target),
        conv_(task),
        sweep_(task),
        lanes_(multiplier_.lanes),
        vectors_(ceil_div(sweep_.width(), lanes_)) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (const TileShape tile : tile_shapes(multiplier_, conv_.filters, vectors_))
      for (const int64_t rows : chunk_sizes(sweep_.rows()))
        all.push_back({tile.rows, tile.vectors, rows});
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const Tiling filters(conv_.filters, knobs.filters);
    const int64_t slices = conv_.images * conv_.groups;
    const double row = tile_cycles(multiplier_, filters, Tiling(vectors_, knobs.vectors),
                                   conv_.channels * sweep_.taps(), sweep_.along_row().taps);
    return shared_cycles(row * slices * sweep_.rows(),
                         slices * Chunks(sweep_.rows(), knobs.chunk_rows).count * filters.count(),
                         threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Chunks chunks(sweep_.rows(), knobs.chunk_rows);
    const Tiling filter_tiles(conv_.filters, knobs.filters);
    const Tiling pixel_tiles = sweep_.tile_row(knobs.vectors, lanes_);

    const Coordinates block =
        b.parallel({conv_.images, conv_.groups, chunks.count, filter_tiles.count()});
    filter_tiles.with_tile(b, block[3], [&](const Tile& filters) {
      sweep_.for_rows(b, chunks, block[2], [&](const Expr&, const Coordinates& row) {
        pixel_tiles.for_tiles(b, [&](const Tile& pixels) {
          compute_tile(access, block[0], block[1], row, filters, pixels);
        });
      });
    });
    return {{access.finish()}};
  }

 private:
  void compute_tile(TaskAccess& access, const Expr& image, const Expr& group,
                    const Coordinates& row, const Tile& filters, const Tile& pixels) const {
    KernelBuilder& b = access.builder();
    const Expr first_filter = group * conv_.filters + filters.start;
    const auto columns = [&](int64_t vector) {
      return ramp((pixels.start + vector) * lanes_, lanes_);
    };

    RegisterTile sums(b, multiplier_, {filters.size, pixels.size});
    b.loop("channel", conv_.channels, [&](const Expr& channel) {
      sweep_.for_tap_rows(b, row, [&](const WindowSweep::TapRow& tap_row) {
        sweep_.unroll_taps(b, [&](const Expr& tap) {
          sums.add_products(
              1,
              [&](int64_t filter, const Expr&) {
                return access.load(conv_.weights,
                                   pixel_at(first_filter + filter, channel, tap_row.taps, tap));
              },
              [&](int64_t, int64_t vector) {
                const Expr source = sweep_.along_row().input_at(columns(vector), tap);
                return access.load(conv_.image, pixel_at(image, group * conv_.channels + channel,
                                                         tap_row.input, source));
              });
        });
      });
    });
    sums.for_each_sum([&](int64_t filter, int64_t vector, const Expr& sum) {
      access.store(pixel_at(image, first_filter + filter, row, columns(vector)), sum);
    });
  }

  const Task& task_;
  Multiplier multiplier_;
  ConvGeometry conv_;
  WindowSweep sweep_;
  int lanes_;
  int64_t vectors_;  ///< Of pixels, in a row.
};

}  // namespace

KernelTemplate planar_conv() { return make_template<PlanarConv>("planar_conv", 1); }

}  // namespace onnxc::cpu
