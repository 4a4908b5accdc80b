// MatMul and 1x1 convolution. A block multiplies a chunk of rows, which stays in the L2 cache for
// the next block, by one panel of columns:
//
//                            panel 0   panel 1  ...
//     chunk 0  | tile 0 |   [ block 0 ][ block 1 ]
//              | tile 1 |   [         ][         ]
//     chunk 1  | tile 2 |   [ block n ] ...
//
// A convolution's tiles run on from one row of the image into the next, so a narrow image wastes no
// registers. Packed weights are decoded a panel at a time, into the thread's own memory, or for a
// single row straight into registers. Packed floats always go straight into registers. A B that
// only the run knows may be copied a panel at a time too.

#include <array>

#include "backends/common/anchor.h"
#include "backends/contraction/stacked_rows.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/few_rows.h"
#include "backends/cpu/likely_sizes.h"
#include "backends/cpu/run_time_panels.h"
#include "ir/block_product.h"

namespace onnxc::cpu {
namespace {

/// A MatMul's matrices are stacked at any typical size, since a run may have a batch of single
/// rows.
Contraction as_gemm(const Task& task) {
  Contraction gemm = as_contraction(task, ImagesIn::Batch);
  if (!task.anchor()->is<MatMul>()) return gemm;
  return with_stacked_rows(gemm, task.body.shape(task.anchor()->inputs[1]));
}

class Gemm {
 public:
  struct Knobs {
    int64_t rows;         ///< The height of a register tile.
    int64_t vectors;      ///< The width of a register tile.
    int64_t chunk_tiles;  ///< The register tiles down one chunk.
    int64_t prefetch;     ///< Whether a block fetches the next block's weights.
  };
  static constexpr std::array<Knob<Knobs>, 4> kKnobs{
      {{&Knobs::rows, {"rows", 1, 16}},
       {&Knobs::vectors, {"vectors", 1, 8, kShapesWeights}},
       {&Knobs::chunk_tiles, {"chunk_tiles", 1, kNoLimit}},
       {&Knobs::prefetch, {"prefetch", 0, 1}}}};

  Gemm(const Task& task, const Target& target)
      : task_(task),
        microkernel_(task, target),
        gemm_(as_gemm(task)),
        vectors_(ceil_div(gemm_.n, microkernel_.lanes())),
        packed_floats_(packed_floats_of(task)) {}

  std::vector<Knobs> candidates() const {
    constexpr int64_t kFewestTilesInChunk = 4;
    const int64_t most_prefetch = gemm_.weights || packed_floats_ ? 1 : 0;
    // Fetching ahead costs many rows next to nothing, and a run with few rows needs it.
    const int64_t least_prefetch = gemm_.m.is_open() ? most_prefetch : 0;
    std::vector<Knobs> all;
    for (const TileShape tile : microkernel_.tile_shapes(gemm_.m, vectors_, piece_limit()))
      for (const int64_t tiles :
           chunk_sizes(ceil_div(ample(gemm_.m), tile.rows), kFewestTilesInChunk))
        for (int64_t prefetch = least_prefetch; prefetch <= most_prefetch; ++prefetch)
          all.push_back({tile.rows, tile.vectors, tiles, prefetch});
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const int64_t m = gemm_.m.typical();
    const int64_t k = gemm_.k().typical();
    const Tiling rows(m, knobs.rows);
    const int64_t chunks = Chunks(rows.count(), knobs.chunk_tiles).count.fixed();
    const int64_t matrices = element_count(gemm_.batch).typical();
    const int64_t stride = task_.anchor()->is<Conv>() ? window_of(task_).back().stride : 1;
    const BlockedGemm blocked{
        .rows = rows,
        .vectors = Tiling(vectors_.typical(), knobs.vectors),
        .k = k,
        .unrolled_k = microkernel_.k_tile(),
        .lines = matrices,
        .chunks = matrices * chunks,
        .chunk_bytes = 1.0 * byte_size(gemm_.types.a) * k * m * stride / chunks,
        .prefetches = knobs.prefetch != 0};
    // With a stride each row needs a pointer, and about ten integer registers are free for that.
    const double for_pointers = rows.largest() > 10 ? 1.3 : 1.1;
    constexpr double kCyclesToDecodeVector = 2.5;
    const double decoding =
        copies_panels() ? kCyclesToDecodeVector * blocked.chunks * k * vectors_.typical() : 0;
    return (stride > 1 ? for_pointers : 1) * gemm_cycles(microkernel_, blocked, threads) +
           decoding / threads;
  }

  LoweredTask lower(const Knobs& knobs) const {
    const Extent is_single = packed_floats_ ? is_equal(gemm_.m, 1) : 0;
    if (is_single == 0) return {{lower_tiles(knobs)}};
    if (is_single == 1) return {{single_row_by_packed_floats(task_, microkernel_, gemm_)}};
    return {{only_if(is_single, single_row_by_packed_floats(task_, microkernel_, gemm_)),
             only_if(1 - is_single, lower_tiles(knobs))}};
  }

 private:
  KernelLaunch lower_tiles(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const ContractionAccess operands(access, gemm_, microkernel_.layout(gemm_, knobs.vectors));
    const Tiling& panels = operands.layout().panels;
    const Tiling row_tiles(gemm_.m, knobs.rows, piece_limit());
    const Chunks chunks(row_tiles.count(), knobs.chunk_tiles);

    const auto [batch, block] = parallel_over(b, gemm_.batch, {chunks.count, panels.count()});
    const Expr first = chunks.begin(block[0]);
    const Expr end = chunks.end(block[0]);
    std::optional<ContractionAccess> undecoded;
    if (packed_floats_ && knobs.prefetch != 0)
      undecoded.emplace(operands).read_b_from(
          access.packed(*packed_floats_, task_.body.type(*packed_floats_).size(), /*pack=*/{}));
    const auto prefetch_plan = [&](const Tile& rows) -> PrefetchPlan {
      if (!(gemm_.weights || undecoded) || knobs.prefetch == 0) return {};
      const ContractionAccess* source = undecoded ? &*undecoded : nullptr;
      if (gemm_.m.is_fixed()) return {rows.number - first, chunks.size, 1, source};
      // The pieces of an open tail differ in height, so each row counts as a pass.
      const int64_t height = row_tiles.largest();
      return {rows.start - first * height, min(chunks.size * height, gemm_.m), rows.size, source};
    };
    const auto multiply = [&](const ContractionAccess& source, const Tile& columns) {
      row_tiles.for_tiles(b, first, end, [&](const Tile& rows) {
        if ((gemm_.weights || packed_floats_) && reads_in_streams(rows, row_tiles))
          return compute_tile_in_streams(microkernel_, source, batch, rows, columns,
                                         prefetch_plan(rows));
        microkernel_.compute_tile(source, batch, rows, columns, prefetch_plan(rows),
                                  unrolled_k(rows.size < row_tiles.largest()));
      });
    };
    std::optional<BufferId> decoded;
    if (copies_panels() && !(gemm_.decodes_b && gemm_.m == 1))
      decoded = b.add_buffer({"panel", ElementType::Float32,
                              gemm_.k() * panels.largest() * microkernel_.lanes(),
                              MemorySpace::Scratch, true});
    panels.with_tile(b, block[1], [&](const Tile& columns) {
      if (!copies_panels()) return multiply(operands, columns);
      if (!gemm_.decodes_b)
        return multiply(with_packed_panel(operands, batch, columns, decoded.value()), columns);
      b.branch(
          equal(gemm_.m, Expr(1)),
          [&] {
            microkernel_.compute_tile(operands, batch, {0, 0, 1}, columns, {}, kDecodedSteps);
          },
          [&] {
            multiply(with_decoded_panel(operands, batch, columns, decoded.value()), columns);
          });
    });
    return access.finish();
  }

  /// Returns whether a tile may be the only one, and so short that it waits for the weights.
  bool reads_in_streams(const Tile& rows, const Tiling& row_tiles) const {
    const bool may_be_alone =
        gemm_.m.is_open() ? rows.size < row_tiles.largest() : gemm_.m == rows.size;
    return may_be_alone && rows.size <= kFewRows && can_read_in_streams(microkernel_, gemm_);
  }

  /// Returns whether a block first copies its panel into the thread's own memory. A B that only the
  /// run knows is copied if it is transposed, or if many tiles would read its far-apart rows.
  bool copies_panels() const {
    constexpr int64_t kFewestRowsToCopy = 32;
    constexpr int64_t kFewestColumnsToCopy = 256;
    constexpr int64_t kLongestCopy = 2048;
    if (packed_floats_) return false;  // Widening them in the main loop measures faster.
    if (gemm_.decodes_b || gemm_.b_is_k_major) return true;
    return task_.anchor()->is<MatMul>() && !gemm_.weights &&
           gemm_.types.b == ElementType::Float32 && gemm_.m.typical() >= kFewestRowsToCopy &&
           gemm_.n.typical() >= kFewestColumnsToCopy && gemm_.k().is_fixed() &&
           gemm_.k().fixed() <= kLongestCopy;
  }

  /// A product with weights often has only a few rows, such as the tokens of a query. Its time is
  /// then that of its passes over the weights, so a tail that fits the registers takes just one.
  bool has_long_pieces() const {
    return gemm_.m.is_open() && (gemm_.weights || gemm_.decodes_b) && task_.anchor()->is<MatMul>();
  }
  int64_t piece_limit() const {
    return has_long_pieces() ? kKnobs[0].limits.max : Tiling::kLargestPiece;
  }

  /// The many sizes of long pieces are unrolled less, which saves compile time. A core that
  /// multiplies by a lane needs as many steps as there are lanes.
  int unrolled_k(bool is_piece) const {
    constexpr int kStepsOfLongPiece = 4;
    const int usual = microkernel_.k_tile();
    if (!is_piece || !has_long_pieces() || microkernel_.target().multiplies_by_lane) return usual;
    return std::min(usual, kStepsOfLongPiece * microkernel_.arithmetic().dot_length());
  }

  const Task& task_;
  Microkernel microkernel_;
  Contraction gemm_;
  Extent vectors_;  ///< N, counted in vectors.
  std::optional<ValueId> packed_floats_;
};

}  // namespace

KernelTemplate matmul() {
  return make_template_for_likely_sizes<Gemm>("matmul", 1, [](const Task& task) {
    return can_tile<MatMul>(task) && !as_block_product(task.body, Uses(task.body), *task.anchor());
  });
}

KernelTemplate pointwise_conv() {
  return make_template_for_likely_sizes<Gemm>("pointwise_conv", 1, [](const Task& task) {
    return is_dense_conv(task) && is_pointwise_conv(task);
  });
}

}  // namespace onnxc::cpu
