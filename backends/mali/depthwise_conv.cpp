// Depthwise convolution with a 2-D patch for each work-item, and the whole window unrolled. On a
// Mali its loads take longer than its arithmetic, so sharing them along both axes pays.

#include <array>

#include "backends/common/anchor.h"
#include "backends/gpu/channelwise.h"
#include "backends/mali/mali_templates.h"
#include "backends/mali/register_tile.h"

namespace onnxc::mali {
namespace {

constexpr int64_t kMostDepthwiseTaps = 49;

class DepthwiseConv {
 public:
  struct Knobs {
    int64_t rows;       ///< The height of a patch.
    int64_t columns;    ///< The width of a patch.
    int64_t threads;    ///< The work-items in a work-group.
    int64_t half_math;  ///< The fastest HalfMath that may be used.
  };
  static constexpr std::array<Knob<Knobs>, 4> kKnobs{{{&Knobs::rows, {"rows", 1, 4}},
                                                      {&Knobs::columns, {"columns", 1, 8}},
                                                      {&Knobs::threads, {"threads", 1, 256}},
                                                      {&Knobs::half_math, {"half_math", 0, 1}}}};

  static bool accepts(const Task& task) {
    return is_depthwise_conv(task) && window_of(task).size() == 2 &&
           tap_count(window_of(task)) <= kMostDepthwiseTaps;
  }

  DepthwiseConv(const Task& task, const Target& target) : task_(task), target_(target) {}

  std::vector<Knobs> candidates() const {
    const FixedShape output = typical(task_.result().type.shape);
    const bool has_halves =
        Arithmetic::lanewise(operand_types(task_), target_, tap_count(window_of(task_)))
            .has_partial_sums();
    std::vector<Knobs> all;
    for (int64_t rows = 1; rows <= std::min<int64_t>(output[2], 2); ++rows)
      for (int64_t columns = 1; columns <= std::min<int64_t>(output[3], 7); ++columns)
        for (const int64_t threads : work_group_sizes(target_))
          for (int64_t half_math = 0; half_math <= (has_halves ? 1 : 0); ++half_math)
            all.push_back({rows, columns, threads, half_math});
    return all;
  }
  std::vector<gpu::Sketch> sketch(const Knobs& knobs) const { return {launch(knobs).sketch()}; }
  LoweredTask lower(const Knobs& knobs) const { return launch(knobs).lower(); }

 private:
  gpu::PatchLaunch launch(const Knobs& knobs) const {
    return {.task = task_,
            .target = target_,
            .patch = {knobs.rows, knobs.columns},
            .threads = knobs.threads,
            .most_unrolled_taps = kMostDepthwiseTaps,
            .half_math = static_cast<HalfMath>(knobs.half_math)};
  }

  const Task& task_;
  const Target& target_;
};

}  // namespace

KernelTemplate depthwise_conv() {
  return gpu::make_gpu_template<DepthwiseConv>("mali_depthwise_conv", 1);
}

}  // namespace onnxc::mali
