// A MatMul or 1x1 convolution that leaves out the zeros which a ReLU has made. Rows differ in where
// those are, so the register tile is a single row by several panels:
//
//                      the row's bits    panel 0     panel 1     ...  panel 5
//     k = 0                  1          [ B ..... ] [ B ..... ]      [ B ..... ]
//     k = 1                  0
//     k = 2                  1          [ B ..... ] [ B ..... ]      [ B ..... ]
//                                       [ C ..... ] [ C ..... ]      [ C ..... ]
//
// Each multiply-add then loads its own vector of B, which must come from the L1 cache. So K goes in
// tiles, and all rows of a chunk use one before the next is begun. A block first copies its chunk
// of A, and notes the bits that say which elements are not zero.
//
// With few zeros this is slower than the microkernel. So a block counts a sample of its chunk, and
// multiplies it as `pointwise_conv` would if too few are zero. Both ways read the same panels.

#include <array>

#include "backends/common/anchor.h"
#include "backends/common/lanes.h"
#include "backends/common/overlap.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/likely_sizes.h"

namespace onnxc::cpu {
namespace {

/// Estimates assume that this share of the elements is not zero. In a trained ResNet-50 it falls
/// from two thirds in the first layers to under a third in the last.
constexpr double kLikelyDensity = 0.5;
/// The sums of the K tiles are added one after another, so there may not be many.
constexpr int64_t kLongestK = 16384;
constexpr int64_t kSampledRows = 4;

Expr bits_of_nonzeros(const std::vector<Expr>& vectors) {
  Expr bits = literal(ElementType::UInt64, 0);
  for (int first = 0; const Expr& vector : vectors) {
    bits = bits | (lane_bits(!equal(vector, 0)) << first);
    first += vector.lanes();
  }
  return bits;
}

class SparseProduct {
 public:
  struct Knobs {
    int64_t vectors;     ///< The width of a panel, and of a dense tile.
    int64_t panels;      ///< The width of a sparse tile.
    int64_t k_tile;      ///< In units of 16 steps.
    int64_t chunk_rows;  ///< The rows of one chunk, which are rounded up to dense tiles.
    int64_t parts;       ///< The blocks that share the columns of a chunk.
  };
  static constexpr int64_t kStepsInUnit = 16;
  static constexpr int64_t kMostPanels = 14;
  static constexpr int64_t kMostParts = 256;
  static constexpr std::array<Knob<Knobs>, 5> kKnobs{
      {{&Knobs::vectors, {"vectors", 1, 4, kShapesWeights}},
       {&Knobs::panels, {"panels", 1, kMostPanels}},
       {&Knobs::k_tile, {"k_tile", 1, 4}},
       {&Knobs::chunk_rows, {"chunk_rows", 1, 512}},
       {&Knobs::parts, {"parts", 1, kMostParts}}}};

  static bool accepts(const Task& task) {
    if (task.anchor() == nullptr || !task.stages.empty() || !may_skip_zeros(*task.anchor()) ||
        !(can_tile<MatMul>(task) || (is_dense_conv(task) && is_pointwise_conv(task))))
      return false;
    const Contraction product = as_contraction(task, ImagesIn::Batch);
    return product.weights && product.types.a == ElementType::Float32 &&
           product.types.b == ElementType::Float32 && product.k().fixed() <= kLongestK;
  }

  SparseProduct(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        microkernel_(task, target),
        gemm_(as_contraction(task, ImagesIn::Batch)),
        k_(gemm_.k().fixed()),
        vectors_(ceil_div(gemm_.n.fixed(), microkernel_.lanes())) {}

  std::vector<Knobs> candidates(int threads) const {
    constexpr int64_t kMostRowsInChunk = 200;
    const int64_t rows = std::min(ample(gemm_.m), kMostRowsInChunk);
    const int64_t most_parts = threads == 1 ? 1 : std::min<int64_t>(2 * threads, kMostParts);
    std::vector<Knobs> all;
    // A step of these panels is whole cache lines, so a sparse tile reads no byte in vain.
    for (const int64_t vectors : {2, 4}) {
      for (const int64_t k_tile : {2, 4}) {
        const int64_t in_cache =
            target_.l1_bytes * 3 / 4 / (k_tile * kStepsInUnit * target_.vector_bytes);
        const int64_t width = std::min<int64_t>(in_cache, target_.vector_registers - 2);
        const int64_t panels = std::clamp<int64_t>(width / vectors, 1, kMostPanels);
        for (const int64_t chunk : chunk_sizes(rows, ceil_div(rows, 4)))
          for (int64_t parts = 1; parts <= most_parts; parts *= 2)
            all.push_back({vectors, panels, k_tile, chunk, parts});
      }
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const Plan plan(*this, knobs);
    const int64_t matrices = element_count(gemm_.batch).typical();
    const auto rows = static_cast<double>(matrices * gemm_.m.typical());
    const int64_t chunks = matrices * plan.chunks.count.typical();
    const int64_t parts = plan.parts.count.fixed();
    const double vector_bytes = target_.vector_bytes;
    const double weight_bytes = vector_bytes * k_ * vectors_;
    const double chunk_bytes = rows / chunks * k_ * sizeof(float);

    // Each chunk brings all the weights into the L1 cache, and each sparse tile reads the chunk.
    const double waiting = weight_bytes / kMemoryBandwidth + chunks * weight_bytes / kL2Bandwidth +
                           chunks * plan.groups.count().fixed() *
                               cycles_to_reread(target_, chunk_bytes, 2 * chunk_bytes);
    // A run's chunks may all be dense, so a dense tile that is slow counts too.
    constexpr double kShareOfDenseChunks = 0.25;
    return shared_cycles(std::lerp(rows * sparse_cycles(plan, kLikelyDensity),
                                   rows * dense_cycles(plan), kShareOfDenseChunks) +
                             kShareOfWaits * waiting,
                         chunks * parts, threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Plan plan(*this, knobs);
    PanelLayout layout = microkernel_.layout(gemm_, knobs.vectors);
    layout.panels = plan.panels;
    const ContractionAccess operands(access, gemm_, layout);
    const auto [batch, at] = parallel_over(b, gemm_.batch, {plan.chunks.count, plan.parts.count});
    const BlockWriter block(*this, plan, operands, batch, at[0], at[1]);
    b.branch(block.is_sparse(), [&] { block.multiply_sparse(); }, [&] { block.multiply_dense(); });
    return {{access.finish()}};
  }

 private:
  /// This is how a config cuts up M, N and K. A group is the panels of one sparse tile.
  struct Plan {
    Plan(const SparseProduct& product, const Knobs& knobs)
        : row_tiles(product.gemm_.m, product.dense_height(knobs.vectors)),
          chunks(row_tiles.count(), ceil_div(knobs.chunk_rows, row_tiles.largest())),
          panels(Tiling::padded(product.vectors_, std::min(knobs.vectors, product.vectors_))),
          groups(panels.count(), knobs.panels),
          parts(groups.count(), ceil_div(groups.count(), knobs.parts)),
          k_tile(knobs.k_tile * kStepsInUnit),
          k_tiles(ceil_div(product.k_, k_tile)) {}

    Tiling row_tiles;
    Chunks chunks;
    Tiling panels;
    Tiling groups;
    Chunks parts;
    int64_t k_tile;
    int64_t k_tiles;
  };

  /// The height of a dense tile is no knob, since a trial's zeros would keep it from being timed.
  int64_t dense_height(int64_t vectors) const {
    const int64_t width = std::min(vectors, vectors_);
    const std::vector<TileShape> shapes = microkernel_.tile_shapes(gemm_.m, width);
    const auto tallest = std::ranges::find(shapes, width, &TileShape::vectors);
    return tallest == shapes.end() ? 1 : tallest->rows;
  }

  /// Returns the time for one row in sparse tiles, if `density` of its elements are not zero.
  double sparse_cycles(const Plan& plan, double density) const {
    // These were measured on a Zen 3.
    constexpr double kShareOfLoadsUsed = 0.92;
    constexpr double kCyclesPerKTile = 14;
    constexpr double kCyclesPerPartialSum = 2.5;
    constexpr double kCyclesToCopyVector = 3;
    // Neighbouring vectors of a row may lie far apart in the output.
    constexpr double kCyclesToStoreVector = 2.5;
    double cycles = kCyclesToCopyVector * k_ / microkernel_.lanes() * plan.parts.count.fixed() +
                    kCyclesToStoreVector * vectors_;
    for (const TileRun& run : plan.groups.runs()) {
      const auto width = static_cast<double>(run.size * plan.panels.largest());
      const double loading = (width + 1) / target_.loads_per_cycle / kShareOfLoadsUsed;
      const double multiplying =
          std::max(width / target_.multiply_adds_per_cycle, target_.multiply_add_latency + 0.3);
      // The little cores multiply nothing while they load a whole vector.
      const double step =
          target_.loads_per_cycle < 1 ? loading + multiplying : std::max(loading, multiplying);
      cycles += run.count * (density * k_ * step +
                             plan.k_tiles * (kCyclesPerKTile + kCyclesPerPartialSum * width));
    }
    return cycles;
  }

  /// Returns the time for one row in dense tiles.
  double dense_cycles(const Plan& plan) const {
    const Tiling rows(gemm_.m.typical(), plan.row_tiles.largest());
    const double column_bytes = 1.0 * k_ * target_.vector_bytes;
    const double streaming =
        rows.count().fixed() *
        cycles_to_reread(target_, column_bytes * vectors_, column_bytes * plan.panels.largest());
    return overlapped({tile_cycles(microkernel_, rows, plan.panels, k_, microkernel_.k_tile()),
                       streaming}) /
           static_cast<double>(gemm_.m.typical());
  }

  /// Returns the density up to which sparse tiles are faster.
  double break_even(const Plan& plan) const {
    const double fixed = sparse_cycles(plan, 0);
    return (dense_cycles(plan) - fixed) / (sparse_cycles(plan, 1) - fixed);
  }

  /// Writes the code for one part of the columns of one chunk.
  class BlockWriter {
   public:
    BlockWriter(const SparseProduct& product, const Plan& plan, const ContractionAccess& operands,
                Coordinates batch, const Expr& chunk, const Expr& part)
        : product_(product),
          plan_(plan),
          operands_(operands),
          b_(operands.builder()),
          lanes_(product.microkernel_.lanes()),
          batch_(std::move(batch)),
          chunk_(chunk),
          part_(part),
          // The tail of open rows may make a chunk one tile longer.
          most_rows_((plan.chunks.size.bounds().max + 1) * plan.row_tiles.largest()),
          first_row_(plan.row_tiles.start_of(plan.chunks.begin(chunk))),
          rows_(b_.let("rows", plan.row_tiles.start_of(plan.chunks.end(chunk)) - first_row_,
                       {0, most_rows_})) {}

    Expr is_sparse() const {
      const int64_t samples = std::min(kSampledRows, product_.gemm_.m.bounds().max);
      const VariableId count = b_.variable("nonzeros", 0);
      b_.loop("sample", samples, [&](const Expr& sample) {
        const Expr row = rows_ * (2 * sample + 1) / (2 * samples);
        for_k_tiles([&](const Tile& steps) {
          b_.assign(count, b_.read(count) + count_ones(bits_of_nonzeros(load_a(row, steps))));
        });
      });
      return b_.read(count) < std::llround(product_.break_even(plan_) * samples * product_.k_);
    }

    void multiply_dense() const {
      const Tiling& tiles = plan_.row_tiles;
      const Expr first = plan_.chunks.begin(chunk_);
      plan_.panels.for_tiles(
          b_, plan_.groups.start_of(plan_.parts.begin(part_)),
          plan_.groups.start_of(plan_.parts.end(part_)), [&](const Tile& panel) {
            tiles.for_tiles(b_, first, plan_.chunks.end(chunk_), [&](const Tile& rows) {
              product_.microkernel_.compute_tile(operands_, batch_, rows, panel,
                                                 {rows.number - first, plan_.chunks.size});
            });
          });
    }

    void multiply_sparse() const {
      const auto scratch = [&](const char* name, ElementType type, int64_t in_row) {
        return b_.add_buffer({name, type, most_rows_ * in_row, MemorySpace::Scratch, true});
      };
      const Scratch memory{scratch("rows", ElementType::Float32, plan_.k_tiles * plan_.k_tile),
                           scratch("nonzeros", ElementType::UInt64, plan_.k_tiles),
                           scratch("sums", ElementType::Float32,
                                   plan_.groups.largest() * plan_.panels.largest() * lanes_)};
      copy_rows(memory);
      plan_.groups.for_tiles(
          b_, plan_.parts.begin(part_), plan_.parts.end(part_), [&](const Tile& group) {
            const auto pass = [&](const Expr& k_tile) {
              b_.loop("row", rows_,
                      [&](const Expr& row) { compute_tile(memory, group, k_tile, row); });
            };
            // The first and the last pass have code of their own.
            pass(0);
            b_.loop("k_tile", 1, plan_.k_tiles - 1, pass);
            if (plan_.k_tiles > 1) pass(plan_.k_tiles - 1);
          });
    }

   private:
    struct Scratch {
      BufferId rows;      ///< [K tile][row][k]
      BufferId nonzeros;  ///< [K tile][row]
      BufferId sums;      ///< [row][vector], over the K tiles so far
    };

    void for_k_tiles(const TileBody& body) const {
      for_tiles_then_tail(b_, "k_tile", product_.k_, plan_.k_tile, body);
    }

    /// The lanes past K hold zero.
    std::vector<Expr> load_a(const Expr& row, const Tile& steps) const {
      std::vector<Expr> vectors;
      for (int64_t k = 0; k < steps.size; k += lanes_)
        vectors.push_back(
            operands_.load_a(batch_, first_row_ + row, 0, ramp(steps.start + k, lanes_)));
      return vectors;
    }

    void copy_rows(const Scratch& memory) const {
      for_k_tiles([&](const Tile& steps) {
        b_.loop("row", rows_, [&](const Expr& row) {
          const Expr place = steps.number * most_rows_ + row;
          const std::vector<Expr> vectors = load_a(row, steps);
          for (int64_t i = 0; i < std::ssize(vectors); ++i)
            b_.store(memory.rows, ramp(place * plan_.k_tile + i * lanes_, lanes_), vectors[i]);
          b_.store(memory.nonzeros, place, bits_of_nonzeros(vectors));
        });
      });
    }

    void compute_tile(const Scratch& memory, const Tile& group, const Expr& k_tile,
                      const Expr& row) const {
      const int64_t in_panel = plan_.panels.largest();
      const int64_t width = group.size * in_panel;
      const bool is_last = k_tile.is_integer(plan_.k_tiles - 1);
      prefetch_next_pass(group, k_tile, row, is_last);

      Accumulators tile = product_.microkernel_.accumulators(b_, {1, width});
      const Expr place = k_tile * most_rows_ + row;
      const Expr all = b_.load(memory.nonzeros, place);
      const VariableId left = b_.variable("left", all);
      b_.loop("nonzero", count_ones(all), [&](const Expr&) {
        const Expr bits = b_.read(left);
        const Expr k = b_.let("k", trailing_zeros(bits), {0, plan_.k_tile - 1});
        b_.assign(left, bits & (bits - 1));
        const std::array a{b_.load(memory.rows, place * plan_.k_tile + k)};
        tile.add_outer_product(a, [&](int64_t vector) {
          return operands_.load_b(batch_, plan_.panels[group.start + vector / in_panel],
                                  k_tile * plan_.k_tile + k, vector % in_panel);
        });
      });

      for (int64_t vector = 0; vector < width; ++vector) {
        const Expr in_sums = ramp((row * width + vector) * lanes_, lanes_);
        Expr sum = tile.read(0, vector);
        if (!k_tile.is_integer(0)) sum = b_.load(memory.sums, in_sums) + sum;
        if (is_last) {
          operands_.store(batch_, first_row_ + row, group.start * in_panel + vector, sum);
        } else {
          b_.store(memory.sums, in_sums, sum);
        }
      }
    }

    /// Each row asks for a step or two of the next pass's weights. A few rows alone are faster
    /// without, since they need only the weights of their own steps.
    void prefetch_next_pass(const Tile& group, const Expr& k_tile, const Expr& row,
                            bool is_last) const {
      constexpr int64_t kMostSteps = 3;
      constexpr int64_t kFloatsInCacheLine = 16;
      const int64_t steps = ceil_div(
          plan_.k_tile, ceil_div(product_.gemm_.m.typical(), plan_.chunks.count.typical()));
      if (steps > kMostSteps) return;
      const int64_t step = plan_.panels.largest() * lanes_;
      const int64_t panel = product_.k_ * step;
      const Expr next =
          is_last ? Expr((group.size - 1) * panel) : (k_tile + 1) * plan_.k_tile * step - panel;
      for (int64_t number = 0; number < group.size; ++number)
        for (int64_t ahead = 0; ahead < steps * step; ahead += kFloatsInCacheLine)
          operands_.prefetch_b(batch_, plan_.panels[group.start + number],
                               next + row * steps * step + ahead);
    }

    const SparseProduct& product_;
    const Plan& plan_;
    const ContractionAccess& operands_;
    KernelBuilder& b_;
    int lanes_;
    Coordinates batch_;
    Expr chunk_;
    Expr part_;
    int64_t most_rows_;
    Expr first_row_;
    Expr rows_;
  };

  const Task& task_;
  const Target& target_;
  Microkernel microkernel_;
  Contraction gemm_;
  int64_t k_;
  int64_t vectors_;  ///< N, counted in vectors.
};

}  // namespace

KernelTemplate sparse_product() {
  return make_template_for_likely_sizes<SparseProduct>("sparse_product", 1);
}

}  // namespace onnxc::cpu
