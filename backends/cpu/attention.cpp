// Attention with an online softmax, as attention_block.h describes. If the number of queries is
// open, a single query has a launch of its own, since it would not pay for the packing of its keys.

#include <array>

#include "backends/cpu/attention_block.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/fused_rows.h"
#include "backends/cpu/likely_sizes.h"

namespace onnxc::cpu {
namespace {

class OnlineAttention {
 public:
  struct Knobs {
    int64_t rows;           ///< The height of a register tile.
    int64_t vectors;        ///< The width of a register tile.
    int64_t chunk_tiles;    ///< The tiles of queries that share one packing of the keys.
    int64_t block_vectors;  ///< The vectors of keys that are packed at a time.
  };
  static constexpr int64_t kMostRowsInTile = 8;
  static constexpr int64_t kMostTilesInChunk = 256;
  static constexpr int64_t kMostVectorsInBlock = 128;
  static constexpr std::array<Knob<Knobs>, 4> kKnobs{
      {{&Knobs::rows, {"rows", 1, kMostRowsInTile}},
       {&Knobs::vectors, {"vectors", 1, 4}},
       {&Knobs::chunk_tiles, {"chunk_tiles", 1, kMostTilesInChunk}},
       {&Knobs::block_vectors, {"block_vectors", 1, kMostVectorsInBlock}}}};

  static bool accepts(const Task& task) {
    constexpr int64_t kLargestHead = 1024;
    constexpr int64_t kHeavyNodes = 4;
    const std::optional<Attention> found = attention_of(task);
    if (!found || found->alters_weights ||
        std::ranges::count_if(task.body.nodes, std::not_fn(&Node::is<Map>)) != kHeavyNodes)
      return false;
    const AttentionAccess attention(task);
    const auto is_head_size = [](const Extent& size) {
      return size.is_fixed() && size.fixed() <= kLargestHead;
    };
    return attention.queries().bounds().max > 1 && is_head_size(attention.scores().channels) &&
           is_head_size(attention.mixing().n);
  }

  OnlineAttention(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        attention_(task),
        microkernel_(target),
        lanes_(microkernel_.lanes()),
        features_(attention_.scores().channels.fixed()),
        value_vectors_(ceil_div(attention_.mixing().n.fixed(), lanes_)) {}

  /// A chunk may fill half of the L2 cache, and a block of keys a quarter.
  std::vector<Knobs> candidates(int threads) const {
    constexpr int64_t kMostKeysInBlock = 256;
    const int64_t bytes_of_row = (features_ + value_vectors_ * lanes_) * int64_t{sizeof(float)};
    const int64_t fitting_rows = target_.l2_bytes / 2 / bytes_of_row;
    const int64_t block_vectors = ceil_div(
        std::clamp<int64_t>(fitting_rows / 2, kMostKeysInBlock / 4, kMostKeysInBlock), lanes_);
    std::vector<Knobs> all;
    for (const TileShape tile : tile_shapes()) {
      const int64_t most = std::clamp<int64_t>(
          ceil_div(std::min(std::max(fitting_rows, kMostKeysInBlock), ample(attention_.queries())),
                   tile.rows),
          1, kMostTilesInChunk);
      // The queries are cut further only to give all threads work.
      const int64_t typical = ceil_div(attention_.queries().typical(), tile.rows);
      for (const int64_t tiles : chunk_sizes(most, threads > 1 ? ceil_div(typical, threads) : most))
        for (const int64_t block : {block_vectors, 2 * block_vectors})
          all.push_back({tile.rows, tile.vectors, tiles, block});
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    constexpr double kCyclesToWeighVector = 3;
    constexpr double kCyclesToPackVector = 3;
    constexpr double kCyclesPerRowOfBlock = 10;
    constexpr int64_t kUnrolledSteps = 8;
    const int64_t queries = attention_.queries().typical();
    const int64_t key_vectors = ceil_div(attention_.keys().typical(), lanes_);
    const Tiling rows(queries, knobs.rows);
    const int64_t chunks = Chunks(rows.count(), knobs.chunk_tiles).count.fixed();
    // An open number of queries is not always the typical one, and more need more chunks.
    const double packings =
        attention_.queries().is_open()
            ? static_cast<double>(rows.count().fixed()) / static_cast<double>(knobs.chunk_tiles)
            : static_cast<double>(chunks);
    const auto packed = static_cast<double>(key_vectors * (features_ + value_vectors_ * lanes_));
    const double block_bytes =
        packed * target_.vector_bytes * std::min(1.0, 1.0 * knobs.block_vectors / key_vectors);
    const double streaming = packed * target_.vector_bytes * rows.count().fixed();
    // The keys that fill no whole panel go a vector at a time.
    const int64_t panels = attention_.keys().typical() / (knobs.vectors * lanes_);
    const auto scoring = [&](int64_t width) {
      return tile_cycles(microkernel_, rows, Tiling(width, width), features_, kUnrolledSteps);
    };
    const double cycles =
        panels * scoring(knobs.vectors) + (key_vectors - panels * knobs.vectors) * scoring(1) +
        tile_cycles(microkernel_, rows, Tiling(value_vectors_, knobs.vectors),
                    attention_.keys().typical(), lanes_) +
        queries * (kCyclesToWeighVector * key_vectors +
                   kCyclesPerRowOfBlock * ceil_div(key_vectors, knobs.block_vectors)) +
        packings * packed * kCyclesToPackVector +
        kShareOfStreaming * cycles_to_reread(target_, streaming, 3 * block_bytes);
    const int64_t heads = element_count(attention_.batch()).typical();
    return shared_cycles(cycles * heads, heads * chunks, threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    const Extent& queries = attention_.queries();
    const Tiling rows =
        queries.is_open() ? Tiling::padded(queries, knobs.rows) : Tiling(queries, knobs.rows);
    const int64_t key_vectors = ceil_div(attention_.keys(), lanes_).bounds().max;
    const AttentionTiles tiles{rows, Chunks(rows.count(), knobs.chunk_tiles), knobs.vectors,
                               std::min(knobs.block_vectors, key_vectors)};
    KernelBuilder b;
    TaskAccess access(b, task_);
    const auto [batch, block] = parallel_over(b, attention_.batch(), {tiles.chunks.count});
    write_attention_block(access, attention_, microkernel_, tiles, batch, block[0]);

    const Extent is_single = queries == attention_.keys() ? 0 : is_equal(queries, 1);
    if (is_single == 0) return {{access.finish()}};
    return {{only_if(is_single, single_row_of_stages(task_, target_)),
             only_if(1 - is_single, access.finish())}};
  }

 private:
  /// The keys are read in order, so the core hides nearly all of its waits for them.
  static constexpr double kShareOfStreaming = 0.05;

  /// Lists for each width the tallest tile that fits the registers.
  std::vector<TileShape> tile_shapes() const {
    const Extent rows = min(attention_.queries().bounds().max, Extent(kMostRowsInTile));
    std::vector<TileShape> shapes;
    for (int64_t width = 1; width <= kKnobs[1].limits.max; ++width) {
      TileShape tallest{0, width};
      for (int64_t height = 1; height <= rows.fixed(); ++height)
        for (const TileShape fitting : microkernel_.tile_shapes(height, width))
          if (fitting.vectors == width) tallest.rows = std::max(tallest.rows, fitting.rows);
      if (tallest.rows > 0) shapes.push_back(tallest);
    }
    return shapes;
  }

  const Task& task_;
  const Target& target_;
  AttentionAccess attention_;
  Microkernel microkernel_;
  int lanes_;
  int64_t features_;
  int64_t value_vectors_;
};

}  // namespace

KernelTemplate attention() { return make_template<OnlineAttention>("attention", 1); }

}  // namespace onnxc::cpu
