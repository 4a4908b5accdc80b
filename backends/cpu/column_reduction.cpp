// A Reduce whose neighbouring outputs read neighbouring elements, as the sums of a matrix's columns
// do. A tile is several vectors of outputs, so each step along K reads whole cache lines:
//
//     k = 0    [ . . . . ][ . . . . ][ . . . . ] ...
//     k = 1    [ . . . . ][ . . . . ][ . . . . ]
//     tile     [    C    ][    C    ][    C    ]

#include <algorithm>
#include <array>
#include <utility>

#include "backends/common/reduction.h"
#include "backends/common/tiling.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/merge_loads.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

/// A RowReads tells how a node reads as it goes along its output's last axis.
struct RowReads {
  RowReads(const Graph& graph, const Node& node) {
    const Shape& shape = graph.shape(node.output());
    if (shape.empty() || shape.back() == 1) return;
    const Expr column = axis_symbols(shape).back();
    const auto in_lanes = [&](const Expr& coordinate) {
      return rewrite(coordinate, [&](const Expr& part, const std::vector<Expr>&) {
        return part == column ? std::optional(ramp(column, 2)) : std::nullopt;
      });
    };
    const auto varies = [&](const Expr& at) {
      return std::ranges::count(post_order(at), column) > 0;
    };
    for (const ValueId input : node.inputs) {
      for (const Coordinates& at : reads_of(node, input)) {
        if (std::ranges::none_of(at, varies)) continue;
        const Expr last = reads_tensor(at.back()) ? at.back() : in_lanes(at.back());
        are_whole_vectors &= std::ranges::count_if(at, varies) == 1 && last.is(Op::Ramp) &&
                             last.operand(1).is_integer(1);
        has_vector = true;
        is_shifted |= at.back() != column;
      }
    }
  }

  bool are_whole_vectors = true;  ///< Each read is one vector, or one element for all lanes.
  bool has_vector = false;
  bool is_shifted = false;  ///< Some vector may reach past an end of its row.
};

/// Follows each vector load within a loop by a prefetch of what it reads `steps` trips later, and
/// `elements` further on.
void prefetch_ahead(Block& block, const Expr* counter, int64_t steps, int64_t elements) {
  for (Statement& statement : std::exchange(block, {})) {
    block.push_back(std::move(statement));
    if (auto* loop = std::get_if<Loop>(&block.back().kind))
      prefetch_ahead(loop->body, &loop->counter, steps, elements);
    if (auto* branch = std::get_if<Branch>(&block.back().kind))
      for (Block* side : {&branch->then, &branch->otherwise})
        prefetch_ahead(*side, counter, steps, elements);
    const auto* load = std::get_if<Load>(&block.back().kind);
    if (load == nullptr || counter == nullptr || load->symbol.lanes() == 1) continue;
    const Expr later = rewrite(load->offset, [&](const Expr& part, const std::vector<Expr>&) {
      return part == *counter ? std::optional(part + steps) : std::nullopt;
    });
    block.push_back({Prefetch{load->buffer, later + elements}});
  }
}

class ColumnReduction {
 public:
  struct Knobs {};
  static constexpr std::array<Knob<Knobs>, 0> kKnobs{};

  static bool accepts(const Task& task) {
    constexpr int64_t kFewestColumns = 17;
    const Graph& body = task.body;
    const Shape& shape = task.result().type.shape;
    if (task.anchor() == nullptr || !task.anchor()->is<Reduce>() || shape.empty() ||
        shape.back().bounds().max < kFewestColumns)
      return false;
    const auto is_plain = [&](ValueId id) {
      return !body.values[id].layout.is_blocked() && body.type(id).size() != 0;
    };
    const auto reads_vectors = [&](const Node& node) {
      return RowReads(body, node).are_whole_vectors;
    };
    return std::ranges::all_of(body.value_ids(), is_plain) &&
           std::ranges::all_of(body.nodes, reads_vectors) &&
           RowReads(body, *task.anchor()).has_vector && !cache_product().accepts(task);
  }

  ColumnReduction(const Task& task, const Target& target)
      : task_(task),
        reduction_(as_reduction(task)),
        lanes_(target.lanes(ElementType::Float32)),
        l2_bytes_(target.l2_bytes),
        rows_(task.result().type.shape.begin(), task.result().type.shape.end() - 1),
        width_(task.result().type.shape.back()),
        is_shifted_(RowReads(task.body, *task.anchor()).is_shifted),
        tiles_(Tiling::of_vectors(width_, lanes_,
                                  kAccumulatorBytes / std::max(byte_size(element()), 4) / 8)),
        tile_chunks_(tiles_.count(), tiles_in_block()),
        row_chunks_(element_count(rows_), ceil_div(tiles_in_block(), tiles_.count())) {
    // With code of their own, the tiles at the ends spare the others their masks.
    if (is_shifted_ && width_.is_fixed() && tiles_.count().fixed() > 2)
      for (const int64_t tile : {int64_t{1}, tiles_.count().fixed() - 1}) tiles_.split_before(tile);
  }

  static std::vector<Knobs> candidates() { return {Knobs{}}; }

  double cycles(const Knobs&, int threads) const {
    const double vectors = static_cast<double>(task_.result().type.size().typical()) *
                           element_count(reduction_.extents).typical() / lanes_;
    const int64_t blocks = (row_chunks_.count * tile_chunks_.count).typical();
    return shared_cycles(2 * vectors, std::max<int64_t>(blocks, 1), threads);
  }

  LoweredTask lower(const Knobs&) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Coordinates block = b.parallel({row_chunks_.count, tile_chunks_.count});
    b.loop("row", row_chunks_.begin(block[0]), row_chunks_.end(block[0]), [&](const Expr& row) {
      tiles_.for_tiles(b, tile_chunks_.begin(block[1]), tile_chunks_.end(block[1]),
                       [&](const Tile& tile) { reduce_tile(access, unflatten(row, rows_), tile); });
    });
    KernelLaunch launch = access.finish();
    hoist_loads(launch.kernel);
    // A core follows only a few streams by itself. If K is short, each k's stream goes on in the
    // next tiles. Otherwise those come too late, and the tile's own next steps are wanted.
    constexpr int64_t kLongestShortK = 64;
    const int64_t k = element_count(reduction_.extents).typical();
    if (k > kMostStreams && k * task_.result().type.bytes().typical() > 8 * l2_bytes_) {
      const bool is_short = k <= kLongestShortK;
      prefetch_ahead(launch.kernel.body, nullptr, is_short ? 0 : 16,
                     is_short ? 2 * tiles_.largest() * lanes_ : 0);
    }
    return {{std::move(launch)}};
  }

 private:
  static constexpr int64_t kAccumulatorBytes = 256;
  static constexpr int64_t kMostStreams = 8;

  ElementType element() const { return reduction_.identity.element(); }

  Extent tiles_in_block() const {
    constexpr int64_t kLoadsInBlock = 4096;
    return ceil_div(kLoadsInBlock / tiles_.largest(), max(element_count(reduction_.extents), 1));
  }

  void reduce_tile(TaskAccess& access, const Coordinates& row, const Tile& tile) const {
    constexpr int64_t kMostUnrolledShifts = 8;
    KernelBuilder& b = access.builder();
    const auto at = [&](int64_t vector) {
      return joined(row, {ramp((tile.start + vector) * lanes_, lanes_)});
    };
    std::vector<VariableId> accumulators(tile.size);
    for (VariableId& accumulator : accumulators)
      accumulator = b.variable("accumulator", splat(reduction_.identity, lanes_));
    // Where a shift is a constant, so are its masks.
    Unrolled(reduction_.extents, is_shifted_ ? kMostUnrolledShifts : 1)
        .emit(b, "k", [&](const Coordinates& over) {
          access.remember_elements([&] {
            for (int64_t vector = 0; vector < tile.size; ++vector)
              accumulate(b, reduction_.combiner, accumulators[vector],
                         reduction_.element(access, at(vector), over));
          });
        });
    for (int64_t vector = 0; vector < tile.size; ++vector)
      access.store(at(vector), b.read(accumulators[vector]));
  }

  const Task& task_;
  AnchorReduction reduction_;
  int lanes_;
  int64_t l2_bytes_;
  Shape rows_;  ///< The output's axes but the last.
  Extent width_;
  bool is_shifted_;
  Tiling tiles_;
  Chunks tile_chunks_;
  Chunks row_chunks_;
};

}  // namespace

KernelTemplate column_reduction() { return make_template<ColumnReduction>("column_reduction", 1); }

}  // namespace onnxc::cpu
