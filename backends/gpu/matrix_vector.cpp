// A contraction with very few rows, such as a classifier's at batch 1. Each weight is used once, so
// nothing is staged in shared memory: the aim is to keep many loads in flight. A block takes one
// row and a panel of columns, and splits K among its threads:
//
//               vec4 0  1  2  3
//     k 0-3     [    0  1  2  3 ]      the numbers are threads
//     k 4-7     [    4  5  6  7 ]      vectors = 4, split_k = 2
//     k 8-11    [    0  1  2  3 ]
//
// A load of narrow weights is as wide as one of Float32, and so takes two or four steps along K.
// Float16 is widened, since memory sets the pace.

#include <array>

#include "backends/common/anchor.h"
#include "backends/gpu/block_reduction.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/vec4_operands.h"

namespace onnxc::gpu {
namespace {

class MatrixVector {
 public:
  struct Knobs {
    int64_t vectors;  ///< The vec4s of columns that one block computes.
    int64_t split_k;  ///< The threads that share the K of one vec4.
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::vectors, {"vectors", 1, 8}}, {&Knobs::split_k, {"split_k", 1, 64}}}};

  static bool accepts(const Task& task) {
    constexpr int64_t kMostRows = 4;
    return (can_tile<MatMul>(task) || is_dense_conv(task)) && as_contraction(task).m <= kMostRows;
  }

  MatrixVector(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        gemm_(as_contraction(task)),
        pack_length_(4 / byte_size(gemm_.types.b)) {}

  std::vector<Knobs> candidates() const {
    const int64_t most_threads = std::min<int64_t>(ceil_div(vec4s_in_k(gemm_), pack_length_), 64);
    std::vector<Knobs> all;
    for (const int64_t vectors : {2, 4, 8}) {
      const int64_t fewest = kWarpSize / vectors;
      for (int64_t split_k = fewest; split_k <= std::max(fewest, most_threads); split_k *= 2)
        all.push_back({vectors, split_k});
    }
    return all;
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    // In each K tile, a thread takes four packs of each of its columns.
    const int64_t vec4s_in_tile = knobs.split_k * pack_length_;
    const ContractionAccess operands(
        access, gemm_, vec4_layout(gemm_, knobs.vectors, pack_length_, vec4s_in_tile * kVec4));
    const Tiling k_tiles = Tiling::padded(vec4s_in_k(gemm_), vec4s_in_tile);
    const Tiling& panels = operands.layout().panels;

    // Neighbouring blocks take different rows, and so read the same weights.
    const Mapping threads = Mapping::row_major({knobs.split_k, knobs.vectors});
    const auto [batch, block] =
        parallel_over(b, gemm_.batch, {panels.count(), gemm_.m}, threads.size());
    const Tile panel = panels[block[0]];
    const Expr split = threads(b.thread_index())[0];
    const Expr vector = threads(b.thread_index())[1];

    Accumulators accumulator(b, Arithmetic::fastest(gemm_.types, target_, HalfMath::Widened),
                             {1, 1}, kVec4);
    k_tiles.for_tiles(b, [&](const Tile& k_tile) {
      const Expr first = split * pack_length_;
      const Expr a = load_vec4s_of_a(operands, batch, block[1], k_tile, first, pack_length_);
      for (int k = 0; k < a.lanes(); k += pack_length_)
        accumulator.add_dot_product(
            0, 0, slice(a, k, pack_length_),
            operands.load_b(batch, panel, (k_tile.start + first) * kVec4 + k, vector));
    });
    const Expr total = combine_across_threads(b, target_, Op::Add, accumulator.read(0, 0),
                                              threads.size(), split, knobs.split_k, knobs.vectors);
    operands.store(batch, block[1], panel.start + vector, total, equal(split, 0));
    return {{access.finish()}};
  }

 private:
  const Task& task_;
  const Target& target_;
  Contraction gemm_;
  int pack_length_;  ///< The weights of one column in 32 bits.
};

}  // namespace

KernelTemplate matrix_vector() { return make_gpu_template<MatrixVector>("gpu_matrix_vector", 1); }

}  // namespace onnxc::gpu
