#include "backends/mali/register_gemm.h"

#include "backends/common/anchor.h"
#include "backends/gpu/matrix_vector.h"
#include "backends/gpu/prologue_conv.h"
#include "backends/mali/mali_templates.h"
#include "ir/coordinates.h"

namespace onnxc::mali {

RegisterTile RegisterGemm::tile_for(const Knobs& knobs) const {
  KLoops k_loops{gemm_.k_shape(gpu::vec4s_in_tap(gemm_)), FixedShape(gemm_.taps.size(), 1)};
  k_loops.tile.push_back(kVec4);
  return {gemm_, knobs, std::move(k_loops), {ceil_div(gemm_.m, knobs.rows)}, target_};
}

void RegisterGemm::launch_tiles(TaskAccess& access, const Knobs& knobs) const {
  const RegisterTile tile = tile_for(knobs);
  const ContractionAccess operands(access, gemm_, tile.layout_of_b());
  tile.for_each_work_item(access.builder(), [&](const RegisterTile::Work& work) {
    compute_tile(operands, knobs, work);
  });
}

void RegisterGemm::compute_tile(const ContractionAccess& operands, const Knobs& knobs,
                                const RegisterTile::Work& work) const {
  const OutputTile output = OutputTile::at(work.batch, work.row_tile[0] * knobs.rows,
                                           work.panel.start + work.first_vector);
  const auto add_tap = [&](const Coordinates& taps, const RegisterTile::ChannelLoop& loop) {
    loop([&](const Expr& vec4, const RegisterTile::Multiply& multiply) {
      std::vector<Expr> a;
      a.reserve(knobs.rows);
      for (int64_t row = 0; row < knobs.rows; ++row)
        a.push_back(operands.load_a(work.batch, output.m(row), flatten(taps, gemm_.taps),
                                    ramp(vec4 * kVec4, kVec4)));
      if (!gemm_.decodes_b) return multiply(std::move(a), 0);
      // The four steps share their word and their scale.
      operands.task_access().remember_elements([&] { multiply(std::move(a), 0); });
    });
  };
  operands.store(tile_for(knobs).accumulate(operands, work, output, add_tap), output);
}

std::vector<RegisterGemm::Knobs> RegisterGemm::candidates() const {
  if (gemm_.decodes_b && gemm_.m == 1) return {tile_candidates().front()};  // No knob counts.
  if (gemm_.m.typical() > 1 || !gpu::may_have_few_rows(task_, gemm_)) {
    // Without cl_khr_fp16, rounding a prologue's result takes registers that the counts do not see.
    const bool is_tight = target_.is_midgard() && gemm_.types.a == ElementType::Float16 &&
                          task_.anchor()->is<Conv>() && task_.body.nodes.front().is<Map>();
    std::vector<Knobs> all = tile_candidates();
    std::erase_if(all,
                  [&](const Knobs& knobs) { return is_tight && knobs.rows * knobs.vectors > 4; });
    return all;
  }
  // The typical run does not use the tiles of several rows, and so cannot tell which are best.
  // Four rows would leave no registers to decode weights in, and on a Midgard neither would three.
  const int64_t beside_decoder = target_.is_midgard() ? 2 : 3;
  const int64_t usual_rows = gemm_.decodes_b ? beside_decoder : 4;
  std::vector<Knobs> all = register_tile_candidates(gemm_, usual_rows, target_);
  std::erase_if(all, [&](const Knobs& knobs) { return knobs.rows < usual_rows; });
  return all;
}

LoweredTask RegisterGemm::lower(const Knobs& knobs) const {
  // One row of a narrow matrix makes too few work-items to hide the time that decoding takes.
  const auto split_along_k = [&] {
    return gpu::multiply_few_rows(task_, target_, gemm_, gpu::vec4_layout(gemm_, kVec4, 1));
  };
  if (gemm_.decodes_b && gemm_.m == 1) return {{split_along_k()}};
  LoweredTask lowered{{lower_tiles(knobs)}};
  if (knobs.rows == 1 || !gpu::may_have_few_rows(task_, gemm_)) return lowered;
  const Extent has_one_row = is_at_most(gemm_.m, 1);
  if (has_one_row.is_fixed()) return lowered;
  Knobs one_row = knobs;
  one_row.rows = 1;
  return gpu::with_few_rows(std::move(lowered), has_one_row,
                            gemm_.decodes_b ? split_along_k() : lower_tiles(one_row));
}

KernelLaunch RegisterGemm::lower_tiles(const Knobs& knobs) const {
  KernelBuilder b;
  TaskAccess access(b, task_);
  launch_tiles(access, knobs);
  return access.finish();
}

KernelTemplate matmul() {
  return gpu::make_gpu_template<RegisterGemm>("mali_matmul", 1, can_tile<MatMul>);
}

KernelTemplate prologue_conv() {
  return gpu::with_prologue("mali_prologue_conv", implicit_gemm_conv());
}

KernelTemplate implicit_gemm_conv() {
  return gpu::make_gpu_template<RegisterGemm>("mali_implicit_gemm_conv", 1, is_dense_conv);
}

}  // namespace onnxc::mali
