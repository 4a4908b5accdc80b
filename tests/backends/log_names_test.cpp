// Users' tuning logs hold the names of templates and of their knobs. Renaming a knob needs a
// migration, as in tuner/log_migration.cpp. If a knob changes its meaning, raise the template's
// version instead, which retires its records.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <set>

#include "backends/templates.h"
#include "targets/presets.h"

namespace onnxc::test {
namespace {

/// Each is "name version: knobs".
void expect_templates(const char* target, const std::vector<std::string>& released) {
  for (const std::string& line : released) {
    const KernelTemplate* found =
        find_template(*find_target(target), line.substr(0, line.find(' ')));
    ASSERT_NE(found, nullptr) << line;
    std::set<std::string_view> knobs;
    for (const KnobLimits& knob : found->knobs) knobs.insert(knob.name);
    EXPECT_EQ(fmt::format("{} {}: {}", found->name, found->version, fmt::join(knobs, " ")), line);
  }
}

TEST(LogNames, OfCpus) {
  expect_templates("x86-64",
                   {
                       "direct_conv 1: chunk_rows pixels prefetch vectors",
                       "pointwise_conv 1: chunk_tiles prefetch rows vectors",
                       "sparse_product 1: chunk_rows k_tile panels parts vectors",
                       "winograd_conv 1: chunk_tiles height launches panels rows vectors width",
                       ("winograd_integer_conv 1: chunk_tiles height k_tile launches rows vectors "
                        "width"),
                       "planar_conv 1: chunk_rows filters vectors",
                       "depthwise_conv 1: chunk_rows pixels",
                       "pool 1: chunk_rows pixels",
                       "matmul 1: chunk_tiles prefetch rows vectors",
                       "block_matmul 1: blocks chunk_tiles prefetch rows vectors",
                       "attention 1: block_vectors chunk_tiles rows vectors",
                       "fused_rows 1: chunk_groups group_tiles rows vectors",
                       "fused_lines 1: chunk_rows vectors",
                       "separate_stages 1: ",
                   });
}

TEST(LogNames, OfGpus) {
  expect_templates("cuda",
                   {
                       ("gpu_implicit_gemm_conv 1: half_math k_tile pipeline_stages rows "
                        "split_k vectors warps_across warps_down"),
                       ("gpu_winograd_conv 1: half_math k_tile large_tiles pipeline_stages "
                        "rows vectors warps_across warps_down"),
                       "gpu_direct_conv 1: filters pixels warps",
                       "gpu_channelwise 1: pixels warps",
                       ("gpu_matmul 1: half_math k_tile pipeline_stages rows split_k "
                        "vectors warps_across warps_down"),
                       "gpu_matrix_vector 1: split_k vectors",
                       ("gpu_pointwise_depthwise 1: half_math height k_tile patch_height "
                        "patch_width pipeline_stages rows "
                        "vectors warps_across warps_down width"),
                       "gpu_squeeze_excite 1: splits threads",
                       ("gpu_prologue_conv 1: half_math k_tile pipeline_stages rows split_k "
                        "vectors warps_across warps_down"),
                       "gpu_prologue_direct_conv 1: filters pixels warps",
                       "gpu_row_reduction 1: team vectorized",
                       "gpu_fused_rows 1: team",
                       "gpu_attention 1: half_math rows split_keys vectors warps",
                       "gpu_split_reduction 1: split_k team vectorized",
                       "gpu_stepped_recurrence 1: team units",
                   });
}

TEST(LogNames, OfMali) {
  expect_templates("mali",
                   {
                       "mali_spatial_conv 1: across half_math rows threads vectors",
                       "mali_implicit_gemm_conv 1: across half_math rows threads vectors",
                       "mali_winograd_conv 1: across half_math large_tiles rows threads vectors",
                       "mali_depthwise_conv 1: columns half_math rows threads",
                       ("mali_pointwise_depthwise 1: across half_math height patch_height "
                        "patch_width rows threads vectors width"),
                       "mali_prologue_conv 1: across half_math rows threads vectors",
                       "mali_prologue_spatial_conv 1: across half_math rows threads vectors",
                       "mali_matmul 1: across half_math rows threads vectors",
                   });
}

}  // namespace
}  // namespace onnxc::test
