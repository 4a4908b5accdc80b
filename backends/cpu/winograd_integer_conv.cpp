// Winograd's method on integers, in the steps of winograd_plan.h. It gives the direct sum bit for
// bit, for the reasons in winograd/exact_axis.cpp.
//
// Transformed, the weights of a 3x3 filter would take eight times their bytes, in the artifact and
// on their way from memory. So they stay as they are, and a block transforms them into its L1 cache
// just before it multiplies them, which costs about as much as two more tiles in its chunk:
//
//     for each K tile
//       for each row of positions
//         transform the weights                       [step along K][column][vector of filters]
//         for each column, multiply, and add to the products

#include <array>
#include <numeric>

#include "backends/common/overlap.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/winograd_template.h"

namespace onnxc::cpu {
namespace {

/// The layout of the weights, in which each tap of a phase's window has a vector of B:
///
///     [group][step along K][vector of filters][tap][lane][k % dot_length]
///
/// Elements past the filters, the channels or the window hold zero.
struct TapVectors {
  int64_t groups;
  int64_t steps;
  int64_t vectors;
  int64_t taps;
  int lanes;
  int dot_length;

  int vector_size() const { return lanes * dot_length; }
  int64_t step_size() const { return vectors * taps * vector_size(); }
  int64_t size() const { return groups * steps * step_size(); }
  template <typename Index>
  Index offset(const Index& group, const Index& step, int64_t vector, int64_t tap) const {
    return (group * steps + step) * step_size() + (vector * taps + tap) * vector_size();
  }
};

Packing packing_into(const TapVectors& layout, const WinogradTiles& tiles) {
  return [layout, window = window_of(tiles.task()), phases = tiles.folds(),
          taps_across = tiles.across().taps_in_fold(),
          padded_channels = tiles.padded_channels()](const Tensor& weights) {
    const FixedShape& shape = weights.shape();
    const TensorType type{weights.type().element, {layout.size()}};
    const int64_t size = byte_size(type.element);
    Bytes bytes(type.bytes().fixed());
    for (int64_t from = 0; from < shape[2] * shape[3]; ++from) {
      const auto [tap_down, phase_down] = std::div(from / shape[3], window[0].stride);
      const auto [tap_across, phase_across] = std::div(from % shape[3], window[1].stride);
      const std::byte* source = weights.bytes().data() + from * size;
      for (int64_t filter = 0; filter < shape[0]; ++filter) {
        const int64_t vector = filter / layout.lanes;
        const int64_t first =
            layout.offset<int64_t>(vector / layout.vectors, 0, vector % layout.vectors,
                                   tap_down * taps_across + tap_across) +
            filter % layout.lanes * layout.dot_length;
        const int64_t first_k = (phase_down * phases[1] + phase_across) * padded_channels;
        for (int64_t k = first_k; k < first_k + shape[1]; ++k) {
          const int64_t to =
              first + k / layout.dot_length * layout.step_size() + k % layout.dot_length;
          std::copy_n(source, size, &bytes[to * size]);
          source += shape[2] * shape[3] * size;
        }
      }
    }
    return Tensor(type, std::move(bytes));
  };
}

class IntegerWinogradPlan : public WinogradPlan {
 public:
  using Knobs = WinogradKnobs;
  static constexpr std::array<Knob<Knobs>, 7> kKnobs{
      {{&Knobs::height, {"height", 1, 5}},
       {&Knobs::width, {"width", 1, 5}},
       {&Knobs::rows, {"rows", 1, 16}},
       {&Knobs::vectors, {"vectors", 1, 8, kShapesWeights}},
       {&Knobs::k_tile, {"k_tile", 1, 64}},
       {&Knobs::chunk_tiles, {"chunk_tiles", 1, kNoLimit}},
       {&Knobs::launches, {"launches", 1, 2}}}};
  static constexpr bool kEnlargesWeights = false;

  static bool accepts(const Task& task) { return WinogradTiles::accepts_integers(task); }
  static Microkernel microkernel_for(const Task& task, const Target& target) {
    using enum ElementType;
    return {{Int16, Int16, Int32}, target, WinogradTransforms::output_lanes(task)};
  }
  static std::vector<Knobs> with_own_knobs(Knobs knobs, const WinogradTiles& tiles,
                                           int64_t /*filter_vectors*/) {
    std::vector<Knobs> all;
    for (knobs.k_tile = 4; knobs.k_tile <= 16; knobs.k_tile *= 2)
      if (all.empty() || knobs.k_tile / 2 * kUnitOfKTile < tiles.k()) all.push_back(knobs);
    return all;
  }

  IntegerWinogradPlan(const Microkernel& microkernel, const WinogradTiles& tiles,
                      const Extent& count, const Knobs& knobs)
      : WinogradPlan(microkernel, tiles, count, knobs),
        k_(round_up(tiles.k(), 4)),
        unrolled_k_(unrolled_part_of(k_, inputs_.lanes)),
        k_tiles_(k_ / unrolled_k_, knobs.k_tile * kUnitOfKTile / unrolled_k_),
        dot_length_(microkernel.arithmetic().dot_length()),
        layout_{groups_.count.fixed(),
                k_ / dot_length_,
                products_.vectors,
                tiles.down().taps_in_fold() * tiles.across().taps_in_fold(),
                lanes_,
                dot_length_} {}

  int64_t weight_bytes() const override {
    return layout_.size() * byte_size(operand_types(tiles_.task()).b);
  }

 private:
  static constexpr int64_t kUnitOfKTile = 16;

  /// The buffers of one group's products, and the K tile that is being added to them.
  struct KTile {
    const Chunk& chunk;
    Expr group;
    BufferId weights;
    BufferId panels;  ///< The transformed weights of one row of positions.
    BufferId products;
    Expr number;
    Expr first_k;
    Expr iterations;  ///< Each takes `unrolled_k_` of K.
  };

  /// Returns a divisor of `k` that never straddles two vectors of transformed inputs.
  static int64_t unrolled_part_of(int64_t k, int64_t lanes) {
    const int64_t most = std::min(lanes, kUnitOfKTile);
    return k <= most ? k : std::gcd(k, most);
  }

  int64_t steps_in_k_tile() const { return k_tiles_.size.fixed() * unrolled_k_ / dot_length_; }
  int64_t panels_size() const {
    return steps_in_k_tile() * tiles_.across().side() * layout_.vectors * layout_.vector_size();
  }
  Expr panel_offsets(const Expr& step, const Expr& column, int64_t vector) const {
    const Expr number = (step * tiles_.across().side() + column) * layout_.vectors + vector;
    return ramp(number * layout_.vector_size(), layout_.vector_size());
  }

  double group_cycles() const override {
    constexpr double kInstructionsPerWeight = 3.2;  // For each vector that is transformed.
    const auto positions = static_cast<double>(tiles_.positions());
    const auto chunks = static_cast<double>(chunks_.count.fixed());
    const auto k_tiles = static_cast<double>(k_tiles_.count.fixed());
    const Tiling vectors(layout_.vectors, layout_.vectors);
    const double starting = tile_cycles(microkernel_, row_tiles_, vectors, 0, unrolled_k_);
    const double multiplying = tile_cycles(microkernel_, row_tiles_, vectors, k_, unrolled_k_) +
                               (k_tiles - 1) * starting + 10 * chunks * k_tiles;
    const double transformed = chunks * positions * layout_.steps * layout_.vectors;
    // The transformed weights are written once for each chunk, and read for each register tile.
    const double passes = chunks + static_cast<double>(row_tiles_.count().fixed());
    const double bytes = 2 * positions * k_ * layout_.vectors * lanes_;
    return positions * multiplying + transformed * cycles_of(kInstructionsPerWeight) +
           cycles_to_reread(target_, passes * bytes, 2.0 * panels_size());
  }

  double transform_cycles(WinogradTransform transform) const override {
    const auto sides = static_cast<double>(tiles_.down().side() + tiles_.across().side());
    const double instructions = transform == WinogradTransform::Input ? 0.75 * sides : 0.4 * sides;
    return static_cast<double>(tiles_.positions()) *
               overlapped({cycles_of(instructions), 3 / target_.loads_per_cycle}) +
           2 * sides + 15;
  }

  /// A core has about half as many pipes again for additions and shifts as for multiplications.
  double cycles_of(double instructions) const {
    return instructions / (1.5 * target_.multiply_adds_per_cycle);
  }

  void compute_group(const Chunk& chunk, const Expr& group, BufferId products) const override {
    KernelBuilder& b = chunk.access.builder();
    const BufferId weights = chunk.access.packed(ConvGeometry(tiles_.task()).weights,
                                                 layout_.size(), packing_into(layout_, tiles_));
    const BufferId panels =
        b.add_buffer({"panels", ElementType::Int16, panels_size(), MemorySpace::Scratch, true});
    b.loop("k_tile", k_tiles_.count, [&](const Expr& number) {
      const KTile tile{chunk,
                       group,
                       weights,
                       panels,
                       products,
                       number,
                       k_tiles_.begin(number) * unrolled_k_,
                       b.let("iterations", k_tiles_.end(number) - k_tiles_.begin(number),
                             {1, k_tiles_.size.fixed()})};
      b.loop("row", tiles_.down().side(), [&](const Expr& row) {
        // Each row has code of its own, in which its coefficients are shifts, or nothing.
        for (int64_t known = 0; known < tiles_.down().side(); ++known)
          b.branch(equal(row, known), [&] { transform_weights(tile, known); });
        b.loop("column", tiles_.across().side(), [&](const Expr& column) {
          const Expr position = row * tiles_.across().side() + column;
          prefetch_next_k_tile(tile, position);
          row_tiles_.for_tiles(b, chunks_.begin(chunk.number), chunks_.end(chunk.number),
                               [&](const Tile& rows) { multiply(tile, position, column, rows); });
        });
      });
    });
    transform_outputs(chunk, group, products);
  }

  void transform_weights(const KTile& tile, int64_t row) const {
    KernelBuilder& b = tile.chunk.access.builder();
    const std::vector<double>& coefficients = tiles_.down().winograd().weight_matrix()[row];
    const int64_t taps_across = tiles_.across().taps_in_fold();
    b.loop("step", tile.iterations * (unrolled_k_ / dot_length_), [&](const Expr& step) {
      for (int64_t vector = 0; vector < layout_.vectors; ++vector) {
        const auto load = [&](int64_t tap) {
          const Expr offset =
              layout_.offset<Expr>(tile.group, tile.first_k / dot_length_ + step, vector, tap);
          return cast(b.load(tile.weights, ramp(offset, layout_.vector_size())),
                      ElementType::Int16);
        };
        std::vector<Expr> sums;
        for (int64_t across = 0; across < taps_across; ++across) {
          std::vector<Expr> taps(coefficients.size(), 0);
          for (int64_t down = 0; down < std::ssize(coefficients); ++down)
            if (coefficients[down] != 0) taps[down] = load(down * taps_across + across);
          sums.push_back(weighted_sum(coefficients, taps));
        }
        for (int64_t column = 0; const auto& of_column : tiles_.across().winograd().weight_matrix())
          b.store(tile.panels, panel_offsets(step, column++, vector),
                  weighted_sum(of_column, sums));
      }
    });
  }

  /// Fetches one position's share of the weights that follow the K tile's.
  void prefetch_next_k_tile(const KTile& tile, const Expr& position) const {
    KernelBuilder& b = tile.chunk.access.builder();
    const int64_t line = 64 / byte_size(operand_types(tiles_.task()).b);
    const int64_t lines =
        ceil_div(steps_in_k_tile() * layout_.step_size(), line * tiles_.positions());
    const Expr end = (tile.first_k + tile.iterations * unrolled_k_) / dot_length_;
    const Expr first = layout_.offset<Expr>(tile.group, end, 0, 0) + position * lines * line;
    for (int64_t number = 0; number < lines; ++number)
      b.prefetch(tile.weights, first + number * line);
  }

  void multiply(const KTile& tile, const Expr& position, const Expr& column,
                const Tile& rows) const {
    const Chunk& chunk = tile.chunk;
    KernelBuilder& b = chunk.access.builder();
    Accumulators sums = microkernel_.accumulators(b, {rows.size, layout_.vectors});
    const auto for_products = [&](const auto& body) {
      for (int64_t vector = 0; vector < layout_.vectors; ++vector)
        for (int64_t row = 0; row < rows.size; ++row)
          body(row, vector,
               products_.offsets(position, ramp(vector * lanes_, lanes_),
                                 rows.start + row - chunk.first_tile));
    };
    b.branch(tile.number > 0, [&] {
      for_products([&](int64_t row, int64_t vector, const Expr& offsets) {
        sums.advance(row, vector, sums.read(row, vector) + b.load(tile.products, offsets));
      });
    });
    // Given several steps on armv7, LLVM finishes one accumulator after another, and spills B.
    const int64_t together = target_.isa() == Isa::Armv7 ? 1 : unrolled_k_;
    b.loop("k", tile.iterations, [&](const Expr& iteration) {
      b.loop("step", unrolled_k_ / together, [&](const Expr& step) {
        const Expr first = iteration * unrolled_k_ + step * together;
        microkernel_.multiply(
            b, sums, together,
            [&](int64_t row, const Expr& k) {
              return b.load(chunk.inputs, inputs_.offsets(position, tile.first_k + first + k,
                                                          rows.start + row - chunk.first_input));
            },
            [&](int64_t k, int64_t vector) {
              return b.load(tile.panels, panel_offsets((first + k) / dot_length_, column, vector));
            });
      });
    });
    for_products([&](int64_t row, int64_t vector, const Expr& offsets) {
      b.store(tile.products, offsets, sums.read(row, vector));
    });
  }

  int64_t k_;  ///< K, padded with channels whose weights are zero.
  int64_t unrolled_k_;
  Chunks k_tiles_;  ///< The iterations of the main loop, cut into K tiles.
  int dot_length_;
  TapVectors layout_;
};

}  // namespace

KernelTemplate winograd_integer_conv() {
  return make_template_for_likely_sizes<WinogradTemplate<IntegerWinogradPlan>>(
      "winograd_integer_conv", 1);
}

}  // namespace onnxc::cpu
