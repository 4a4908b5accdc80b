// A Reduce, such as those of softmax, the norms and global pooling. A team of neighbouring threads
// splits the reduction of each output, and then combines its accumulators:
//
//     k          0 1 2 3 4 5 6 7 8 9 ...
//     thread     0 1 2 3 0 1 2 3 0 1 ...      a team of 4
//
// A team of one suits elements that lie far apart, since neighbouring outputs then read neighbours.
// Where the elements are neighbours, a thread may take a vec4 of them in each load.

#include <array>

#include "backends/common/lanes.h"
#include "backends/common/reduction.h"
#include "backends/gpu/block_reduction.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/threads.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kLargestTeam = 256;

/// Returns whether the reduction's last axis runs along the last axis of a tensor that it reads.
bool is_k_major(const Task& task) {
  const Reduce& reduce = *task.anchor()->as<Reduce>();
  const Coordinates k = axis_symbols(reduce.extents, task.result().type.rank());
  return std::ranges::any_of(post_order(reduce.body), [&](const Expr& read) {
    return read.as<Element>() != nullptr && !read.operands().empty() && !k.empty() &&
           std::ranges::count(post_order(read.operands().back()), k.back()) > 0;
  });
}

class RowReduction {
 public:
  struct Knobs {
    int64_t team;        ///< The threads that share one output.
    int64_t vectorized;  ///< Whether a load takes a vec4 along the reduction, if it can.
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::team, {"team", 1, kLargestTeam}}, {&Knobs::vectorized, {"vectorized", 0, 1}}}};

  static bool accepts(const Task& task) {
    return task.anchor() != nullptr && task.anchor()->is<Reduce>();
  }

  RowReduction(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        fewest_threads_(usual_block(target)),
        reduction_(as_reduction(task)),
        k_(element_count(reduction_.extents)),
        is_k_major_(is_k_major(task)),
        units_(task, !is_k_major_) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (int64_t vectorized = 0; vectorized <= (can_vectorize() ? 1 : 0); ++vectorized) {
      const int64_t loads = std::max(k_.typical() / k_in_load({1, vectorized}), smallest_team());
      for (int64_t team = smallest_team(); team <= std::min(loads, kLargestTeam); team *= 2)
        all.push_back({team, vectorized});
    }
    return all;
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const int64_t teams = ceil_div(fewest_threads_, knobs.team);
    b.set_grid({ceil_div(units_.count(), teams), 1, 1}, {teams * knobs.team, 1, 1});
    const Expr member = b.thread_index() % knobs.team;
    const Expr unit = b.block_index() * teams + b.thread_index() / knobs.team;
    // A team past the end repeats the last output, since all threads must reach the barriers.
    const Coordinates at =
        units_.at(unflatten(b.let("unit", min(unit, units_.count() - 1)), units_.shape()));

    const Op op = op_of(reduction_.combiner);
    const int width = k_in_load(knobs);
    Shape loads = reduction_.extents;
    if (width > 1) loads.back() = loads.back() / width;
    const VariableId accumulator =
        b.variable("accumulator", splat(reduction_.identity, units_.lanes() * width));
    for_every(b, "k_tile", member, knobs.team, k_ / width, [&](const Expr& load) {
      Coordinates over = unflatten(load, loads);
      if (width > 1) over.back() = ramp(over.back() * width, width);
      accumulate(b, reduction_.combiner, accumulator, reduction_.element(access, at, over));
    });
    const Expr own = width > 1 ? combine_lanes(op, b.read(accumulator)) : b.read(accumulator);
    const Expr total =
        combine_across_threads(b, target_, op, own, teams * knobs.team, member, knobs.team, 1);
    b.branch(equal(member, 0) & (unit < units_.count()), [&] { access.store(at, total); });
    return {{access.finish()}};
  }

 private:
  /// An open row may be far longer than its typical value, which a few threads would take badly.
  int64_t smallest_team() const {
    constexpr int64_t kSmallestTeamOfOpenRow = 8;
    const bool may_be_long = k_.is_open() && k_.bounds().max > kLargestTeam;
    return is_k_major_ && may_be_long ? kSmallestTeamOfOpenRow : 1;
  }
  bool can_vectorize() const {
    return is_k_major_ && units_.lanes() == 1 && reduction_.extents.back().is_multiple_of(kVec4);
  }
  int k_in_load(const Knobs& knobs) const {
    return knobs.vectorized != 0 && can_vectorize() ? kVec4 : 1;
  }

  const Task& task_;
  const Target& target_;
  int64_t fewest_threads_;
  AnchorReduction reduction_;
  Extent k_;
  bool is_k_major_;
  OutputUnits units_;
};

}  // namespace

KernelTemplate row_reduction() { return make_gpu_template<RowReduction>("gpu_row_reduction", 1); }

}  // namespace onnxc::gpu
