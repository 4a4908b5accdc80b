#include "backends/contraction/channelwise_tile.h"

#include <map>
#include <unordered_map>

#include "backends/common/mapping.h"
#include "backends/common/reduction.h"
#include "ir/coordinates.h"

namespace onnxc {
namespace {

/// Returns the output's coordinates for a pixel of a patch.
Coordinates pixel_of_patch(Coordinates origin, const FixedShape& patch, const Expr& pixel) {
  for (size_t axis = kFirstSpatialAxis; const Expr& distance : unflatten(pixel, patch)) {
    origin[axis] = origin[axis] + distance;
    ++axis;
  }
  return origin;
}

}  // namespace

ChannelwiseTile::ChannelwiseTile(TaskAccess& access, const Target& target,
                                 int64_t most_unrolled_taps)
    : access_(access),
      target_(target),
      anchor_(*access.task().anchor()),
      window_(window_of(access.task())),
      most_unrolled_taps_(most_unrolled_taps),
      taps_(taps_of(window_), most_unrolled_taps),
      lanes_(access.task().body.values[anchor_.output()].layout.channel_block) {
  if (!anchor_.is<Conv>()) return;
  // The weights are blocked like an image whose pixels are the taps.
  const Shape shape{1, access.task().result().type.shape[kChannelAxis], tap_count(window_)};
  weights_ = access.packed(anchor_.inputs[1], round_up(shape[1], lanes_) * shape[2],
                           [shape, layout = Layout{lanes_}](const Tensor& weights) {
                             return to_layout(weights.reshaped(shape), layout);
                           });
}

Arithmetic ChannelwiseTile::arithmetic(const Task& task, const Target& target,
                                       int64_t most_unrolled_taps, HalfMath at_most) {
  const OperandTypes types = operand_types(task);
  if (at_most == HalfMath::Widened || !task.anchor()->is<Conv>())
    return Arithmetic::widened_to(types.c);
  // A partial sum takes the whole window, or if that is too long, its unrolled taps.
  FixedShape taps = taps_of(window_of(task));
  if (element_count(taps) > longest_partial_sum(target))
    taps = Unrolled(taps, most_unrolled_taps).inner;
  return Arithmetic::lanewise(types, target, element_count(taps));
}

void ChannelwiseTile::compute(const Coordinates& origin, const FixedShape& patch,
                              HalfMath at_most) const {
  const std::vector<Expr> results =
      weights_ ? convolve(origin, patch, at_most) : pool(origin, patch);
  for (int64_t pixel = 0; pixel < std::ssize(results); ++pixel)
    access_.store(pixel_of_patch(origin, patch, pixel), results[pixel]);
}

std::vector<Expr> ChannelwiseTile::convolve(const Coordinates& origin, const FixedShape& patch,
                                            HalfMath at_most) const {
  KernelBuilder& b = access_.builder();
  const int64_t taps = tap_count(window_);
  const bool is_one_partial_sum = taps <= longest_partial_sum(target_);
  const auto load_weights = [&](const Expr& tap) {
    const Expr block = lane_of(origin[kChannelAxis], 0) / lanes_;
    return b.load(*weights_, ramp((block * taps + tap) * lanes_, lanes_));
  };

  Accumulators accumulators(b, arithmetic(access_.task(), target_, most_unrolled_taps_, at_most),
                            {element_count(patch), 1}, lanes_);
  for_rolled_taps(origin, patch, [&](const Coordinates& rolled_taps, const Coordinates& first) {
    std::unordered_map<Expr, Expr> weights;
    for_inputs(first, rolled_taps, patch, [&](const Coordinates& source, const auto& uses) {
      const Expr input = access_.load(anchor_.inputs[0], source);
      for (const auto& [pixel, tap] : uses) {
        if (!weights.contains(tap)) weights.emplace(tap, load_weights(tap));
        accumulators.add_product(pixel, 0, input, weights.at(tap));
      }
    });
    if (!is_one_partial_sum) accumulators.flush_partial_sums();
  });
  if (is_one_partial_sum) accumulators.flush_partial_sums();

  accumulators.redo_overflows([&](const Expr& pixel, const Expr&) {
    const Coordinates output = pixel_of_patch(origin, patch, pixel);
    Accumulators sum(b, Arithmetic{}, {1, 1}, lanes_);
    rolled_loops(b, "redone_tap", taps_of(window_), [&](const Coordinates& tap) {
      const Expr input = access_.load(anchor_.inputs[0],
                                      window_source(window_, output, output[kChannelAxis], tap));
      sum.add_product(0, 0, input, load_weights(flatten(tap, taps_of(window_))));
    });
    return sum.read(0, 0);
  });
  std::vector<Expr> results;
  results.reserve(element_count(patch));
  for (int64_t pixel = 0; pixel < element_count(patch); ++pixel)
    results.push_back(accumulators.read(pixel, 0));
  return results;
}

std::vector<Expr> ChannelwiseTile::pool(const Coordinates& origin, const FixedShape& patch) const {
  KernelBuilder& b = access_.builder();
  const Combiner combiner = anchor_.as<Pool>()->combiner;
  const ElementType result_type = operand_types(access_.task()).c;
  // A GPU's instructions compare narrow integers only as Int32.
  const ElementType type = target_.gpu ? accumulator_type(result_type) : result_type;
  const Expr identity = splat(literal(type, identity_of(combiner, result_type)), lanes_);
  const auto extents =
      std::span(access_.task().body.shape(anchor_.inputs[0])).subspan(kFirstSpatialAxis);

  std::vector<VariableId> accumulators(element_count(patch));
  for (VariableId& accumulator : accumulators) accumulator = b.variable("accumulator", identity);
  for_rolled_taps(origin, patch, [&](const Coordinates& rolled_taps, const Coordinates& first) {
    for_inputs(first, rolled_taps, patch, [&](const Coordinates& source, const auto& uses) {
      Expr input = cast(access_.load(anchor_.inputs[0], source), type);
      if (combiner != Combiner::Sum)
        input = select(is_inside(std::span(source).subspan(kFirstSpatialAxis), extents), input,
                       identity);
      for (const Use& use : uses) accumulate(b, combiner, accumulators[use.pixel], input);
    });
  });
  std::vector<Expr> results;
  results.reserve(accumulators.size());
  for (const VariableId accumulator : accumulators)
    results.push_back(cast(b.read(accumulator), result_type));
  return results;
}

/// Gives `body` the taps along the rolled axes, and where the patch's first pixel reads with them.
void ChannelwiseTile::for_rolled_taps(const Coordinates& origin, const FixedShape& patch,
                                      const TapBody& body) const {
  // A CPU skips the window's rows that lie in the padding. On a GPU, a warp would diverge.
  size_t clipped = 0;
  while (!target_.gpu && clipped < taps_.outer.size() && patch[clipped] == 1) ++clipped;
  const Shape unclipped(taps_.outer.begin() + static_cast<int64_t>(clipped), taps_.outer.end());
  for_taps_inside(access_, origin, clipped, [&](const Coordinates& outer, const Coordinates& row) {
    rolled_loops(access_.builder(), "tap", unclipped, [&](const Coordinates& inner) {
      const Coordinates taps = joined(outer, inner);
      Coordinates first = window_source(window_, origin, origin[kChannelAxis],
                                        joined(taps, Coordinates(taps_.inner.size(), 0)));
      std::ranges::copy(row, first.begin() + kFirstSpatialAxis);
      body(taps, first);
    });
  });
}

/// Visits, row by row, each input that the patch reads with the unrolled taps.
void ChannelwiseTile::for_inputs(const Coordinates& first, const Coordinates& rolled_taps,
                                 const FixedShape& patch, const InputBody& body) const {
  FixedShape unrolled(taps_.outer.size(), 1);
  unrolled.insert(unrolled.end(), taps_.inner.begin(), taps_.inner.end());
  const Mapping pixels = Mapping::row_major(patch);
  const Mapping taps = Mapping::row_major(unrolled);
  const int64_t pixel_count = element_count(patch);
  const int64_t unrolled_count = element_count(unrolled);
  const Expr first_tap = flatten(rolled_taps, taps_.outer) * unrolled_count;

  std::map<FixedShape, std::vector<Use>> uses_by_distance;
  for (int64_t pixel = 0; pixel < pixel_count; ++pixel) {
    for (int64_t tap = 0; tap < unrolled_count; ++tap) {
      FixedShape distance = pixels(pixel);
      for (size_t axis = 0; const int64_t along : taps(tap)) {
        distance[axis] = distance[axis] * window_[axis].stride + along * window_[axis].dilation;
        ++axis;
      }
      uses_by_distance[distance].push_back({pixel, first_tap + tap});
    }
  }
  const Shape& image = access_.task().body.shape(anchor_.inputs[0]);
  for (const auto& [distance, uses] : uses_by_distance) {
    Coordinates source = first;
    for (size_t axis = 0; axis < distance.size(); ++axis)
      source[kFirstSpatialAxis + axis] = source[kFirstSpatialAxis + axis] + distance[axis];
    if (!is_inside(source, image).is_integer(0)) body(source, uses);
  }
}

}  // namespace onnxc
