// Any regular task, a vector at a time, in the loops of traversal.h. The lanes can run three ways:
//
//     along the inner loop     [0 1 2 3][4 5 6 7]               plain elementwise work
//     across the channels      one vector for each pixel        blocked tensors
//     along the reduction      joined at the end into one sum   softmax, norms
//
// Where an input lies in another order than the output, a tile of several vectors is unrolled, so
// that `merge_loads` finds whole vectors of the input in it.
//
// Each way is built, and the one with the fewest instructions is kept, so there is nothing to tune.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backends/common/reduction.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/traversal.h"

namespace onnxc::cpu {
namespace {

/// An unrolled tile has at most this many vectors, which are a cache line of floats in each lane.
constexpr int64_t kMostUnrolledVectors = 16;

/// This many rows are enough to hide the cost of the indices that they share.
constexpr int64_t kRowsSharingIndices = 4;

/// If the output or else an input is blocked, a vector is one block of channels, so that it is one
/// access whatever the element type.
int lanes_for(const Task& task, const Target& target) {
  if (task.result().layout.is_blocked()) return task.result().layout.channel_block;
  for (const Port& input : task.body.inputs)
    if (const Layout layout = task.body.values[input.value].layout; layout.is_blocked())
      return layout.channel_block;
  return target.lanes(ElementType::Float32);
}

/// Returns the lanes that fill a register with the widest type in a task of Maps.
int widest_lanes_for(const Task& task, const Target& target) {
  int lanes = target.vector_bytes;
  for (const Node& node : task.body.nodes)
    for (const Expr& part : post_order(*node.body()))
      if (part.element() != ElementType::Index)
        lanes = std::min(lanes, target.lanes(computed_type(part.element())));
  return lanes;
}

class Generic {
 public:
  struct Knobs {};
  static constexpr std::array<Knob<Knobs>, 0> kKnobs{};

  static bool accepts(const Task& task) {
    return task.stages.empty() && (task.anchor() == nullptr || !task.anchor()->is_irregular());
  }

  Generic(const Task& task, const Target& target)
      : task_(task),
        shape_(task.result().type.shape),
        lanes_(lanes_for(task, target)),
        widest_lanes_(task.anchor() == nullptr ? widest_lanes_for(task, target) : lanes_) {
    if (task.anchor() != nullptr) reduction_ = as_reduction(task);
  }

  static std::vector<Knobs> candidates() { return {Knobs{}}; }

  double cycles(const Knobs&, int threads) const {
    const int64_t k = reduction_ ? element_count(reduction_->extents).typical() : 1;
    const double vectors = static_cast<double>(element_count(shape_).typical()) * k / lanes_;
    return shared_cycles(4 * vectors, 1 + static_cast<int64_t>(vectors / kVectorsInBlock), threads);
  }

  LoweredTask lower(const Knobs&) const {
    // Unrolling takes more code, so it must save more than a loop's own instructions.
    constexpr double kCostOfUnrolling = 1.25;
    const AccessPattern pattern(task_);
    const std::vector<Traversal> plain = traversals(pattern);
    Traversal best = plain.front();
    double fewest = INFINITY;
    const auto consider = [&](const Traversal& traversal, double weight) {
      const double instructions = weight * instructions_to_traverse(task_, pattern, traversal);
      if (instructions >= fewest) return;
      best = traversal;
      fewest = instructions;
    };
    for (const Traversal& traversal : plain) consider(traversal, 1);
    for (const Traversal& traversal : plain)
      for (const Traversal& tiled : unrolled(pattern, traversal)) consider(tiled, kCostOfUnrolling);
    // One vector's long formula leaves most pipes idle, and the emitter interleaves those of
    // several.
    constexpr int64_t kInterleavedVectors = 8;
    if (!reduction_ && !pattern.shape().empty() && best.lanes == lanes_ &&
        best.unrolled_steps * best.unrolled_rows == 1 && has_long_formula())
      best.unrolled_steps = kInterleavedVectors;
    return {{traverse(task_, pattern, best)}};
  }

 private:
  std::vector<Traversal> traversals(const AccessPattern& pattern) const {
    const Shape& shape = pattern.shape();
    const int last_axis = std::max(static_cast<int>(shape.size()) - 1, 0);
    std::vector<Traversal> all;
    const auto add_each_merging = [&](Lanes direction, int lanes, int outermost) {
      for (int axis = last_axis; axis >= outermost; --axis)
        if (axis == last_axis || shape[axis] != 1) all.push_back({direction, lanes, axis});
    };
    const bool is_blocked = task_.result().layout.is_blocked();
    if (is_blocked || reduction_)
      add_each_merging(Lanes::AcrossChannels, lanes_, kFirstSpatialAxis);
    if (is_blocked) return all;  // No other way writes the padding lanes.
    add_each_merging(Lanes::AlongInnerLoop, lanes_, 0);
    if (widest_lanes_ > lanes_) add_each_merging(Lanes::AlongInnerLoop, widest_lanes_, 0);
    if (reduction_ && !reduction_->extents.empty())
      all.push_back({Lanes::AlongReduction, lanes_, last_axis});
    return all;
  }

  /// Returns the tiles that may suit the pattern, for a traversal that has none.
  std::vector<Traversal> unrolled(const AccessPattern& pattern, const Traversal& plain) const {
    const Shape& shape = pattern.shape();
    if (reduction_ || shape.empty() || plain.lanes != lanes_) return {};
    std::vector<Traversal> all;
    const auto add = [&](int64_t steps, int64_t rows, int first_row_axis, int end_of_row_axes) {
      if (steps * rows > 1 && steps * rows <= kMostUnrolledVectors)
        all.push_back({plain.direction, lanes_, plain.first_inner_axis, steps, rows, first_row_axis,
                       end_of_row_axes});
    };
    const int last_axis = static_cast<int>(shape.size()) - 1;
    const AccessPattern::Axis& last = pattern[last_axis];
    if (plain.direction == Lanes::AcrossChannels) {
      if (last.is_transposed) add(lanes_, 1, 0, 0);
      const int64_t period = pattern[kChannelAxis].period;
      add(1, period / std::gcd(period, lanes_), kChannelAxis, kChannelAxis + 1);
      if (last.is_gathered) add(1, kRowsSharingIndices, kChannelAxis, kChannelAxis + 1);
      return all;
    }
    // If a short last axis is merged with others, its coordinate is a remainder too.
    const bool is_merged = plain.first_inner_axis < last_axis;
    const int64_t period = is_merged ? shape.back().bounds().max : last.period;
    add(period, 1, 0, 0);
    if (const int64_t common = std::gcd(period, lanes_); common > 1) add(period / common, 1, 0, 0);
    for (int axis = 0; axis < plain.first_inner_axis; ++axis) {
      if (last.is_gathered && axis + 1 == plain.first_inner_axis)
        add(1, kRowsSharingIndices, axis, axis + 1);
      if (!pattern[axis].is_transposed) continue;
      const bool only_moves = std::ranges::all_of(task_.body.nodes, &Node::is_move);
      const int64_t rows = only_moves && !reads_blocks() ? kMostUnrolledVectors : lanes_;
      add(1, std::min(rows, shape[axis].bounds().max), axis, axis + 1);
      if (axis > 0 && shape[axis - 1] != 1 && !reads_blocks()) add(1, rows, axis - 1, axis + 1);
    }
    return all;
  }

  bool has_long_formula() const {
    const auto is_long = [](const Expr& part) {
      return part.is(Op::Exp) || part.is(Op::Tanh) || part.is(Op::Erf);
    };
    return std::ranges::any_of(task_.body.nodes, [&](const Node& node) {
      return std::ranges::any_of(post_order(*node.body()), is_long);
    });
  }

  bool reads_blocks() const {
    return std::ranges::any_of(task_.body.inputs, [&](const Port& input) {
      return task_.body.values[input.value].layout.is_blocked();
    });
  }

  const Task& task_;
  const Shape& shape_;
  int lanes_;
  int widest_lanes_;
  std::optional<AnchorReduction> reduction_;
};

}  // namespace

KernelTemplate generic() { return make_template<Generic>("generic", 1); }

}  // namespace onnxc::cpu
