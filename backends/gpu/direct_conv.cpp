// Convolution without shared memory, for layers with too few channels or filters to fill the tiles
// of an implicit GEMM, such as a network's first. A thread keeps a few pixels by a few filters in
// registers. A block has one panel of filters, so its threads all read the same weights:
//
//     pixel     0 1 2 3 4 5 6 7
//     thread    0 1 2 3 0 1 2 3       pixels = 2, in a block of 4

#include <array>

#include "backends/common/anchor.h"
#include "backends/contraction/contraction_access.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/threads.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kMostChannels = 8;
constexpr int64_t kMostUnrolledK = 24;

class DirectConv {
 public:
  struct Knobs {
    int64_t pixels;   ///< The pixels that one thread computes.
    int64_t filters;  ///< A thread's filters, in vec4s if the output is blocked.
    int64_t warps;    ///< The warps in a block.
  };
  static constexpr std::array<Knob<Knobs>, 3> kKnobs{{{&Knobs::pixels, {"pixels", 1, 8}},
                                                      {&Knobs::filters, {"filters", 1, 8}},
                                                      {&Knobs::warps, {"warps", 1, 8}}}};

  static bool accepts(const Task& task) {
    if (!can_tile<Conv>(task)) return false;
    return !has_blocked_anchor(task) ||
           (is_dense_conv(task) && ConvGeometry(task).channels <= kMostChannels);
  }

  DirectConv(const Task& task, const Target& target)
      : task_(task),
        conv_(as_contraction(task)),
        lanes_(has_blocked_anchor(task) ? kVec4 : 1),
        vectors_(ceil_div(conv_.n.fixed(), lanes_)),
        k_loops_(conv_.k_shape(conv_.channels), kMostUnrolledK),
        // A single filter has no other with which to share a half2 instruction.
        arithmetic_(Arithmetic::lanewise(conv_.types, target,
                                         lanes_ > 1 ? element_count(k_loops_.inner) : 1)) {}

  std::vector<Knobs> candidates() const {
    // The weights of more filters, for all of the unrolled K, would not fit the registers.
    const int64_t most_filters = std::min<int64_t>(vectors_, 16 / lanes_);
    std::vector<Knobs> all;
    for (const int64_t pixels : {1, 2, 4})
      for (const int64_t filters : {1, 2, 3, 4, 8})
        for (const int64_t warps : {2, 4})
          all.push_back({pixels, std::min(filters, most_filters), warps});
    return all;
  }

  std::vector<Sketch> sketch(const Knobs& knobs) const {
    return {{.blocks = (element_count(conv_.batch) * element_count(grid_of(knobs))).typical(),
             .threads = kWarpSize * knobs.warps,
             .tile = {knobs.pixels, knobs.filters},
             .arithmetic = arithmetic_,
             .k = conv_.k().fixed(),
             .loads = conv_.k().fixed() * (knobs.pixels + knobs.filters)}};
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Mapping k_order = Mapping::row_major(conv_.k_shape(conv_.channels));
    const ContractionAccess operands(access, conv_,
                                     {k_order, Tiling::padded(vectors_, knobs.filters), lanes_});
    const int64_t threads = kWarpSize * knobs.warps;
    const auto [batch, block] = parallel_over(b, conv_.batch, grid_of(knobs), threads);
    const Tile panel = operands.layout().panels[block[1]];
    const Expr first_pixel = block[0] * knobs.pixels * threads + b.thread_index();
    const OutputTile output{batch, [&](const Expr& row) { return first_pixel + row * threads; },
                            [&](const Expr& vector) { return panel.start + vector; }};

    Accumulators accumulators(b, arithmetic_, {knobs.pixels, knobs.filters}, lanes_);
    const auto take_step = [&](const Coordinates& k) {
      const Expr tap = flatten(std::span(k).first(k.size() - 1), conv_.taps);
      std::vector<Expr> pixels;
      pixels.reserve(knobs.pixels);
      for (int64_t row = 0; row < knobs.pixels; ++row)
        pixels.push_back(operands.load_a(output.batch, output.m(row), tap, k.back()));
      accumulators.add_outer_product(pixels, [&](int64_t vector) {
        return operands.load_b(output.batch, panel, tap * conv_.channels + k.back(), vector);
      });
    };
    k_loops_.emit(b, "k_tile", take_step, [&] { accumulators.flush_partial_sums(); });
    operands.redo_overflows(accumulators, output);
    operands.store(accumulators, output);
    return {{access.finish()}};
  }

 private:
  Shape grid_of(const Knobs& knobs) const {
    return {ceil_div(conv_.m, kWarpSize * knobs.warps * knobs.pixels),
            ceil_div(vectors_, knobs.filters)};
  }

  const Task& task_;
  Contraction conv_;
  int lanes_;
  int64_t vectors_;  ///< N, counted in vectors of `lanes_`.
  Unrolled k_loops_;
  Arithmetic arithmetic_;
};

}  // namespace

KernelTemplate direct_conv() { return make_gpu_template<DirectConv>("gpu_direct_conv", 1); }

}  // namespace onnxc::gpu
