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
// Float16 is widened, since memory sets the pace. Of packed weights a thread takes whole words, so
// that it loads each word and each scale once.

#include "backends/gpu/matrix_vector.h"

#include <array>
#include <bit>

#include "backends/common/anchor.h"
#include "backends/common/lanes.h"
#include "backends/gpu/block_reduction.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/vec4_operands.h"

namespace onnxc::gpu {
namespace {

struct MatrixVectorKnobs {
  int64_t vectors;  ///< The vec4s of columns that one block computes.
  int64_t split_k;  ///< The threads that share the K of one vec4.
};

/// Returns the steps along K that a thread takes at a time. Of packed weights that is a usual
/// block, or on a Mali, which has few registers, a word of 4-bit codes.
int64_t steps_of_thread(const Contraction& gemm, const Target& target, int pack_length) {
  if (!gemm.decodes_b) return int64_t{pack_length} * kVec4;
  return target.gpu->has_shared_memory ? 32 : 8;
}

/// Returns how many threads can share a K of `vec4s`. Packed weights make few shares, so there a
/// team is rounded up to a power of two rather than take two turns.
int64_t useful_threads(const Contraction& gemm, const Target& target, int pack_length,
                       int64_t vec4s) {
  const int64_t shares = ceil_div(vec4s, steps_of_thread(gemm, target, pack_length) / kVec4);
  return gemm.decodes_b ? static_cast<int64_t>(std::bit_ceil<uint64_t>(shares)) : shares;
}

/// Does the work of `multiply_share_of_row` for packed weights.
Expr decode_share_of_row(const ContractionAccess& operands, int64_t steps, const Coordinates& batch,
                         const Expr& m, const Expr& n, const TeamMember& member) {
  KernelBuilder& b = operands.builder();
  const VariableId accumulator = b.variable("accumulator", zeros(kVec4));
  const auto take_steps = [&](const Expr& first) {
    // Neighbouring weights that end in a product with the same scale are summed before that.
    std::optional<Expr> scale;
    const VariableId unscaled = b.variable("unscaled", zeros(kVec4));
    const auto flush = [&] {
      if (!scale) return;
      b.assign(accumulator, mul_add(b.read(unscaled), *scale, b.read(accumulator)),
               Update::AddProduct);
      b.assign(unscaled, zeros(kVec4));
    };
    for (int64_t k = 0; k < steps; k += kVec4) {
      const Expr a =
          cast(operands.load_a(batch, m, 0, ramp(first + k, kVec4)), ElementType::Float32);
      for (int lane = 0; lane < kVec4; ++lane) {
        const Expr weights = operands.load_b_anywhere(batch, first + k + lane, n);
        const bool is_scaled = weights.is(Op::Mul);
        const Expr own_scale = is_scaled ? weights.operand(1) : literal(ElementType::Float32, 1);
        if (scale != own_scale) flush();
        scale = own_scale;
        b.assign(unscaled, mul_add(lane_of(a, lane), is_scaled ? weights.operand(0) : weights,
                                   b.read(unscaled)));
      }
    }
    flush();
  };
  for_every(b, "k_tile", member.number, member.team,
            ceil_div(operands.contraction().channels, steps), [&](const Expr& share) {
              operands.task_access().remember_elements([&] { take_steps(share * steps); });
            });
  return b.read(accumulator);
}

/// A panel of the layout is one block's columns, or a whole multiple of them.
KernelLaunch multiply_rows(const Task& task, const Target& target, const Contraction& gemm,
                           const PanelLayout& layout, const MatrixVectorKnobs& knobs) {
  KernelBuilder b;
  TaskAccess access(b, task);
  const ContractionAccess operands(access, gemm, layout);

  // Neighbouring blocks take different rows, and so read the same weights.
  const Mapping threads = Mapping::row_major({knobs.split_k, knobs.vectors});
  const int64_t thread_count = threads.size().fixed();
  const auto [batch, block] = parallel_over(
      b, gemm.batch, {ceil_div(vec4s_in_n(gemm), knobs.vectors), min(gemm.m, kFewRows)},
      thread_count);
  const int64_t blocks_in_panel = layout.panels.largest() / knobs.vectors;
  const Tile panel = layout.panels[block[0] / blocks_in_panel];
  const Expr split = threads(b.thread_index())[0];
  const Expr vector = block[0] % blocks_in_panel * knobs.vectors + threads(b.thread_index())[1];

  const Expr own = multiply_share_of_row(operands, target, batch, block[1], panel, vector,
                                         {split, knobs.split_k});
  const Expr total = combine_across_threads(b, target, Op::Add, own, thread_count, split,
                                            knobs.split_k, knobs.vectors);
  operands.store(batch, block[1], panel.start + vector, total, equal(split, 0));
  return access.finish();
}

class MatrixVector {
 public:
  using Knobs = MatrixVectorKnobs;
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::vectors, {"vectors", 1, 8}}, {&Knobs::split_k, {"split_k", 1, 64}}}};

  static bool accepts(const Task& task) {
    return (can_tile<MatMul>(task) || is_dense_conv(task)) &&
           as_contraction(task).m.bounds().max <= kFewRows;
  }

  MatrixVector(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        gemm_(as_contraction(task)),
        pack_length_(4 / byte_size(gemm_.types.b)) {}

  std::vector<Knobs> candidates() const {
    const int64_t most_threads = std::min<int64_t>(
        useful_threads(gemm_, target_, pack_length_, vec4s_in_k(gemm_).typical()), 64);
    std::vector<Knobs> all;
    for (const int64_t vectors : {2, 4, 8}) {
      const int64_t fewest = kWarpSize / vectors;
      for (int64_t split_k = fewest; split_k <= std::max(fewest, most_threads); split_k *= 2)
        all.push_back({vectors, split_k});
    }
    return all;
  }

  LoweredTask lower(const Knobs& knobs) const {
    const int64_t k_in_tile = knobs.split_k * pack_length_ * kVec4;
    return {{multiply_rows(task_, target_, gemm_,
                           vec4_layout(gemm_, knobs.vectors, pack_length_, k_in_tile), knobs)}};
  }

 private:
  const Task& task_;
  const Target& target_;
  Contraction gemm_;
  int pack_length_;  ///< The weights of one column in 32 bits.
};

}  // namespace

Expr multiply_share_of_row(const ContractionAccess& operands, const Target& target,
                           const Coordinates& batch, const Expr& m, const Tile& panel,
                           const Expr& vector, const TeamMember& member) {
  KernelBuilder& b = operands.builder();
  const Contraction& gemm = operands.contraction();
  const int pack_length = operands.layout().interleave;
  if (gemm.decodes_b) {
    // A thread past the last column repeats that one's work, which needs no mask.
    const Expr n = ramp(min(panel.start + vector, vec4s_in_n(gemm) - 1) * kVec4, kVec4);
    return decode_share_of_row(operands, steps_of_thread(gemm, target, pack_length), batch, m, n,
                               member);
  }
  // In each K tile, a thread takes four packs of each of its columns.
  Accumulators accumulator(b, Arithmetic::fastest(gemm.types, target, HalfMath::Widened), {1, 1},
                           kVec4);
  Tiling::padded(vec4s_in_k(gemm), member.team * pack_length).for_tiles(b, [&](const Tile& k_tile) {
    const Expr first = member.number * pack_length;
    const Expr first_k = (k_tile.start + first) * kVec4;
    // Weights that were packed for other tiles may end within the last K tile.
    b.branch(gemm.weights ? first_k < operands.layout().padded_k() : boolean(true), [&] {
      const Expr a = load_vec4s_of_a(operands, batch, m, k_tile, first, pack_length);
      for (int k = 0; k < a.lanes(); k += pack_length)
        accumulator.add_dot_product(0, 0, slice(a, k, pack_length),
                                    operands.load_b(batch, panel, first_k + k, vector));
    });
  });
  return accumulator.read(0, 0);
}

bool may_have_few_rows(const Task& task, const Contraction& gemm) {
  // An image of open size hardly ever has so few pixels, but a batch of pooled images does.
  const Shape& result = task.result().type.shape;
  if (task.anchor()->is<Conv>() && !is_fixed(std::span(result).subspan(kFirstSpatialAxis)))
    return false;
  return is_at_most(gemm.m, kFewRows).is_open() && gemm.m.divisor() <= kFewRows;
}

KernelLaunch multiply_few_rows(const Task& task, const Target& target, const Contraction& gemm,
                               const PanelLayout& layout) {
  constexpr int64_t kVectors = 4;
  const int64_t loads =
      useful_threads(gemm, target, layout.interleave, vec4s_in_k(gemm).bounds().max);
  const int64_t threads = std::min(usual_block(target), std::max(loads * kVectors, kWarpSize));
  const auto split_k = static_cast<int64_t>(std::bit_floor<uint64_t>(ceil_div(threads, kVectors)));
  return multiply_rows(task, target, gemm, layout, {kVectors, split_k});
}

LoweredTask with_few_rows(LoweredTask lowered, const Extent& has_few_rows, KernelLaunch few_rows) {
  for (KernelLaunch& launch : lowered.launches)
    launch = only_if(1 - has_few_rows, std::move(launch));
  lowered.launches.push_back(only_if(has_few_rows, std::move(few_rows)));
  return lowered;
}

KernelTemplate matrix_vector() { return make_gpu_template<MatrixVector>("gpu_matrix_vector", 1); }

}  // namespace onnxc::gpu
