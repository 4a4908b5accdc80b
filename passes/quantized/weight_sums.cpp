#include "passes/quantized/weight_sums.h"

#include <algorithm>
#include <set>

#include "ir/coordinates.h"

namespace onnxc {
namespace {

/// OutputKinds groups the outputs along one axis into runs that have the same taps inside the
/// image:
///
///     output  0 1 2 3 4 5 6
///     kind    0 1 2 2 2 3 4
struct OutputKinds {
  OutputKinds(const WindowAxis& axis, int64_t inputs, int64_t outputs) {
    std::set<int64_t> starts{0};
    for (int64_t tap = 0; tap < axis.taps; ++tap)
      for (const int64_t edge : {int64_t{0}, inputs})
        starts.insert(
            ceil_div(std::max<int64_t>(edge - axis.input_at<int64_t>(0, tap), 0), axis.stride));
    firsts.assign(starts.begin(), starts.lower_bound(outputs));
  }

  int64_t count() const { return std::ssize(firsts); }

  /// Returns an output's kind by counting the kinds that begin at or before it. Consecutive kinds
  /// of one output each are counted in one step.
  Expr of(const Expr& output) const {
    Expr kind = 0;
    for (int64_t begin = 1, end = 1; begin < count(); begin = end) {
      while (end < count() && firsts[end] - firsts[begin] == end - begin) ++end;
      kind = kind + clamp(output - (firsts[begin] - 1), 0, end - begin);
    }
    return kind;
  }

  std::vector<int64_t> firsts;  ///< Each kind begins at one of these outputs.
};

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
  const int64_t filters = output[kChannelAxis];
  const Coordinates at = axis_symbols(output);
  // The table starts as [filters, taps...], and each axis in turn is reduced from taps to kinds.
  int64_t inner = element_count(taps_of(window));
  std::vector<uint32_t> sums = sum_over_k(weights, weights.shape()[1], inner);
  Shape shape;
  Coordinates entry;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    const int64_t inputs = image[kFirstSpatialAxis + axis];
    const OutputKinds kinds(along, inputs, output[kFirstSpatialAxis + axis]);
    inner /= along.taps;
    std::vector<uint32_t> by_kind(sums.size() / along.taps * kinds.count());
    for (int64_t i = 0; i < std::ssize(by_kind); ++i) {
      const int64_t outer = i / inner / kinds.count();
      for (int64_t tap = 0; tap < along.taps; ++tap) {
        const int64_t input = along.input_at(kinds.firsts[i / inner % kinds.count()], tap);
        if (0 <= input && input < inputs)
          by_kind[i] += sums[(outer * along.taps + tap) * inner + i % inner];
      }
    }
    sums = std::move(by_kind);
    shape.push_back(kinds.count());
    entry.push_back(kinds.of(at[kFirstSpatialAxis + axis]));
  }

  // The filters become the last axis, so that a kernel reads them as one vector.
  const int64_t kinds = element_count(shape);
  shape.push_back(filters);
  const Tensor table = Tensor::generate({ElementType::Int32, shape}, [&](int64_t i) {
    return Scalar::from_integer(sums[i % filters * kinds + i / filters]);
  });
  return b.read(b.constant(table), joined(entry, {at[kChannelAxis]}));
}

Expr matmul_weight_sums(GraphBuilder& b, const Tensor& weights, const Shape& output) {
  Shape shape = weights.shape();
  const int64_t k_extent = std::exchange(shape[shape.size() - 2], 1);
  const Tensor table =
      Tensor::from({ElementType::Int32, shape}, sum_over_k(weights, k_extent, shape.back()));
  return b.read(b.constant(table), broadcast_coordinates(axis_symbols(output), shape));
}

}  // namespace onnxc
