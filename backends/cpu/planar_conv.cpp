// Convolution of plain images, for layers whose filters are too few to fill a vector, or whose
// weights are not constant. The operands swap their roles, and the vectors run along a row:
//
//                 pixels 0-7   pixels 8-15
//     filter 0   [  C ......  ][  C ......  ]
//     filter 1   [  C ......  ][  C ......  ]
//
// For each channel and tap, C += weights[filter, channel, tap] * pixels[channel].

#include <array>

#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/likely_sizes.h"
#include "backends/cpu/window_sweep.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

class PlanarConv {
 public:
  struct Knobs {
    int64_t filters;     ///< The height of a register tile.
    int64_t vectors;     ///< The width of a register tile.
    int64_t chunk_rows;  ///< The rows of the image that one block computes.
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
        microkernel_(task, target),
        conv_(task),
        sweep_(task),
        vectors_(ceil_div(sweep_.width(), microkernel_.lanes())) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (const TileShape tile : microkernel_.tile_shapes(conv_.filters, vectors_))
      for (const int64_t rows : chunk_sizes(sweep_.rows().typical()))
        all.push_back({tile.rows, tile.vectors, rows});
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const Tiling filters(conv_.filters, knobs.filters);
    const int64_t slices = conv_.images.typical() * conv_.groups;
    const double row = tile_cycles(microkernel_, filters, Tiling(vectors_.typical(), knobs.vectors),
                                   conv_.channels * sweep_.taps(), sweep_.along_row().taps);
    return shared_cycles(
        row * slices * sweep_.rows().typical(),
        slices * (Chunks(sweep_.rows(), knobs.chunk_rows).count * filters.count()).typical(),
        threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Chunks chunks(sweep_.rows(), knobs.chunk_rows);
    const Tiling filter_tiles(conv_.filters, knobs.filters);
    const RowTiles pixel_tiles = sweep_.tile_row(knobs.vectors, microkernel_.lanes());

    const Coordinates block =
        b.parallel({conv_.images, conv_.groups, chunks.count, filter_tiles.count()});
    filter_tiles.with_tile(b, block[3], [&](const Tile& filters) {
      b.loop("row", chunks.begin(block[2]), chunks.end(block[2]), [&](const Expr& row) {
        pixel_tiles.for_tiles(b, [&](const Tile& pixels) {
          compute_tile(access, block[0], block[1], row, filters, pixels);
        });
      });
    });
    return {{access.finish()}};
  }

 private:
  void compute_tile(TaskAccess& access, const Expr& image, const Expr& group, const Expr& row,
                    const Tile& filters, const Tile& pixels) const {
    KernelBuilder& b = access.builder();
    const int lanes = microkernel_.lanes();
    const Expr first_filter = group * conv_.filters + filters.start;
    const auto columns = [&](int64_t vector) {
      return ramp((pixels.start + vector) * lanes, lanes);
    };
    Accumulators tile = microkernel_.accumulators(b, {filters.size, pixels.size});

    const auto add_tap = [&](const Expr& channel, const Coordinates& taps,
                             const Coordinates& input_row) {
      const auto load_weight = [&](int64_t filter, const Expr&) {
        return access.load(conv_.weights, joined({first_filter + filter, channel}, taps));
      };
      const auto load_pixels = [&](int64_t, int64_t vector) {
        const Coordinates line = joined({image, group * conv_.channels + channel}, input_row);
        return access.load(
            conv_.image, joined(line, {sweep_.along_row().input_at(columns(vector), taps.back())}));
      };
      microkernel_.multiply(b, tile, 1, load_weight, load_pixels);
    };
    const Unrolled taps({sweep_.along_row().taps}, sweep_.unrolled_taps());
    b.loop("channel", conv_.channels, [&](const Expr& channel) {
      sweep_.for_tap_rows(access, sweep_.pixel_at(image, 0, row, 0),
                          [&](const Coordinates& tap_row, const Coordinates& input_row) {
                            taps.emit(b, "tap", [&](const Coordinates& tap) {
                              add_tap(channel, joined(tap_row, tap), input_row);
                            });
                          });
    });
    for (int64_t vector = 0; vector < pixels.size; ++vector)
      for (int64_t filter = 0; filter < filters.size; ++filter)
        access.store(sweep_.pixel_at(image, first_filter + filter, row, columns(vector)),
                     tile.read(filter, vector));
  }

  const Task& task_;
  Microkernel microkernel_;
  ConvGeometry conv_;
  WindowSweep sweep_;
  Extent vectors_;  ///< The width of the output, counted in vectors.
};

}  // namespace

KernelTemplate planar_conv() {
  return make_template_for_likely_sizes<PlanarConv>("planar_conv", 1);
}

}  // namespace onnxc::cpu
