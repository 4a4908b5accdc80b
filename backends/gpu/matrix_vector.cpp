// A product with very few rows, such as a classifier's at batch 1. Each weight is used once, so
// nothing is staged: the aim is to keep many loads in flight. A block takes one row and a panel of
// columns, and its threads share out the terms:
//
//                  quad 0  1  2  3
//     terms 0-3    [   0  1  2  3 ]      the numbers are threads
//     terms 4-7    [   4  5  6  7 ]      quads = 4, slices = 2
//     terms 8-11   [   0  1  2  3 ]
//
// A load of narrow weights is as wide as one of Float32, and so has two or four terms. Float16 is
// widened, as memory is what sets the pace.

#include <array>
#include <cmath>

#include "backends/common/anchor.h"
#include "backends/gpu/block_reduction.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/product.h"
#include "backends/gpu/thread_sums.h"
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
    return (can_tile<MatMul>(task) || is_dense_conv(task)) && product_of(task).rows <= kMostRows;
  }

  MatrixVector(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        product_(product_of(task)),
        arithmetic_(product_.types, target, HalfMath::Widened),
        terms_in_load_(4 / byte_size(product_.types.right)),
        turns_(ceil_div(product_.term_quads, terms_in_load_)) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (const int64_t quads : {2, 4, 8})
      for (int64_t slices = 32 / quads; slices <= 64 && (slices == 32 / quads || slices <= turns_);
           slices *= 2)
        all.push_back({quads, slices});
    return all;
  }

  std::vector<LaunchCost> costs(const Knobs& knobs) const {
    const auto steps = static_cast<double>(ceil_div(turns_, knobs.slices));
    const double weight_bytes = 16.0 * turns_ * product_.columns;
    const int terms = kQuad * terms_in_load_;
    const bool converts = product_.types.right != arithmetic_.right;
    const double step_instructions =
        12 + arithmetic_.instructions(kQuad, terms) + (converts ? (kQuad + 1) * terms : 0) +
        product_.lhs_instructions + (terms_in_load_ - 1) * product_.further_lhs_instructions;
    return {{.blocks = element_count(grid_of(knobs)),
             .threads = knobs.quads * knobs.slices,
             .shared_bytes = 16 * knobs.quads * knobs.slices,
             .registers = 56,
             .instructions = 60 + steps * step_instructions + 12 * std::log2(knobs.slices),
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
    const int64_t steps = ceil_div(turns_, knobs.slices);
    const Coordinates block = b.parallel(grid_of(knobs), threads);
    const Coordinates batch(block.begin(), block.end() - 2);
    const Expr& panel = block[batch.size()];
    const Expr& row = block.back();
    const Expr quad = b.thread_index() % knobs.quads;
    const Expr member = b.thread_index() / knobs.quads;
    RightSide right(access, product_, knobs.quads, steps * knobs.slices * kQuad * terms_in_load_,
                    terms_in_load_);

    ThreadSums sums(b, arithmetic_, 1, kQuad);
    b.loop("step", steps, [&](const Expr& step) {
      const Expr left = product_.lhs(
          access, batch, row,
          {step, knobs.slices * terms_in_load_, member * terms_in_load_, terms_in_load_});
      for (int load = 0; load < kQuad; ++load)
        sums.add_terms(
            0, slice(left, load * terms_in_load_, terms_in_load_),
            right.load(batch, panel, (step * knobs.slices + member) * kQuad + load, quad));
    });
    const Expr total = combine_across_threads(b, target_, Op::Add, sums.read(0), threads, member,
                                              knobs.slices, knobs.quads);
    const Expr column_quad = panel * knobs.quads + quad;
    product_.store(access, batch, row, min(column_quad, product_.column_quads() - 1), total,
                   equal(member, 0) & (column_quad < product_.column_quads()));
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
  const Target& target_;
  Product product_;
  Arithmetic arithmetic_;
  int terms_in_load_;
  int64_t turns_;  ///< Of four loads each, that a quad of columns takes.
};

}  // namespace

KernelTemplate matrix_vector() { return make_gpu_template<MatrixVector>("gpu_matrix_vector", 1); }

}  // namespace onnxc::gpu
