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
// A block takes a chunk of the rows that share the products' B operands. It first packs those,
// reading them through the Maps that make them. A single row, such as a decoder's query, has code
// of its own, which reads B where it lies.

#include "backends/cpu/fused_rows.h"

#include <array>
#include <deque>

#include "backends/common/anchor.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/likely_sizes.h"
#include "backends/cpu/run_time_panels.h"
#include "backends/cpu/vector_reduction.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

constexpr int64_t kUnrolledK = 4;
constexpr int64_t kUnrolledVectors = 4;
constexpr int64_t kWidestTile = 4;
constexpr int64_t kWidestSingleRow = 8;
constexpr double kCyclesPerRowVector = 1.5;
constexpr double kCyclesPerRow = 8;
constexpr double kCyclesPerPackedVector = 4;

/// A stage that is computed a group of rows at a time.
struct RowStage {
  Task task;
  /// These axes of its result number the matrices, and the rows within one matrix.
  std::vector<int> matrix_axes;
  std::vector<int> row_axes;

  const Shape& shape() const { return task.result().type.shape; }
  const Node* product() const {
    return task.anchor() != nullptr && task.anchor()->is<MatMul>() ? task.anchor() : nullptr;
  }
  const Extent& k() const { return task.body.shape(product()->inputs[0]).back(); }
  /// Even a constant B is read through the Maps of its stage, and so is not packed while compiling.
  Contraction contraction() const {
    Contraction result = as_contraction(task, ImagesIn::Batch);
    result.weights.reset();
    return result;
  }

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

  /// Returns the coordinates of the element `within` a row.
  Coordinates at(const Coordinates& matrix, const Expr& row, Coordinates within) const {
    const Coordinates of_row = unflatten(row, extents_of(row_axes));
    for (size_t i = 0; i < matrix_axes.size(); ++i) within[matrix_axes[i]] = matrix[i];
    for (size_t i = 0; i < row_axes.size(); ++i) within[row_axes[i]] = of_row[i];
    return within;
  }
};

/// Leaves out the stages that make a B operand. Without a product, all rows count as one matrix.
std::vector<RowStage> row_stages_of(const Task& task) {
  std::vector<Task> parts = task.split();
  std::vector<ValueId> b_operands;
  std::optional<int64_t> index_of_m;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Node* anchor = parts[i].anchor();
    if (anchor == nullptr || !anchor->is<MatMul>()) continue;
    const std::vector<Port>& ports = parts[i].body.inputs;
    b_operands.push_back(
        parts[i].inputs[std::ranges::find(ports, anchor->inputs[1], &Port::value) - ports.begin()]);
    const std::vector<int>& axes = task.stages[i].row_axes;
    index_of_m = std::ranges::find(axes, parts[i].result().type.rank() - 2) - axes.begin();
  }
  std::vector<RowStage> stages;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (std::ranges::count(b_operands, parts[i].output()) > 0) continue;
    RowStage& stage = stages.emplace_back(RowStage{std::move(parts[i]), {}, {}});
    for (int64_t index = 0; const int axis : task.stages[i].row_axes) {
      (index == index_of_m.value_or(index) ? stage.row_axes : stage.matrix_axes).push_back(axis);
      ++index;
    }
  }
  return stages;
}

class FusedRows {
 public:
  struct Knobs {
    int64_t rows;          ///< The height of a register tile.
    int64_t vectors;       ///< The width of a register tile.
    int64_t group_tiles;   ///< The register tiles down one group of rows.
    int64_t chunk_groups;  ///< The groups that one block computes.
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
        microkernel_(target),
        lanes_(microkernel_.lanes()),
        stages_(row_stages_of(task)),
        matrices_(stages_.back().extents_of(stages_.back().matrix_axes)),
        rows_(element_count(stages_.back().extents_of(stages_.back().row_axes))) {}

  std::vector<Knobs> candidates(int threads) const {
    Extent widest = 0;
    for (const RowStage& stage : stages_)
      if (stage.product() != nullptr) widest = max(widest, vectors_of(stage));
    if (widest == 0) return {knobs_without_products()};

    std::vector<Knobs> all;
    for (const TileShape tile : microkernel_.tile_shapes(rows_, widest)) {
      if (tile.vectors > kWidestTile) continue;
      const int64_t count = ceil_div(ample(rows_), tile.rows);
      for (const int64_t tiles : {std::min<int64_t>(2, count), std::min<int64_t>(4, count)}) {
        const int64_t groups = ceil_div(rows_.typical(), tile.rows * tiles);
        // A matrix is cut only to give all threads work, since each chunk packs for itself.
        for (const int64_t chunk : chunk_sizes(groups, ceil_div(groups, threads)))
          all.push_back({tile.rows, tile.vectors, tiles, chunk});
      }
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const int64_t rows = rows_.typical();
    const Tiling tiles(rows, knobs.rows);
    const Chunks groups(tiles.count(), knobs.group_tiles);
    const int64_t chunks = Chunks(groups.count, knobs.chunk_groups).count.fixed();
    const double group_bytes =
        bytes_of_row() * static_cast<double>(knobs.rows * groups.size.fixed());
    double cycles = cycles_to_reread(target_, bytes_of_row() * rows, group_bytes);
    for (const RowStage& stage : stages_) {
      if (stage.product() == nullptr) {
        cycles += rows * (kCyclesPerRow + kCyclesPerRowVector * vector_steps_of(stage));
        continue;
      }
      const int64_t k = stage.k().typical();
      const int64_t across = vectors_of(stage).typical();
      const auto vectors = static_cast<double>(k * across);
      const double bytes = vectors * target_.vector_bytes;
      if (rows_ == 1) {  // Nothing is packed.
        cycles += bytes / kL2Bandwidth;
        continue;
      }
      cycles += tile_cycles(microkernel_, tiles, Tiling(across, knobs.vectors), k, kUnrolledK) +
                chunks * vectors * kCyclesPerPackedVector +
                kShareOfWaits * groups.count.fixed() *
                    cycles_to_reread(target_, bytes, 2 * bytes + group_bytes);
    }
    const int64_t matrices = element_count(matrices_).typical();
    return shared_cycles(cycles * matrices, matrices * chunks, threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess whole(b, task_);
    const RowGroups rows = groups_of(knobs);
    const auto [matrix, block] = parallel_over(b, matrices_, {rows.chunks.count});
    std::deque<StageWriter> writers;
    for (const RowStage& stage : stages_) writers.emplace_back(whole, stage, matrix);

    b.branch(
        has_products() ? equal(rows_, 1) : boolean(false),
        [&] { compute_only_row(whole, writers, rows); },
        [&] { compute_chunk(whole, writers, rows, block[0], knobs); });
    return {{whole.finish()}};
  }

  KernelLaunch lower_single_row() const {
    KernelBuilder b;
    TaskAccess whole(b, task_);
    const Coordinates matrix = b.parallel(matrices_);
    std::deque<StageWriter> writers;
    for (const RowStage& stage : stages_) writers.emplace_back(whole, stage, matrix);
    compute_only_row(whole, writers, groups_of({1, 1, 1, 1}));
    return whole.finish();
  }

 private:
  /// What a block needs to compute one stage.
  struct StageWriter {
    StageWriter(TaskAccess& whole, const RowStage& stage, Coordinates matrix)
        : stage(stage), access(whole, stage.task), matrix(std::move(matrix)) {}

    /// Returns the batch coordinates of a stage that is a product.
    Coordinates batch() const {
      Coordinates at = stage.at(matrix, 0, Coordinates(stage.shape().size(), 0));
      at.erase(at.end() - 2, at.end());
      return at;
    }

    const RowStage& stage;
    TaskAccess access;
    Coordinates matrix;
    std::optional<ContractionAccess> operands;
  };

  /// The rows of a matrix, cut into tiles, those into groups, and those into chunks.
  struct RowGroups {
    Tiling tiles;
    Chunks groups;
    Chunks chunks;

    Extent most_rows_in_group() const { return max(groups.size, 1) * tiles.largest(); }
  };

  bool has_products() const { return std::ranges::any_of(stages_, &RowStage::product); }

  RowGroups groups_of(const Knobs& knobs) const {
    const Tiling tiles(rows_, knobs.rows);
    const Chunks groups(tiles.count(), knobs.group_tiles);
    // Each chunk packs B for itself, so with products more rows make longer chunks.
    return {tiles, groups,
            has_products() ? Chunks::as_many_as_typical(groups.count, knobs.chunk_groups)
                           : Chunks(groups.count, knobs.chunk_groups)};
  }

  void compute_chunk(TaskAccess& whole, std::deque<StageWriter>& writers, const RowGroups& rows,
                     const Expr& chunk, const Knobs& knobs) const {
    KernelBuilder& b = whole.builder();
    for (StageWriter& writer : writers)
      if (writer.stage.product() != nullptr) pack_b(writer, knobs);
    b.loop("group", rows.chunks.begin(chunk), rows.chunks.end(chunk), [&](const Expr& group) {
      const Expr first_tile = rows.groups.begin(group);
      const Expr end_tile = rows.groups.end(group);
      const Expr first_row = b.let_within("first_row", rows.tiles.start_of(first_tile), {0, rows_});
      const Expr end_row = b.let_within("end_row", rows.tiles.start_of(end_tile), {0, rows_});
      for (StageWriter& writer : writers) {
        if (&writer != &writers.back())
          keep_rows(whole, writer.stage, first_row, rows.most_rows_in_group());
        if (writer.stage.product() != nullptr) {
          multiply(writer, rows.tiles, first_tile, end_tile);
        } else {
          b.loop("row", first_row, end_row, [&](const Expr& row) { compute_row(writer, row); });
        }
      }
    });
  }

  void compute_only_row(TaskAccess& whole, std::deque<StageWriter>& writers,
                        const RowGroups& rows) const {
    for (StageWriter& writer : writers) {
      if (&writer != &writers.back()) keep_rows(whole, writer.stage, 0, rows.most_rows_in_group());
      if (writer.stage.product() != nullptr) {
        multiply_only_row(writer);
      } else {
        compute_row(writer, 0);
      }
    }
  }

  /// Without a product there is little to choose. A group fills half the L1 cache, and a block has
  /// enough work to be worth handing to a thread.
  Knobs knobs_without_products() const {
    constexpr int64_t kMostRowsInGroup = 8;
    constexpr int64_t kVectorStepsInBlock = 2048;
    const int64_t rows = std::clamp<int64_t>(
        static_cast<int64_t>(static_cast<double>(target_.l1_bytes) / 2 / bytes_of_row()), 1,
        kMostRowsInGroup);
    int64_t steps = 0;
    for (const RowStage& stage : stages_) steps += vector_steps_of(stage);
    return {1, 1, rows, ceil_div(kVectorStepsInBlock, std::max<int64_t>(steps, 1) * rows)};
  }

  Extent vectors_of(const RowStage& stage) const { return ceil_div(stage.shape().back(), lanes_); }

  /// Counts the vector operations in one row of a stage that is no product.
  int64_t vector_steps_of(const RowStage& stage) const {
    return ceil_div(stage.task.flops() / (rows_ * element_count(matrices_)).typical(), lanes_);
  }

  double bytes_of_row() const {
    double bytes = 0;
    for (const RowStage& stage : stages_)
      bytes += static_cast<double>(
          TensorType{stage.task.result().type.element, stage.shape_of_row()}.bytes().typical());
    return bytes;
  }

  /// Rows are padded to whole vectors, so that their ends need no masked accesses.
  void keep_rows(TaskAccess& whole, const RowStage& stage, const Expr& first_row,
                 const Extent& rows) const {
    Shape part = stage.shape_of_row();
    if (element_count(part) != 1) part.back() = round_up(part.back(), lanes_);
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
    const Extent length = lines.back();
    lines.pop_back();
    b.loops("line", lines, [&](const Coordinates& line) {
      const int64_t unrolled = kUnrolledVectors * lanes_;
      for_tiles_then_steps(b, "vectors", length, unrolled, lanes_, [&](const Tile& tile) {
        for (int64_t done = 0; done < tile.size; done += lanes_)
          writer.access.store(
              stage.at(writer.matrix, row, joined(line, {ramp(tile.start + done, lanes_)})));
      });
    });
  }

  void multiply_only_row(StageWriter& writer) const {
    const Contraction product = writer.stage.contraction();
    const ContractionAccess operands(writer.access, product,
                                     microkernel_.layout(product, kWidestSingleRow));
    if (has_k_major_b(product, lanes_, task_, &writer.stage.task))
      return multiply_row_by_k_major_b(operands, writer.batch());
    operands.layout().panels.for_tiles(operands.builder(), [&](const Tile& columns) {
      microkernel_.compute_tile(operands, writer.batch(), {0, 0, 1}, columns, {}, kUnrolledK);
    });
  }

  void pack_b(StageWriter& writer, const Knobs& knobs) const {
    const Contraction product = writer.stage.contraction();
    writer.operands.emplace(writer.access, product, microkernel_.layout(product, knobs.vectors));
    pack_b_at_run_time(*writer.operands, writer.batch(),
                       has_k_major_b(product, lanes_, task_, &writer.stage.task));
  }

  void multiply(StageWriter& writer, const Tiling& row_tiles, const Expr& first_tile,
                const Expr& end_tile) const {
    KernelBuilder& b = writer.access.builder();
    writer.operands->layout().panels.for_tiles(b, [&](const Tile& columns) {
      row_tiles.for_tiles(b, first_tile, end_tile, [&](const Tile& rows) {
        microkernel_.compute_tile(*writer.operands, writer.batch(), rows, columns, {}, kUnrolledK);
      });
    });
  }

  const Task& task_;
  const Target& target_;
  Microkernel microkernel_;  ///< It widens narrow operands to Float32.
  int lanes_;
  std::vector<RowStage> stages_;
  Shape matrices_;
  Extent rows_;  ///< The rows in each matrix.
};

}  // namespace

KernelLaunch single_row_of_stages(const Task& task, const Target& target) {
  return FusedRows(task, target).lower_single_row();
}

KernelTemplate fused_rows() { return make_template<FusedRows>("fused_rows", 1); }

}  // namespace onnxc::cpu
