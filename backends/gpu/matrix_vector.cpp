// A product with very few rows, such as a classifier's at batch 1. Each weight is used once, so
// nothing is staged: the aim is to keep many loads in flight. A block takes one row and a panel of
// columns, and its threads share out the terms:
//
//                  quad 0  1  2  3
//     terms 0-3    [   0  1  2  3 ]      the numbers are threads
//     terms 4-7    [   4  5  6  7 ]      quads = 4, slices = 2
//     terms 8-11   [   0  1  2  3 ]

#include <array>
#include <cmath>

#include "backends/anchor.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/launch_cost.h"
#include "backends/gpu/product.h"
#include "backends/gpu/threads.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kMostRows = 4;

class MatrixVector {
 public:
  struct Knobs {
    int64_t quads;   ///< Of columns, of a block.
    int64_t slices;  ///< The threads that share a quad's terms.
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::quads, {"quads", 1, 8}}, {&Knobs::slices, {"slices", 1, 64}}}};

  static bool accepts(const Task& task) {
    return (has_float_anchor<MatMul>(task) || is_blocked_dense_conv(task)) &&
           product_of(task).rows <= kMostRows;
  }

  MatrixVector(const Task& task, const Target&) : task_(task), product_(product_of(task)) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (const int64_t quads : {2, 4, 8})
      for (int64_t slices = 32 / quads;
           slices <= 64 && (slices == 32 / quads || slices <= product_.term_quads); slices *= 2)
        all.push_back({quads, slices});
    return all;
  }

  std::vector<LaunchCost> costs(const Knobs& knobs) const {
    const auto steps = static_cast<double>(ceil_div(product_.term_quads, knobs.slices));
    const double weight_bytes = 16.0 * product_.term_quads * product_.columns;
    return {{.blocks = element_count(grid_of(knobs)),
             .threads = knobs.quads * knobs.slices,
             .shared_bytes = 16 * knobs.quads * knobs.slices,
             .registers = 56,
             .instructions =
                 60 + steps * (28 + product_.lhs_instructions) + 12 * std::log2(knobs.slices),
             .memory_instructions = steps * 18,
             .waits = 1 + steps / 2,
             .memory_bytes = product_.bytes,
             .cache_bytes = weight_bytes *
                            static_cast<double>(element_count(product_.batch) * product_.rows)}};
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const int64_t threads = knobs.quads * knobs.slices;
    const int64_t steps = ceil_div(product_.term_quads, knobs.slices);
    const Coordinates block = b.parallel(grid_of(knobs), threads);
    const Coordinates batch(block.begin(), block.end() - 2);
    const Expr& panel = block[batch.size()];
    const Expr& row = block.back();
    const Expr quad = b.thread_index() % knobs.quads;
    const Expr slice = b.thread_index() / knobs.quads;
    RightSide right(access, product_, knobs.quads, steps * knobs.slices * kQuad);

    const VariableId sums = b.variable("sums", zeros(kQuad));
    b.loop("step", steps, [&](const Expr& step) {
      const TermQuad terms{step, knobs.slices, slice};
      const Expr left = product_.lhs(access, batch, row, terms);
      for (int term = 0; term < kQuad; ++term) {
        const Expr weights = right.load(batch, panel, terms.number() * kQuad + term, quad);
        b.assign(sums, mul_add(lane_of(left, term), weights, b.read(sums)));
      }
    });
    const Expr total =
        combine_across_threads(b, Op::Add, b.read(sums), threads, slice, knobs.slices, knobs.quads);
    const Expr column_quad = panel * knobs.quads + quad;
    product_.store(access, batch, row, min(column_quad, product_.column_quads() - 1), total,
                   equal(slice, 0) & (column_quad < product_.column_quads()));
    return {{access.finish()}};
  }

 private:
  static Product product_of(const Task& task) {
    return task.anchor()->is<Conv>() ? conv_product(task) : matmul_product(task);
  }

  /// The batch, panels and rows. Neighbouring blocks read the same weights.
  Shape grid_of(const Knobs& knobs) const {
    Shape grid = product_.batch;
    grid.insert(grid.end(), {ceil_div(product_.column_quads(), knobs.quads), product_.rows});
    return grid;
  }

  const Task& task_;
  Product product_;
};

}  // namespace

KernelTemplate matrix_vector() { return make_gpu_template<MatrixVector>("gpu_matrix_vector", 1); }

}  // namespace onnxc::gpu
