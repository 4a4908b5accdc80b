// Stages that share their rows, as one kernel: softmax, the norms, attention. A group of rows goes
// through all the stages before the next begins, so what they pass on stays in the nearest caches:
//
//                  Q * K^T         max    exp             sum    divide          * V
//     group 0  | [ tile ][ tile ]  [.]    [ 0 1 2 3 ..]   [.]    [ 0 1 2 3 ..]   [ tile ]
//              | [ tile ][ tile ]  [.]    [ 0 1 2 3 ..]   [.]    [ 0 1 2 3 ..]   [ tile ]
//     group 1  | ...
//
// Products run on register tiles, and Maps and reductions a vector at a time along each row. The
// rows of a group do not wait for each other, which hides the latency of their reductions.
//
// A block takes a chunk of the rows that share the products' right sides. It first packs those,
// read through the Maps that make them.

#include <array>
#include <deque>

#include "backends/common/anchor.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/operation_count.h"
#include "backends/cpu/register_tile.h"
#include "backends/cpu/run_time_panels.h"
#include "backends/cpu/vector_reduction.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

constexpr int64_t kUnrolledTerms = 4;
constexpr int64_t kWidestTile = 4;
constexpr double kCyclesPerRowVector = 1.5;
constexpr double kCyclesPerRow = 8;
constexpr double kCyclesPerPackedVector = 4;

/// A stage that is computed a group of rows at a time.
struct RowStage {
  Task task;
  /// The axes of its result that number a block's matrices, and those that number the rows in them.
  std::vector<int> matrix_axes;
  std::vector<int> row_axes;

  const Shape& shape() const { return task.result().type.shape; }
  const Node* product() const {
    return task.anchor() != nullptr && task.anchor()->is<MatMul>() ? task.anchor() : nullptr;
  }
  int64_t terms() const { return task.body.shape(product()->inputs[0]).back(); }

  Shape extents_of(const std::vector<int>& axes) const {
    Shape extents;
    for (const int axis : axes) extents.push_back(shape()[axis]);
    return extents;
  }

  Shape shape_of_row() const {
    Shape row = shape();
    for (const int axis : matrix_axes) row[axis] = 1;
    for (const int axis : row_axes) row[axis] = 1;
    return row;
  }

  /// The coordinates of the element `within` a row.
  Coordinates at(const Coordinates& matrix, const Expr& row, Coordinates within) const {
    const Coordinates place = unflatten(row, extents_of(row_axes));
    for (size_t i = 0; i < matrix_axes.size(); ++i) within[matrix_axes[i]] = matrix[i];
    for (size_t i = 0; i < row_axes.size(); ++i) within[row_axes[i]] = place[i];
    return within;
  }
};

/// Leaves out the stages that make a right side. Without a product, all rows count as one matrix.
std::vector<RowStage> row_stages_of(const Task& task) {
  std::vector<Task> parts = task.split();
  std::vector<ValueId> right_sides;
  std::optional<int64_t> place_of_rows;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Node* anchor = parts[i].anchor();
    if (anchor == nullptr || !anchor->is<MatMul>()) continue;
    const std::vector<Port>& ports = parts[i].body.inputs;
    right_sides.push_back(
        parts[i].inputs[std::ranges::find(ports, anchor->inputs[1], &Port::value) - ports.begin()]);
    const std::vector<int>& axes = task.stages[i].row_axes;
    place_of_rows = std::ranges::find(axes, parts[i].result().type.rank() - 2) - axes.begin();
  }
  std::vector<RowStage> stages;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (std::ranges::count(right_sides, parts[i].output()) > 0) continue;
    RowStage& stage = stages.emplace_back(RowStage{std::move(parts[i]), {}, {}});
    for (int64_t place = 0; const int axis : task.stages[i].row_axes) {
      (place == place_of_rows.value_or(place) ? stage.row_axes : stage.matrix_axes).push_back(axis);
      ++place;
    }
  }
  return stages;
}

class FusedRows {
 public:
  struct Knobs {
    int64_t rows;          ///< Of a register tile.
    int64_t vectors;       ///< Of a register tile.
    int64_t group_tiles;   ///< Of rows, in a group.
    int64_t chunk_groups;  ///< In a chunk.
  };
  static constexpr std::array<Knob<Knobs>, 4> kKnobs{
      {{&Knobs::rows, {"rows", 1, 16}},
       {&Knobs::vectors, {"vectors", 1, 8}},
       {&Knobs::group_tiles, {"group_tiles", 1, 16}},
       {&Knobs::chunk_groups, {"chunk_groups", 1, kNoLimit}}}};

  static bool accepts(const Task& task) {
    return !task.stages.empty() && std::ranges::none_of(task.body.nodes, [](const Node& node) {
      return node.is<Conv>() || node.is<Pool>();
    });
  }

  FusedRows(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        multiplier_(target),
        lanes_(multiplier_.lanes),
        stages_(row_stages_of(task)),
        matrices_(stages_.back().extents_of(stages_.back().matrix_axes)),
        rows_(element_count(stages_.back().extents_of(stages_.back().row_axes))) {}

  std::vector<Knobs> candidates(int threads) const {
    int64_t widest = 0;
    for (const RowStage& stage : stages_)
      if (stage.product() != nullptr) widest = std::max(widest, vectors_of(stage));
    if (widest == 0) return {knobs_without_products()};

    std::vector<Knobs> all;
    for (const TileShape tile : tile_shapes(multiplier_, rows_, widest)) {
      if (tile.vectors > kWidestTile) continue;
      const int64_t count = ceil_div(rows_, tile.rows);
      for (const int64_t tiles : {std::min<int64_t>(2, count), std::min<int64_t>(4, count)}) {
        const int64_t groups = ceil_div(count, tiles);
        // A matrix is cut only to give all threads work, since each chunk packs for itself.
        for (const int64_t chunk : chunk_sizes(groups, ceil_div(groups, threads)))
          all.push_back({tile.rows, tile.vectors, tiles, chunk});
      }
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const Tiling tiles(rows_, knobs.rows);
    const Chunks groups(tiles.count(), knobs.group_tiles);
    const Chunks chunks(groups.count, knobs.chunk_groups);
    const double group_bytes = bytes_of_row() * static_cast<double>(knobs.rows * groups.size);
    double cycles = cycles_to_reread(target_, bytes_of_row() * rows_, group_bytes);
    for (const RowStage& stage : stages_) {
      if (stage.product() == nullptr) {
        cycles += rows_ * (kCyclesPerRow + kCyclesPerRowVector * vector_steps_of(stage));
        continue;
      }
      const auto vectors = static_cast<double>(stage.terms() * vectors_of(stage));
      const double bytes = vectors * target_.vector_bytes;
      cycles +=
          tile_cycles(multiplier_, tiles, Tiling(vectors_of(stage), knobs.vectors), stage.terms(),
                      kUnrolledTerms) +
          chunks.count * vectors * kCyclesPerPackedVector +
          kShareOfWaits * groups.count * cycles_to_reread(target_, bytes, 2 * bytes + group_bytes);
    }
    const int64_t matrices = element_count(matrices_);
    return shared_cycles(cycles * matrices, matrices * chunks.count, threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess whole(b, task_);
    const Tiling tiles(rows_, knobs.rows);
    const Chunks groups(tiles.count(), knobs.group_tiles);
    const Chunks chunks(groups.count, knobs.chunk_groups);

    Shape blocks = matrices_;
    blocks.push_back(chunks.count);
    Coordinates matrix = b.parallel(blocks);
    const Expr chunk = matrix.back();
    matrix.pop_back();

    std::deque<StageWriter> writers;
    for (const RowStage& stage : stages_) {
      StageWriter& writer = writers.emplace_back(whole, stage, matrix);
      if (stage.product() != nullptr) pack_right_side(writer, knobs);
    }
    b.loop("group", chunks.begin(chunk), chunks.end(chunk), [&](const Expr& group) {
      const Expr first_row = b.let("first_row", tiles.start_of(groups.begin(group)));
      const Expr end_row = b.let("end_row", tiles.start_of(groups.end(group)), {0, rows_});
      for (StageWriter& writer : writers) {
        if (&writer != &writers.back())
          keep_rows(whole, writer.stage, first_row, groups.size * tiles.largest());
        if (writer.panels) {
          multiply(writer, knobs, tiles, groups.begin(group), groups.end(group));
        } else {
          b.loop("row", first_row, end_row, [&](const Expr& row) { compute_row(writer, row); });
        }
      }
    });
    return {{whole.finish()}};
  }

 private:
  /// What a block needs to compute one stage.
  struct StageWriter {
    StageWriter(TaskAccess& whole, const RowStage& stage, Coordinates matrix)
        : stage(stage), access(whole, stage.task), matrix(std::move(matrix)) {}

    /// Of a product.
    Coordinates batch() const {
      Coordinates at = stage.at(matrix, 0, Coordinates(stage.shape().size(), 0));
      at.erase(at.end() - 2, at.end());
      return at;
    }

    const RowStage& stage;
    TaskAccess access;
    Coordinates matrix;
    std::optional<RunTimePanels> panels;
  };

  /// There is little to choose: a group fills half the L1 cache, and a block is worth handing out.
  Knobs knobs_without_products() const {
    constexpr int64_t kMostRowsInGroup = 8;
    constexpr int64_t kVectorStepsInBlock = 2048;
    const int64_t rows = std::clamp<int64_t>(
        static_cast<int64_t>(static_cast<double>(target_.l1_bytes) / 2 / bytes_of_row()), 1,
        kMostRowsInGroup);
    int64_t steps = 0;
    for (const RowStage& stage : stages_) steps += vector_steps_of(stage);
    return {1, 1, rows, ceil_div(kVectorStepsInBlock, steps * rows)};
  }

  int64_t vectors_of(const RowStage& stage) const { return ceil_div(stage.shape().back(), lanes_); }

  /// In one row of a stage that is no product.
  int64_t vector_steps_of(const RowStage& stage) const {
    return ceil_div(stage.task.flops() / (rows_ * element_count(matrices_)), lanes_);
  }

  double bytes_of_row() const {
    double bytes = 0;
    for (const RowStage& stage : stages_)
      bytes += static_cast<double>(
          TensorType{stage.task.result().type.element, stage.shape_of_row()}.bytes());
    return bytes;
  }

  /// Rows are padded to whole vectors, so that their ends need no masked accesses.
  void keep_rows(TaskAccess& whole, const RowStage& stage, const Expr& first_row,
                 int64_t rows) const {
    Shape part = stage.shape_of_row();
    if (element_count(part) > 1) part.back() = round_up(part.back(), lanes_);
    if (!stage.row_axes.empty()) part[stage.row_axes.front()] = rows;
    whole.keep(stage.task.output(), part, [&stage, first_row](Coordinates at) {
      Coordinates row;
      for (const int axis : stage.row_axes) row.push_back(std::exchange(at[axis], 0));
      for (const int axis : stage.matrix_axes) at[axis] = 0;
      if (!row.empty())
        at[stage.row_axes.front()] = flatten(row, stage.extents_of(stage.row_axes)) - first_row;
      return at;
    });
  }

  void compute_row(StageWriter& writer, const Expr& row) const {
    const RowStage& stage = writer.stage;
    KernelBuilder& b = writer.access.builder();
    Shape lines = stage.shape_of_row();
    if (element_count(lines) == 1) {
      const Coordinates at = stage.at(writer.matrix, row, Coordinates(lines.size(), 0));
      if (stage.task.anchor() == nullptr) return writer.access.store(at);
      return writer.access.store(
          at, reduce_in_turns(writer.access, as_reduction(stage.task), at, lanes_));
    }
    const int64_t length = lines.back();
    lines.pop_back();
    b.loops("line", lines, [&](const Coordinates& line) {
      for_steps(b, "vector", length, lanes_, [&](const Expr& first, int64_t) {
        writer.access.store(stage.at(writer.matrix, row, joined(line, {ramp(first, lanes_)})));
      });
    });
  }

  /// Only the last tile then pays for masks.
  Tiling column_tiles(const RowStage& stage, const Knobs& knobs) const {
    Tiling tiles(vectors_of(stage), knobs.vectors);
    if (stage.shape().back() % lanes_ != 0) tiles.split_before(tiles.count() - 1);
    return tiles;
  }

  static RunTimePanels::Source right_side(TaskAccess& access, const RowStage& stage,
                                          const Coordinates& batch) {
    return [&access, &stage, batch](const Expr& term, const Expr& column) {
      const ValueId right = stage.product()->inputs[1];
      return cast(
          access.load(right, matrix_coordinates(stage.task.body.shape(right), batch, term, column)),
          ElementType::Float32);
    };
  }

  /// Whether a vector of terms takes fewer operations to read than one of columns.
  bool is_stored_transposed(const RowStage& stage) const {
    const auto operations = [&](const Expr& term, const Expr& column) {
      KernelBuilder b;
      TaskAccess whole(b, task_);
      TaskAccess access(whole, stage.task);
      b.parallel({1});
      right_side(access, stage, Coordinates(stage.shape().size() - 2, 0))(term, column);
      return count_operations(b.finish());
    };
    return operations(ramp(0, lanes_), 0) + 2 < operations(0, ramp(0, lanes_));
  }

  void pack_right_side(StageWriter& writer, const Knobs& knobs) const {
    const RowStage& stage = writer.stage;
    RunTimePanels& panels = writer.panels.emplace(writer.access.builder(), stage.terms(),
                                                  column_tiles(stage, knobs), lanes_);
    const RunTimePanels::Source source = right_side(writer.access, stage, writer.batch());
    if (is_stored_transposed(stage)) return panels.fill_transposed(source);
    panels.fill(source);
  }

  void multiply(StageWriter& writer, const Knobs& knobs, const Tiling& row_tiles,
                const Expr& first_tile, const Expr& end_tile) const {
    const RowStage& stage = writer.stage;
    TaskAccess& access = writer.access;
    KernelBuilder& b = access.builder();
    const ValueId left = stage.product()->inputs[0];
    const Coordinates batch = writer.batch();
    column_tiles(stage, knobs).for_tiles(b, [&](const Tile& columns) {
      row_tiles.for_tiles(b, first_tile, end_tile, [&](const Tile& rows) {
        RegisterTile sums(b, multiplier_, {rows.size, columns.size});
        for_steps(b, "terms", stage.terms(), kUnrolledTerms, [&](const Expr& first, int64_t terms) {
          sums.add_products(
              terms,
              [&](int64_t row, const Expr& term) {
                return cast(access.load(left, matrix_coordinates(stage.task.body.shape(left), batch,
                                                                 rows.start + row, first + term)),
                            ElementType::Float32);
              },
              [&](int64_t term, int64_t vector) {
                return writer.panels->load(columns, first + term, vector);
              });
        });
        sums.for_each_sum([&](int64_t row, int64_t vector, const Expr& sum) {
          access.store(
              joined(batch, {rows.start + row, ramp((columns.start + vector) * lanes_, lanes_)}),
              sum);
        });
      });
    });
  }

  const Task& task_;
  const Target& target_;
  Multiplier multiplier_;  ///< Narrow factors are widened as they are read.
  int lanes_;
  std::vector<RowStage> stages_;
  Shape matrices_;
  int64_t rows_;  ///< Of each matrix.
};

}  // namespace

KernelTemplate fused_rows() { return make_template<FusedRows>("fused_rows", 1); }

}  // namespace onnxc::cpu
