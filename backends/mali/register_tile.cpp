#include "backends/mali/register_tile.h"

#include "ir/coordinates.h"

namespace onnxc::mali {
namespace {

Arithmetic arithmetic_for(const Contraction& gemm, const RegisterTileKnobs& knobs,
                          const FixedShape& k_tile, const Target& target) {
  const bool may_sum_halves =
      knobs.half_math == 1 && element_count(k_tile) <= longest_partial_sum(target);
  const Arithmetic fastest = Arithmetic::fastest(
      gemm.types, target, may_sum_halves ? HalfMath::Native : HalfMath::Widened);
  // A dot product needs a whole vec4 of channels from each load of A.
  const bool stays_narrow =
      fastest.has_partial_sums() || (fastest.dot_length() > 1 && k_tile.back() == kVec4);
  return stays_narrow ? fastest : Arithmetic::widened_to(gemm.types.c);
}

/// Casts lanes of a vector by casting the whole vector. A Midgard does that in one instruction and
/// one register, whereas Mesa would hoist the lanes' separate casts and give each a register.
Expr cast_as_vector(const Expr& value, ElementType type) {
  const Shuffle* picked = value.as<Shuffle>();
  if (picked == nullptr || value.operands().size() > 1) return cast(value, type);
  return shuffle({cast(value.operand(0), type)}, picked->lanes);
}

}  // namespace

std::array<int64_t, 2> work_group_sizes(const Target& target) {
  // A Midgard grants 64 work-items to any kernel, and later GPUs want a few warps.
  const int64_t fewest = std::max(16, 2 * target.gpu->warp_size);
  const int64_t most = target.gpu->threads_per_block;
  return {std::min(fewest, most), std::min(4 * fewest, most)};
}

std::vector<RegisterTileKnobs> register_tile_candidates(const Contraction& gemm, int64_t most_rows,
                                                        const Target& target) {
  const int64_t n_vectors = gpu::vec4s_in_n(gemm).typical();
  const bool has_halves = fastest_half_math(gemm.types, target) != HalfMath::Widened;
  std::vector<RegisterTileKnobs> all;
  for (int64_t rows = 1; rows <= std::min<int64_t>(most_rows, 8); ++rows) {
    for (int64_t vectors = 1; vectors <= std::min<int64_t>(n_vectors, 4); ++vectors) {
      for (int64_t across = 1; across <= 16 && (across - 1) * vectors < n_vectors; across *= 2) {
        for (const int64_t threads : work_group_sizes(target)) {
          all.push_back({rows, vectors, across, threads, 0});
          if (has_halves && vectors % 2 == 0) all.push_back({rows, vectors, across, threads, 1});
        }
      }
    }
  }
  return all;
}

RegisterTile::RegisterTile(const Contraction& gemm, const RegisterTileKnobs& knobs, KLoops k_loops,
                           Shape row_tiles, const Target& target)
    : gemm_(gemm),
      knobs_(knobs),
      k_loops_(std::move(k_loops)),
      row_tiles_(std::move(row_tiles)),
      target_(target),
      panels_(Tiling::padded(gpu::vec4s_in_n(gemm), knobs.vectors * knobs.across)),
      arithmetic_(arithmetic_for(gemm, knobs, k_loops_.tile, target)) {}

/// Returns the grid of work-items: the batch, the panels, the tiles along M, and the work-items
/// across a panel.
Shape RegisterTile::work_items() const {
  Shape items = gemm_.batch;
  items.push_back(panels_.count());
  items.insert(items.end(), row_tiles_.begin(), row_tiles_.end());
  items.push_back(knobs_.across);
  return items;
}

gpu::Sketch RegisterTile::sketch(int64_t loads_of_a) const {
  const int64_t k_tiles = element_count(k_loops_.tiles).typical();
  const int64_t k = k_tiles * element_count(k_loops_.tile);
  const int64_t a = k_tiles * loads_of_a;
  const int64_t b = k * knobs_.vectors / arithmetic_.pack_length();
  // The work-items that a core holds at once share A across the panel, and B down it.
  const int64_t resident = target_.gpu->registers_per_core / target_.gpu->registers_per_thread;
  const auto down =
      std::clamp<int64_t>(resident / knobs_.across, 1, element_count(row_tiles_).typical());
  return {.blocks = ceil_div(element_count(work_items()).typical(), knobs_.threads),
          .threads = knobs_.threads,
          .tile = {knobs_.rows, knobs_.vectors},
          .arithmetic = arithmetic_,
          .k = k,
          .loads = a + b,
          .loads_from_l2 = static_cast<double>(a) / knobs_.across + static_cast<double>(b) / down};
}

PanelLayout RegisterTile::layout_of_b() const {
  return {Mapping::row_major(k_loops_.tiles) * Mapping::row_major(k_loops_.tile), panels_, kVec4,
          arithmetic_.dot_length()};
}

void RegisterTile::for_each_work_item(KernelBuilder& b,
                                      const std::function<void(const Work&)>& body) const {
  gpu::for_each_thread(b, work_items(), knobs_.threads, [&](Coordinates point) {
    for (Expr& coordinate : point) coordinate = b.let("item", coordinate);
    const auto panel = point.begin() + std::ssize(gemm_.batch);
    body({{point.begin(), panel},
          {panel + 1, point.end() - 1},
          panels_[*panel],
          point.back() * knobs_.vectors});
  });
}

Accumulators RegisterTile::accumulate(
    const ContractionAccess& operands, const Work& work, const OutputTile& output,
    const std::function<void(const Coordinates& taps, const ChannelLoop&)>& body) const {
  KernelBuilder& b = operands.builder();
  const int64_t k_in_tile = element_count(k_loops_.tile);
  const Extent& channel_tiles = k_loops_.tiles.back();

  const auto multiply = [&](Accumulators& tile, const Expr& first_k, std::vector<Expr> a,
                            int64_t first) {
    const int length = tile.arithmetic().dot_length();
    for (Expr& loaded : a) loaded = cast_as_vector(loaded, tile.arithmetic().types.a);
    for (int k = 0; k < a[0].lanes(); k += length) {
      std::vector<Expr> of_step = a;
      for (Expr& loaded : of_step) loaded = slice(loaded, k, length);
      tile.add_outer_product(of_step, [&](int64_t vector) {
        return operands.load_b(work.batch, work.panel, first_k + first + k,
                               work.first_vector + vector, tile.vectors_in_operand());
      });
    }
  };
  const auto main_loop = [&](Accumulators tile) {
    const Shape taps(k_loops_.tiles.begin(), k_loops_.tiles.end() - 1);
    rolled_loops(b, "tap", taps, [&](const Coordinates& tap) {
      body(tap, [&](const auto& load_and_multiply) {
        const auto take_k_tile = [&](const Expr& channels) {
          const Expr first_k = (flatten(tap, taps) * channel_tiles + channels) * k_in_tile;
          load_and_multiply(channels, std::bind_front(multiply, std::ref(tile), first_k));
        };
        if (!tile.arithmetic().has_partial_sums())
          return b.loop("k_tile", 0, channel_tiles, take_k_tile, Unrolling::Forbidden);
        const Chunks partial_sums(channel_tiles, longest_partial_sum(target_) / k_in_tile);
        rolled_loops(b, "partial_sum", {partial_sums.count}, [&](const Coordinates& chunk) {
          b.loop("k_tile", partial_sums.begin(chunk[0]), partial_sums.end(chunk[0]), take_k_tile,
                 Unrolling::Forbidden);
          tile.flush_partial_sums();
        });
      });
    });
    operands.redo_overflows(tile, output);
  };

  Accumulators accumulators(b, arithmetic_, {knobs_.rows, knobs_.vectors}, kVec4,
                            knobs_.vectors % 2 == 0 ? 2 : 1);
  b.branch(
      gpu::uses_half_arithmetic(arithmetic_.has_partial_sums(), target_),
      [&] { main_loop(accumulators); }, [&] { main_loop(accumulators.widened()); });
  return accumulators;
}

}  // namespace onnxc::mali
