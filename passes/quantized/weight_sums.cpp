#include "passes/quantized/weight_sums.h"

#include <algorithm>
#include <set>

#include "ir/coordinates.h"

namespace onnxc {
namespace {

/// OutputKinds groups the outputs along one axis by the taps that they have inside the image.
struct OutputKinds {
  std::vector<Interval> taps;  ///< Each kind has these taps inside the image, which may be none.
  Expr of_output = 0;          ///< This gives the kind of an output.
};

/// Returns the first tap of `output` that reads the input at `edge` or after it.
int64_t first_tap_from(const WindowAxis& axis, int64_t output, int64_t edge) {
  return ceil_div(std::max<int64_t>(edge - axis.input_at<int64_t>(output, 0), 0), axis.dilation);
}

/// On a fixed axis, each run of like outputs is a kind:
///
///     output  0 1 2 3 4 5 6
///     kind    0 1 2 2 2 3 4
OutputKinds fixed_kinds(const WindowAxis& axis, int64_t inputs, int64_t outputs,
                        const Expr& output) {
  std::set<int64_t> starts{0};
  for (int64_t tap = 0; tap < axis.taps; ++tap)
    for (const int64_t edge : {int64_t{0}, inputs})
      starts.insert(
          ceil_div(std::max<int64_t>(edge - axis.input_at<int64_t>(0, tap), 0), axis.stride));
  const std::vector<int64_t> firsts(starts.begin(), starts.lower_bound(outputs));

  OutputKinds kinds;
  for (const int64_t first : firsts)
    kinds.taps.push_back({first_tap_from(axis, first, 0), first_tap_from(axis, first, inputs) - 1});
  // An output's kind counts the kinds that begin at or before it. Consecutive kinds of one output
  // each are counted in one step.
  for (int64_t begin = 1, end = 1; begin < std::ssize(firsts); begin = end) {
    while (end < std::ssize(firsts) && firsts[end] - firsts[begin] == end - begin) ++end;
    kinds.of_output = kinds.of_output + clamp(output - (firsts[begin] - 1), 0, end - begin);
  }
  return kinds;
}

/// On an open axis one window may cross both ends, so a kind pairs a place near the start with a
/// number of taps past the end.
OutputKinds open_kinds(const WindowAxis& axis, const Extent& inputs, const Expr& output) {
  const int64_t first_inner = ceil_div(axis.padding, axis.stride);
  const Expr overhang = axis.input_at<Expr>(output, axis.taps - 1) + 1 - inputs;
  const int64_t most_cut = ceil_div(
      std::clamp<int64_t>(overhang.range().greatest.bounds().max, 0, axis.taps * axis.dilation),
      axis.dilation);

  OutputKinds kinds;
  for (int64_t place = 0; place <= first_inner; ++place)
    for (int64_t cut = 0; cut <= most_cut; ++cut)
      kinds.taps.push_back({first_tap_from(axis, place, 0), axis.taps - 1 - cut});
  kinds.of_output = min(output, first_inner) * (most_cut + 1) +
                    min((max(overhang, 0) + axis.dilation - 1) / axis.dilation, most_cut);
  return kinds;
}

/// Sums [outer, K, inner] to [outer, inner]. The sums wrap, as the product's accumulators do.
std::vector<uint32_t> sum_over_k(const Tensor& weights, int64_t k_extent, int64_t inner) {
  std::vector<uint32_t> sums(weights.size() / k_extent);
  const int8_t* next = weights.elements<int8_t>().data();
  for (int64_t first = 0; first < std::ssize(sums); first += inner)
    for (int64_t k = 0; k < k_extent; ++k)
      for (int64_t i = first; i < first + inner; ++i)
        sums[i] += static_cast<uint32_t>(int32_t{*next++});
  return sums;
}

}  // namespace

Expr conv_weight_sums(GraphBuilder& b, const Tensor& weights, const Window& window,
                      const Shape& image, const Shape& output) {
  const int64_t filters = output[kChannelAxis].fixed();
  const Coordinates at = axis_symbols(output);
  // The table starts as [filters, taps...], and each axis in turn is reduced from taps to kinds.
  int64_t inner = element_count(taps_of(window));
  std::vector<uint32_t> sums = sum_over_k(weights, weights.shape()[1], inner);
  Shape shape;
  Coordinates entry;
  for (size_t axis = kFirstSpatialAxis; const WindowAxis& along : window) {
    const OutputKinds kinds =
        image[axis].is_open() || output[axis].is_open()
            ? open_kinds(along, image[axis], at[axis])
            : fixed_kinds(along, image[axis].fixed(), output[axis].fixed(), at[axis]);
    const int64_t count = std::ssize(kinds.taps);
    inner /= along.taps;
    std::vector<uint32_t> by_kind(sums.size() / along.taps * count);
    for (int64_t i = 0; i < std::ssize(by_kind); ++i) {
      const Interval taps = kinds.taps[i / inner % count];
      for (int64_t tap = taps.min; tap <= std::min(taps.max, along.taps - 1); ++tap)
        by_kind[i] += sums[(i / inner / count * along.taps + tap) * inner + i % inner];
    }
    sums = std::move(by_kind);
    shape.emplace_back(count);
    entry.push_back(kinds.of_output);
    ++axis;
  }

  // The filters become the last axis, so that a kernel reads them as one vector.
  const int64_t kinds = element_count(shape).fixed();
  shape.emplace_back(filters);
  const Tensor table = Tensor::generate({ElementType::Int32, shape}, [&](int64_t i) {
    return Scalar::from_integer(sums[i % filters * kinds + i / filters]);
  });
  return b.read(b.constant(table), joined(entry, {at[kChannelAxis]}));
}

Expr matmul_weight_sums(GraphBuilder& b, const Tensor& weights, const Shape& output) {
  Shape shape = weights.type().shape;
  const int64_t k_extent = std::exchange(shape[shape.size() - 2], 1).fixed();
  const Tensor table = Tensor::from({ElementType::Int32, shape},
                                    sum_over_k(weights, k_extent, shape.back().fixed()));
  return b.read(b.constant(table), broadcast_coordinates(axis_symbols(output), shape));
}

}  // namespace onnxc
