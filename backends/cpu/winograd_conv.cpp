// Winograd's method on floats, in the steps of winograd_plan.h. The weights are transformed while
// compiling. They lie in the order in which they are read, and each panel is fetched while the one
// before is multiplied. A block judges which of its outputs are drowned (see winograd/guard.h), and
// repairs those after it has stored them.

#include <array>
#include <cmath>

#include "backends/common/overlap.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/winograd_prefetch.h"
#include "backends/cpu/winograd_template.h"

namespace onnxc::cpu {
namespace {

class FloatWinogradPlan : public WinogradPlan {
 public:
  using Knobs = WinogradKnobs;
  static constexpr std::array<Knob<Knobs>, 7> kKnobs{
      {{&Knobs::height, {"height", 1, 8, kShapesWeights}},
       {&Knobs::width, {"width", 1, 8, kShapesWeights}},
       {&Knobs::rows, {"rows", 1, 16}},
       {&Knobs::vectors, {"vectors", 1, 8, kShapesWeights}},
       {&Knobs::panels, {"panels", 1, 8, kShapesWeights}},
       {&Knobs::chunk_tiles, {"chunk_tiles", 1, kNoLimit}},
       {&Knobs::launches, {"launches", 1, 2}}}};
  static constexpr bool kEnlargesWeights = true;

  static bool accepts(const Task& task) {
    return WinogradTiles::accepts(task) && operand_types(task).a == ElementType::Float32 &&
           operand_types(task).b == ElementType::Float32;
  }
  static Microkernel microkernel_for(const Task& task, const Target& target) {
    return {task, target};
  }
  static std::vector<Knobs> with_own_knobs(Knobs knobs, const WinogradTiles& /*tiles*/,
                                           int64_t filter_vectors) {
    std::vector<Knobs> all;
    for (knobs.panels = 1; knobs.panels <= 4; knobs.panels *= 2)
      if (knobs.panels / 2 * knobs.vectors < filter_vectors) all.push_back(knobs);
    return all;
  }

  FloatWinogradPlan(const Microkernel& microkernel, const WinogradTiles& tiles, const Extent& count,
                    const Knobs& knobs)
      : WinogradPlan(microkernel, tiles, count, knobs), panels_(groups_.size, knobs.vectors) {}

  int64_t weight_bytes() const override {
    return 4 * (groups_.count * groups_.size).fixed() * lanes_ * tiles_.matrices() * tiles_.k();
  }

 private:
  double group_cycles() const override {
    // Each register tile reads its panel and its rows again, from beyond the L1 cache if K is long.
    constexpr double kShareOfRereading = 0.12;
    const double column_bytes = 4.0 * tiles_.k();
    const auto panels = static_cast<double>(panels_.count().fixed());
    const double reread = 1.0 * row_tiles_.count().fixed() * products_.vectors * lanes_ +
                          panels * row_tiles_.extent().fixed();
    const double in_use = panels_.largest() * lanes_ + products_.tiles.fixed();
    return static_cast<double>(tiles_.positions()) *
           (tile_cycles(microkernel_, row_tiles_, panels_, tiles_.k(), lanes_) +
            kShareOfRereading *
                cycles_to_reread(target_, reread * column_bytes, in_use * column_bytes) +
            10.0 * chunks_.count.fixed());
  }

  double transform_cycles(WinogradTransform /*transform*/) const override {
    // A phase with one tap has no arithmetic.
    const auto in_pass = [](const TileAxis& axis) {
      return std::pow(axis.winograd().side(), 2) / static_cast<double>(3 * axis.side());
    };
    const double arithmetic = (in_pass(tiles_.down()) + in_pass(tiles_.across()) + 0.5) /
                              (1.5 * target_.multiply_adds_per_cycle);
    const double accesses = tiles_.down().side() > 1 ? 4 : 2;
    const auto sides = static_cast<double>(tiles_.down().side() + tiles_.across().side());
    return static_cast<double>(tiles_.positions()) *
               overlapped({arithmetic, accesses / target_.loads_per_cycle}) +
           accesses / 2 * sides + 15;
  }

  WinogradGuard guard(const Chunk& chunk, const Expr& tile) const {
    const Expr first = (tile - chunk.first_tile) * WinogradGuard::verdict_count(tiles_);
    return {chunk.access, tiles_, tile, {chunk.verdicts, first}};
  }

  void inspect_inputs(Chunk& chunk) const override {
    KernelBuilder& b = chunk.access.builder();
    const Extent size = products_.tiles * WinogradGuard::verdict_count(tiles_);
    chunk.verdicts =
        b.add_buffer({"verdicts", ElementType::Int32, size, MemorySpace::Scratch, true});
    chunk.for_tiles([&](const Expr& tile) {
      chunk.transforms.judge(guard(chunk, tile), [&](const Expr& vector) {
        return b.load(chunk.inputs,
                      inputs_.offsets(tiles_.positions(), ramp(vector * lanes_, lanes_),
                                      tile - chunk.first_input));
      });
    });
  }

  /// Returns the products, which read the chunk's inputs and write `products`. Their batch is
  /// {position, group, matrix}.
  ContractionAccess operands_of(const Chunk& chunk, BufferId products) const {
    KernelBuilder& b = chunk.access.builder();
    Contraction gemm = tiles_.contraction(ElementType::Float32, products_.vectors * lanes_);
    gemm.batch.insert(gemm.batch.begin(), tiles_.positions());
    gemm.load_a = [&](TaskAccess&, const Coordinates& batch, const Expr& tile, const Expr&,
                      const Expr& k) {
      return b.load(chunk.inputs, inputs_.offsets(batch[0], k, tile - chunk.first_input));
    };
    gemm.store = [&, products](TaskAccess&, const Coordinates& batch, const Expr& tile,
                               const Expr& n, const Expr& value, const Expr& is_wanted) {
      b.store(products, products_.offsets(batch[0], n, tile - chunk.first_tile), value, is_wanted);
    };
    return {chunk.access, gemm, microkernel_.layout(gemm, panels_.largest())};
  }

  std::optional<PixelPrefetcher> prefetcher(const Chunk& chunk, const Expr& group) const {
    if (is_split_ || !PixelPrefetcher::pays(tiles_.task(), target_)) return std::nullopt;
    const PixelPrefetcher::Pace pace{.tiles = std::max<int64_t>(products_.tiles.typical(), 1),
                                     .groups = groups_.count.fixed(),
                                     .vectors = products_.vectors,
                                     .turns = tiles_.positions() * panels_.count().fixed() *
                                              std::max<int64_t>(chunks_.size.typical(), 1)};
    return PixelPrefetcher(chunk.access, tiles_, pace, chunk.first_tile, chunk.end_tile, group);
  }

  void compute_group(const Chunk& chunk, const Expr& group, BufferId products) const override {
    KernelBuilder& b = chunk.access.builder();
    const ContractionAccess operands = operands_of(chunk, products);
    const Expr first = chunks_.begin(chunk.number);
    // Weights that stay in the cache from one chunk to the next need no fetching.
    const Extent passes = 2 * weight_bytes() <= target_.l2_bytes ? 0 : chunks_.size;
    const std::optional<PixelPrefetcher> pixels = prefetcher(chunk, group);
    b.loop("matrix", tiles_.matrices(), [&](const Expr& matrix) {
      panels_.for_tiles(b, [&](const Tile& columns) {
        tiles_.for_positions_of(b, matrix, [&](const Expr& position) {
          row_tiles_.for_tiles(b, first, chunks_.end(chunk.number), [&](const Tile& rows) {
            if (pixels) pixels->take_turn();
            microkernel_.compute_tile(operands, {position, group, matrix}, rows, columns,
                                      {rows.number - first, passes});
          });
        });
      });
    });
    const auto repair = [&](const Expr& tile, const Expr& filters, const Expr& columns) {
      guard(chunk, tile)
          .repair(0, tiles_.down().outputs(), filters, [&](int64_t matrix, const Expr& k) {
            return operands.load_b_anywhere({0, group, matrix}, k, columns);
          });
    };
    transform_outputs(chunk, group, products, repair);
  }

  Tiling panels_;  ///< The vectors of one group, cut into panels.
};

}  // namespace

KernelTemplate winograd_conv() {
  return make_template_for_likely_sizes<WinogradTemplate<FloatWinogradPlan>>("winograd_conv", 1);
}

}  // namespace onnxc::cpu
