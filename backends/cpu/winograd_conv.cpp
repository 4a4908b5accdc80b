// Convolution by Winograd's method, as winograd/tiles.h describes it. A block takes a chunk of
// tiles all the way, so that what is between the steps stays in the caches:
//
//     transform the chunk's inputs                    [position][vector of K][tile]
//     judge which outputs are drowned                 see winograd/guard.h
//     for each group of filters
//       for each position, multiply                   [position][vector of filters][tile]
//       transform the products, store them, and repair those that are drowned
//
// A small image has too few chunks for the threads. Its inputs are then transformed by a launch of
// their own, and a block takes one group of filters. The weights lie in the order in which they are
// read, and each panel is fetched while the one before is multiplied.

#include <array>
#include <map>

#include "backends/common/overlap.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/likely_sizes.h"
#include "backends/cpu/winograd_transforms.h"

namespace onnxc::cpu {
namespace {

struct WinogradKnobs {
  int64_t height;       ///< The outputs down a Winograd tile.
  int64_t width;        ///< The outputs across a Winograd tile.
  int64_t rows;         ///< The height of a register tile, each row of which is a Winograd tile.
  int64_t vectors;      ///< The width of a register tile.
  int64_t panels;       ///< The register tiles across a group of filters.
  int64_t chunk_tiles;  ///< The register tiles down a chunk.
  int64_t launches;     ///< With 2, the inputs are transformed by a launch of their own.
};

/// The layout of transformed tiles: [position][vector of channels][tile][lane].
struct Planes {
  /// The positions are an odd number of cache lines apart, so a tile does not crowd one cache set.
  Extent position_stride() const {
    return (ceil_div(vectors * lanes * tiles, 16) / 2 * 2 + 1) * 16;
  }
  Extent size() const { return positions * position_stride(); }
  double bytes() const { return 4.0 * static_cast<double>(size().typical()); }
  Expr offsets(const Expr& position, const Expr& channels, const Expr& tile) const {
    return position * position_stride() + (channels / lanes * tiles + tile) * lanes +
           channels % lanes;
  }

  int64_t positions;
  int64_t vectors;
  Extent tiles;
  int lanes;
};

/// The sizes that follow from the knobs, and the cost and kernels that follow from those.
class WinogradPlan {
 public:
  /// `count` is that of the tiles, or for estimates its typical value.
  WinogradPlan(const Microkernel& microkernel, const WinogradTiles& tiles, const Extent& count,
               const WinogradKnobs& knobs)
      : microkernel_(microkernel),
        target_(microkernel.target()),
        tiles_(tiles),
        lanes_(microkernel.lanes()),
        is_split_(knobs.launches == 2),
        filter_vectors_(ceil_div(ConvGeometry(tiles.task()).filters, lanes_)),
        groups_(filter_vectors_, knobs.panels * knobs.vectors),
        panels_(groups_.size, knobs.vectors),
        row_tiles_(count, knobs.rows),
        chunks_(row_tiles_.count(), knobs.chunk_tiles),
        products_{tiles.positions(), groups_.size.fixed(),
                  min(chunks_.size * row_tiles_.largest(), count), lanes_},
        inputs_{tiles.positions() + 1, ceil_div(tiles.k(), lanes_),
                is_split_ ? count : products_.tiles, lanes_} {}

  int64_t weight_bytes() const {
    return 4 * (groups_.count * groups_.size).fixed() * lanes_ * tiles_.positions() * tiles_.k();
  }
  double scratch_bytes() const { return inputs_.bytes() + products_.bytes(); }

  double cycles(int threads) const {
    const auto tiles = static_cast<double>(row_tiles_.extent().fixed());
    const auto positions = static_cast<double>(tiles_.positions());
    const auto chunks = static_cast<double>(chunks_.count.fixed());
    const auto groups = static_cast<double>(groups_.count.fixed());
    const auto weights = static_cast<double>(weight_bytes());
    const double chunk_inputs = inputs_.bytes() * products_.tiles.fixed() / inputs_.tiles.fixed();
    const double all_inputs = inputs_.bytes() * tiles / inputs_.tiles.fixed();
    const double all_products = products_.bytes() * groups * tiles / products_.tiles.fixed();
    const double between_steps = chunk_inputs + products_.bytes();

    const double multiplying =
        positions * groups *
        (tile_cycles(microkernel_, row_tiles_, panels_, tiles_.k(), lanes_) + 10 * chunks);
    // Each pass over the inputs shares the cache with a group's weights.
    const double streaming =
        weights / kMemoryBandwidth +
        cycles_to_reread(target_, weights * (chunks - 1), weights + between_steps) +
        cycles_to_reread(target_, all_inputs * groups, between_steps + weights / groups);
    const double gathering = WinogradTransforms::gathers(tiles_.task()) ? lanes_ / 2.0 : 0;
    const double input_transform =
        tiles * inputs_.vectors * transform_cycles(gathering) +
        cycles_to_reread(target_, all_inputs, is_split_ ? all_inputs : between_steps);
    const double output_transform = tiles * filter_vectors_ * transform_cycles(0) +
                                    cycles_to_reread(target_, all_products, between_steps);
    const double rest = overlapped({multiplying, streaming}) + 0.1 * streaming + output_transform;
    if (!is_split_) return shared_cycles(input_transform + rest, chunks_.count.fixed(), threads);
    return shared_cycles(input_transform, inputs_.vectors * chunks_.count.fixed(), threads) +
           shared_cycles(rest, (chunks_.count * groups_.count).fixed(), threads);
  }

  LoweredTask lower() const {
    if (!is_split_) return {{all_in_one()}};
    return {{transform_all_inputs(), multiply_all()}, 4 * inputs_.size()};
  }

 private:
  /// The chunk of tiles that a block works on, and where it keeps their transformed inputs.
  struct Chunk {
    TaskAccess& access;
    WinogradTransforms transforms;
    Expr number;
    Expr first_tile;
    Expr end_tile;
    BufferId inputs;
    Expr first_input;  ///< The tile that `inputs` starts with.
    BufferId verdicts{};

    void for_tiles(const KernelBuilder::LoopBody& body) const {
      access.builder().loop("tile", first_tile, end_tile, body);
    }
  };

  /// Returns the time to transform one vector of channels of one tile.
  double transform_cycles(double extra_of_load) const {
    const auto sides = static_cast<double>(tiles_.down().side() + tiles_.across().side());
    const double arithmetic = (sides / 3 + 0.5) / (1.5 * target_.multiply_adds_per_cycle);
    return static_cast<double>(tiles_.positions()) *
               (overlapped({arithmetic, 4 / target_.loads_per_cycle}) + extra_of_load) +
           2 * sides + 15;
  }

  Chunk start_chunk(TaskAccess& access, const Expr& number, bool writes_inputs) const {
    KernelBuilder& b = access.builder();
    const Expr first =
        b.let_within("first_tile", row_tiles_.start_of(chunks_.begin(number)), {0, tiles_.count()});
    const Expr end =
        b.let_within("end_tile", row_tiles_.start_of(chunks_.end(number)), {0, tiles_.count()});
    const BufferId inputs = is_split_ ? access.scratch("inputs", 0, inputs_.size(), writes_inputs)
                                      : b.add_buffer({"inputs", ElementType::Float32,
                                                      inputs_.size(), MemorySpace::Scratch, true});
    return {access, {access, tiles_, lanes_}, number, first, end, inputs, is_split_ ? 0 : first};
  }

  KernelLaunch all_in_one() const {
    constexpr int64_t kMostUnrolledVectors = 4;
    KernelBuilder b;
    TaskAccess access(b, tiles_.task());
    Chunk chunk = start_chunk(access, b.parallel({chunks_.count})[0], true);
    // Unrolled, each lane that is gathered from a plain image has a known channel and phase.
    const bool unrolls = WinogradTransforms::gathers(tiles_.task());
    Unrolled({inputs_.vectors}, unrolls ? kMostUnrolledVectors : 1)
        .emit(b, "k_vector",
              [&](const Coordinates& vector) { transform_inputs(chunk, vector[0]); });
    judge_tiles(chunk);
    b.loop("group", groups_.count, [&](const Expr& group) { compute_group(chunk, group); });
    return access.finish();
  }

  KernelLaunch transform_all_inputs() const {
    KernelBuilder b;
    TaskAccess access(b, tiles_.task());
    const Coordinates block = b.parallel({inputs_.vectors, chunks_.count});
    transform_inputs(start_chunk(access, block[1], true), block[0]);
    return access.finish();
  }

  KernelLaunch multiply_all() const {
    KernelBuilder b;
    TaskAccess access(b, tiles_.task());
    const Coordinates block = b.parallel({chunks_.count, groups_.count});
    Chunk chunk = start_chunk(access, block[0], false);
    judge_tiles(chunk);
    compute_group(chunk, block[1]);
    return access.finish();
  }

  Expr channels_of(const Expr& vector) const { return ramp(vector * lanes_, lanes_); }

  void transform_inputs(const Chunk& chunk, const Expr& vector) const {
    chunk.for_tiles([&](const Expr& tile) {
      chunk.transforms.transform_input(tile, vector, chunk.inputs, [&](const Expr& position) {
        return inputs_.offsets(position, channels_of(vector), tile - chunk.first_input);
      });
    });
  }

  WinogradGuard guard(const Chunk& chunk, const Expr& tile) const {
    const Expr first = (tile - chunk.first_tile) * WinogradGuard::verdict_count(tiles_);
    return {chunk.access, tiles_, tile, {chunk.verdicts, first}};
  }

  void judge_tiles(Chunk& chunk) const {
    KernelBuilder& b = chunk.access.builder();
    const Extent size = products_.tiles * WinogradGuard::verdict_count(tiles_);
    chunk.verdicts =
        b.add_buffer({"verdicts", ElementType::Int32, size, MemorySpace::Scratch, true});
    chunk.for_tiles([&](const Expr& tile) {
      chunk.transforms.judge(guard(chunk, tile), [&](const Expr& vector) {
        return b.load(chunk.inputs, inputs_.offsets(tiles_.positions(), channels_of(vector),
                                                    tile - chunk.first_input));
      });
    });
  }

  /// Returns the products, which read the chunk's inputs and write `products`.
  ContractionAccess operands_of(const Chunk& chunk, BufferId products) const {
    KernelBuilder& b = chunk.access.builder();
    Contraction gemm = tiles_.contraction(ElementType::Float32, products_.vectors * lanes_);
    gemm.load_a = [&](TaskAccess&, const Coordinates& batch, const Expr& tile, const Expr&,
                      const Expr& k) {
      return b.load(chunk.inputs, inputs_.offsets(batch[1], k, tile - chunk.first_input));
    };
    gemm.store = [&, products](TaskAccess&, const Coordinates& batch, const Expr& tile,
                               const Expr& n, const Expr& value, const Expr& is_wanted) {
      b.store(products, products_.offsets(batch[1], n, tile - chunk.first_tile), value, is_wanted);
    };
    return {chunk.access, gemm, microkernel_.layout(gemm, panels_.largest())};
  }

  void compute_group(const Chunk& chunk, const Expr& group) const {
    KernelBuilder& b = chunk.access.builder();
    const BufferId products = b.add_buffer(
        {"products", ElementType::Float32, products_.size(), MemorySpace::Scratch, true});
    const ContractionAccess operands = operands_of(chunk, products);
    const Expr first = chunks_.begin(chunk.number);
    b.loop("position", tiles_.positions(), [&](const Expr& position) {
      panels_.for_tiles(b, [&](const Tile& columns) {
        row_tiles_.for_tiles(b, first, chunks_.end(chunk.number), [&](const Tile& rows) {
          microkernel_.compute_tile(operands, {group, position}, rows, columns,
                                    {rows.number - first, chunks_.size});
        });
      });
    });

    b.loop("vector", groups_.end(group) - groups_.begin(group), [&](const Expr& vector) {
      const Expr n = channels_of(b.let("in_group", vector, Interval::below(products_.vectors)));
      const Expr filters = channels_of(
          b.let("vector", groups_.begin(group) + vector, Interval::below(filter_vectors_)));
      chunk.for_tiles([&](const Expr& tile) {
        chunk.transforms.transform_output(tile, filters, products, [&](const Expr& position) {
          return products_.offsets(position, n, tile - chunk.first_tile);
        });
        guard(chunk, tile)
            .repair(0, tiles_.down().outputs(), filters, [&](int64_t position, const Expr& k) {
              return operands.load_b_anywhere({group, position}, k, n);
            });
      });
    });
  }

  const Microkernel& microkernel_;
  const Target& target_;
  const WinogradTiles& tiles_;
  int lanes_;
  bool is_split_;
  int64_t filter_vectors_;
  Chunks groups_;  ///< The vectors of filters, cut into groups.
  Tiling panels_;  ///< The vectors of one group, cut into panels.
  Tiling row_tiles_;
  Chunks chunks_;
  Planes products_;
  Planes inputs_;  ///< The last position holds the pixels' magnitudes.
};

class WinogradConv {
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

  static bool accepts(const Task& task) {
    return WinogradTiles::accepts(task) && operand_types(task).a == ElementType::Float32 &&
           operand_types(task).b == ElementType::Float32;
  }

  WinogradConv(const Task& task, const Target& target) : task_(task), microkernel_(task, target) {}

  std::vector<Knobs> candidates() const {
    const Shape& output = task_.result().type.shape;
    std::vector<Knobs> all;
    for (const int64_t height : tile_sides(0)) {
      for (const int64_t width : tile_sides(1)) {
        const WinogradTiles& tiles = tiles_for(height, width);
        // On a square problem, a tile and its transpose are equally fast.
        const bool is_twin = height > width && window_of(task_)[0] == window_of(task_)[1] &&
                             output[2].typical() == output[3].typical();
        if (!is_twin && tiles.down().outputs() == height && tiles.across().outputs() == width)
          add_candidates(tiles, all);
      }
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    return typical_plan(knobs).cycles(threads);
  }
  /// Returns the mean number of tiles at sizes near those of `likely`, over the number at those.
  double luck(const Knobs& knobs, const Task& likely) const {
    const auto along = [&](int axis, int64_t side) {
      if (task_.result().type.shape[axis].is_fixed()) return 1.0;
      const int64_t outputs = likely.result().type.shape[axis].fixed();
      return (outputs + (side - 1) / 2.0) / round_up(outputs, side);
    };
    return along(kFirstSpatialAxis, knobs.height) * along(kFirstSpatialAxis + 1, knobs.width);
  }
  LoweredTask lower(const Knobs& knobs) const { return plan(knobs).lower(); }
  int64_t extra_weight_bytes(const Knobs& knobs) const {
    return typical_plan(knobs).weight_bytes() -
           task_.body.type(ConvGeometry(task_).weights).bytes().fixed();
  }

 private:
  /// Returns each side that covers the output in fewer tiles than any smaller side.
  std::vector<int64_t> tile_sides(int axis) const {
    const int64_t extent = ample(task_.result().type.shape[kFirstSpatialAxis + axis]);
    if (extent == 1 || WinogradTiles::taps_in_phase(window_of(task_)[axis]) == 1) return {1};
    std::vector<int64_t> sides;
    for (int64_t side = 2; side <= std::min<int64_t>(extent, 7); ++side)
      if (ceil_div(extent, side) < ceil_div(extent, side - 1)) sides.push_back(side);
    return sides;
  }

  void add_candidates(const WinogradTiles& tiles, std::vector<Knobs>& all) const {
    const int64_t vectors = ceil_div(ConvGeometry(task_).filters, microkernel_.lanes());
    // Each thread has its own scratch, and a run should need under 10 MB beyond weights and arena.
    constexpr double kMostScratchBytes = 2 << 20;
    const int64_t count = ample(tiles.count());
    for (const TileShape shape : microkernel_.tile_shapes(tiles.count(), vectors)) {
      // A tile that fills under half of the registers is tried only if the problem is that small.
      const int64_t registers = microkernel_.target().vector_registers;
      if (3 * shape.size() < std::min(2 * registers - 6, count * vectors) ||
          shape.vectors > std::max<int64_t>(4, 16 / count))
        continue;
      const int64_t row_tiles = ceil_div(count, shape.rows);
      for (const int64_t panels : {1, 2, 4}) {
        if (panels > 1 && (panels / 2) * shape.vectors >= vectors) continue;
        for (const int64_t most : {1, 2, 3, 4, 6, 10, 16}) {
          for (const int64_t launches : {1, 2}) {
            const Knobs knobs{tiles.down().outputs(),
                              tiles.across().outputs(),
                              shape.rows,
                              shape.vectors,
                              panels,
                              Chunks(row_tiles, most).size.fixed(),
                              launches};
            if (typical_plan(knobs).scratch_bytes() <= kMostScratchBytes) all.push_back(knobs);
          }
        }
      }
    }
  }

  const WinogradTiles& tiles_for(int64_t height, int64_t width) const {
    return tiles_.try_emplace({height, width}, task_, height, width).first->second;
  }
  WinogradPlan plan(const Knobs& knobs) const {
    const WinogradTiles& tiles = tiles_for(knobs.height, knobs.width);
    return {microkernel_, tiles, tiles.count(), knobs};
  }
  WinogradPlan typical_plan(const Knobs& knobs) const {
    const WinogradTiles& tiles = tiles_for(knobs.height, knobs.width);
    return {microkernel_, tiles, tiles.count().typical(), knobs};
  }

  const Task& task_;
  Microkernel microkernel_;
  /// The tiles are kept, as working out their matrices for each candidate would take most of a
  /// compile.
  mutable std::map<std::pair<int64_t, int64_t>, WinogradTiles> tiles_;
};

}  // namespace

KernelTemplate winograd_conv() {
  return make_template_for_likely_sizes<WinogradConv>("winograd_conv", 1);
}

}  // namespace onnxc::cpu
