// A Reduce, such as those of softmax, the norms and global pooling. A team of neighbouring threads
// shares the terms of each output, and then combines its partial results:
//
//     terms      0 1 2 3 4 5 6 7 8 9 ...
//     thread     0 1 2 3 0 1 2 3 0 1 ...      a team of 4
//
// A team of one suits terms that lie far apart, since neighbouring outputs then read neighbours.
// Where the terms are neighbours, a thread may take a quad of them in each load.

#include <array>
#include <cmath>

#include "backends/common/reduction.h"
#include "backends/gpu/block_reduction.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/threads.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kLargestTeam = 256;

/// Whether consecutive terms are neighbours along the last axis of something that is read.
bool has_adjacent_terms(const Task& task) {
  const Reduce& reduce = *task.anchor()->as<Reduce>();
  const Coordinates terms = axis_symbols(reduce.extents, task.result().type.rank());
  return std::ranges::any_of(post_order(reduce.body), [&](const Expr& read) {
    return read.as<Element>() != nullptr && !read.operands().empty() && !terms.empty() &&
           std::ranges::count(post_order(read.operands().back()), terms.back()) > 0;
  });
}

class RowReduction {
 public:
  struct Knobs {
    int64_t team;      ///< The threads that share one output.
    int64_t by_quads;  ///< Of terms, if they allow it.
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::team, {"team", 1, kLargestTeam}}, {&Knobs::by_quads, {"by_quads", 0, 1}}}};

  static bool accepts(const Task& task) {
    return task.anchor() != nullptr && task.anchor()->is<Reduce>();
  }

  RowReduction(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        fewest_threads_(usual_block(target)),
        reduction_(as_reduction(task)),
        terms_(element_count(reduction_.extents)),
        adjacent_(has_adjacent_terms(task)),
        units_(task, !adjacent_) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (int64_t by_quads = 0; by_quads <= (allows_quads() ? 1 : 0); ++by_quads) {
      const int64_t loads = std::max<int64_t>(terms_ / terms_in_load({1, by_quads}), 1);
      for (int64_t team = 1; team <= std::min(loads, kLargestTeam); team *= 2)
        all.push_back({team, by_quads});
    }
    return all;
  }

  std::vector<LaunchCost> costs(const Knobs& knobs) const {
    const int64_t teams = ceil_div(fewest_threads_, knobs.team);
    const int lanes = units_.lanes() * terms_in_load(knobs);
    const auto steps = static_cast<double>(ceil_div(terms_ / terms_in_load(knobs), knobs.team));
    // A warp's load costs a cycle for each run of neighbours in it.
    const double run =
        adjacent_ ? std::min<double>(knobs.team, 32) : std::max<double>(32.0 / knobs.team, 1);
    return {{.blocks = ceil_div(units_.count(), teams),
             .threads = teams * knobs.team,
             .shared_bytes = teams * knobs.team * units_.lanes() * 8,
             .registers = 48,
             .instructions = 40 + steps * (8 + lanes) + 12 * std::log2(knobs.team),
             .memory_instructions = steps * std::max<double>(32 / run, lanes),
             .waits = 1 + steps / 4,
             .memory_bytes = task_bytes(task_)}};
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
    const int width = terms_in_load(knobs);
    Shape loads = reduction_.extents;
    if (width > 1) loads.back() /= width;
    const VariableId partial =
        b.variable("partial", splat(reduction_.identity, units_.lanes() * width));
    b.loop("step", ceil_div(terms_ / width, knobs.team), [&](const Expr& step) {
      if_below(b, step * knobs.team + member, terms_ / width, [&](const Expr& load) {
        Coordinates over = unflatten(load, loads);
        if (width > 1) over.back() = ramp(over.back() * width, width);
        accumulate(b, reduction_.combiner, partial, reduction_.term(access, at, over));
      });
    });
    const Expr own = width > 1 ? combine_lanes(op, b.read(partial)) : b.read(partial);
    const Expr total =
        combine_across_threads(b, target_, op, own, teams * knobs.team, member, knobs.team, 1);
    b.branch(equal(member, 0) & (unit < units_.count()), [&] { access.store(at, total); });
    return {{access.finish()}};
  }

 private:
  bool allows_quads() const {
    return adjacent_ && units_.lanes() == 1 && reduction_.extents.back() % kQuad == 0;
  }
  int terms_in_load(const Knobs& knobs) const {
    return knobs.by_quads != 0 && allows_quads() ? kQuad : 1;
  }

  const Task& task_;
  const Target& target_;
  int64_t fewest_threads_;
  Reduction reduction_;
  int64_t terms_;
  bool adjacent_;
  OutputUnits units_;
};

}  // namespace

KernelTemplate row_reduction() { return make_gpu_template<RowReduction>("gpu_row_reduction", 1); }

}  // namespace onnxc::gpu
