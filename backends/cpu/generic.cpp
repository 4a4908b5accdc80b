// Any regular task, a vector at a time. The output's last axes are merged into one inner loop, and
// the others number its rows. The lanes can run three ways:
//
//     along the inner loop     [0 1 2 3][4 5 6 7][8 . . .]      plain elementwise work
//     across the channels      one vector for each pixel        blocked tensors
//     along the reduction      joined at the end into one sum   softmax, norms
//
// Each way is built, and the one with the fewest instructions is kept, so there is nothing to tune.

#include <array>

#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/vector_reduction.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

/// With this many vectors in a block, handing it to a thread costs little beside its work.
constexpr int64_t kVectorsInBlock = 4096;

enum class Lanes { AlongInnerLoop, AcrossChannels, AlongReduction };

struct Traversal {
  Lanes lanes;
  int first_inner_axis;
};

/// If the output or else an input is blocked, a vector is one block of channels, so that it is one
/// access whatever the element type.
int lanes_for(const Task& task, const Target& target) {
  if (task.result().layout.is_blocked()) return task.result().layout.channel_block;
  for (const Port& input : task.body.inputs)
    if (const Layout layout = task.body.values[input.value].layout; layout.is_blocked())
      return layout.channel_block;
  return target.lanes(ElementType::Float32);
}

class Generic {
 public:
  struct Knobs {};
  static constexpr std::array<Knob<Knobs>, 0> kKnobs{};

  static bool accepts(const Task& task) {
    return task.stages.empty() && (task.anchor() == nullptr || !task.anchor()->is_irregular());
  }

  Generic(const Task& task, const Target& target)
      : task_(task), shape_(task.result().type.shape), lanes_(lanes_for(task, target)) {
    if (task.anchor() != nullptr) reduction_ = as_reduction(task);
  }

  static std::vector<Knobs> candidates() { return {Knobs{}}; }

  double cycles(const Knobs&, int threads) const {
    const int64_t k = reduction_ ? element_count(reduction_->extents).typical() : 1;
    const double vectors = static_cast<double>(element_count(shape_).typical()) * k / lanes_;
    return shared_cycles(4 * vectors, 1 + static_cast<int64_t>(vectors / kVectorsInBlock), threads);
  }

  LoweredTask lower(const Knobs&) const {
    std::optional<KernelLaunch> best;
    double fewest = 0;
    for (const Traversal& traversal : traversals()) {
      KernelLaunch launch = build(traversal);
      const double instructions = count_instructions(launch.kernel);
      if (best && instructions >= fewest) continue;
      best = std::move(launch);
      fewest = instructions;
    }
    return {{std::move(*best)}};
  }

 private:
  std::vector<Traversal> traversals() const {
    const int rank = static_cast<int>(shape_.size());
    const int last_axis = std::max(rank - 1, 0);
    std::vector<Traversal> all;
    if (rank > kFirstSpatialAxis) {
      for (int axis = last_axis; axis >= kFirstSpatialAxis; --axis)
        all.push_back({Lanes::AcrossChannels, axis});
    }
    if (task_.result().layout.is_blocked()) return all;  // No other way writes the padding lanes.
    for (int axis = last_axis; axis >= 0; --axis) all.push_back({Lanes::AlongInnerLoop, axis});
    if (reduction_ && !reduction_->extents.empty())
      all.push_back({Lanes::AlongReduction, last_axis});
    return all;
  }

  KernelLaunch build(const Traversal& traversal) const {
    Shape outer(shape_.begin(), shape_.begin() + traversal.first_inner_axis);
    const Shape inner(shape_.begin() + traversal.first_inner_axis, shape_.end());
    if (traversal.lanes == Lanes::AcrossChannels)
      outer[kChannelAxis] = ceil_div(outer[kChannelAxis], lanes_);
    const int step = traversal.lanes == Lanes::AlongInnerLoop ? lanes_ : 1;

    const Tiling steps = Tiling::of_vectors(element_count(inner), step, 1);
    const Extent k = reduction_ ? max(element_count(reduction_->extents), 1) : 1;
    const Extent steps_in_block = ceil_div(kVectorsInBlock, k);
    const Chunks step_chunks(steps.count(), steps_in_block);
    const Chunks row_chunks(element_count(outer), ceil_div(steps_in_block, steps.count()));

    KernelBuilder b;
    TaskAccess access(b, task_);
    const Coordinates block = b.parallel({row_chunks.count, step_chunks.count});
    b.loop("row", row_chunks.begin(block[0]), row_chunks.end(block[0]), [&](const Expr& row) {
      Coordinates leading = unflatten(row, outer);
      if (traversal.lanes == Lanes::AcrossChannels)
        leading[kChannelAxis] = ramp(leading[kChannelAxis] * lanes_, lanes_);
      steps.for_tiles(
          b, step_chunks.begin(block[1]), step_chunks.end(block[1]), [&](const Tile& tile) {
            const int lanes = element_count(inner) == 1 ? 1 : step;
            const Coordinates at =
                joined(leading, unflatten(ramp(tile.start * step, lanes), inner));
            if (!reduction_) return access.store(at);
            access.store(at,
                         reduce_in_turns(access, *reduction_, at,
                                         traversal.lanes == Lanes::AlongReduction ? lanes_ : 1));
          });
    });
    return access.finish();
  }

  const Task& task_;
  const Shape& shape_;
  int lanes_;
  std::optional<AnchorReduction> reduction_;
};

}  // namespace

KernelTemplate generic() { return make_template<Generic>("generic", 1); }

}  // namespace onnxc::cpu
