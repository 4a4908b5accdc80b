// With a stride, only some taps reach a pixel. So the pixels are sorted into phases, whose sums
// have no idle terms and read the windows in their order:
//
//     pixel      0  1  2  3  4  5  6         stride 2, taps a b c
//     window 0   a0 b0 c0                    phase 0: a0  a1+c0  a2+c1  c2
//     window 1         a1 b1 c1              phase 1: b0  b1     b2
//     window 2               a2 b2 c2
//
// A move then interleaves the phases.

#include "frontend/ops/columns_to_image.h"

#include <algorithm>

#include "frontend/ops/elementwise.h"
#include "frontend/windows.h"

namespace onnxc {
namespace {

/// Returns the tap whose distance from the window's first is `term * stride + phase`, or -1.
Expr tap_of_term(const WindowAxis& axis, const Expr& phase, const Expr& term) {
  const Expr distance = term * axis.stride + phase;
  return select(equal(distance % axis.dilation, 0), distance / axis.dilation, -1);
}

/// Takes [N, C, taps..., windows...], and gives [N, C, phases..., steps...]. The pixel at
/// `step * stride + phase` counts from the start of the padding.
ValueId sums_by_phase(OpBuilder& b, ValueId columns, const Windows& windows) {
  const size_t axes = windows.window.size();
  Shape shape = b.shape(columns);
  Shape terms;
  for (size_t i = 0; i < axes; ++i) {
    const WindowAxis& axis = windows.window[i];
    const int64_t reach = ceil_div(span_of(axis), axis.stride);
    terms.push_back(axis.stride == 1 ? axis.taps : reach);
    shape[kFirstSpatialAxis + i] = std::min(axis.stride, span_of(axis));
    shape[kFirstSpatialAxis + axes + i] += reach - 1;
  }
  const auto addend = [&](Coordinates at, const Coordinates& term) {
    for (size_t i = 0; i < axes; ++i) {
      const WindowAxis& axis = windows.window[i];
      Expr& tap = at[kFirstSpatialAxis + i];
      Expr& window = at[kFirstSpatialAxis + axes + i];
      tap = axis.stride == 1 ? term[i] : tap_of_term(axis, tap, term[i]);
      window = window - term[i] * (axis.stride == 1 ? axis.dilation : 1);
    }
    return b.read(columns, at);
  };
  if (element_count(terms) != 1) return b.reduce(Combiner::Sum, shape, terms, addend);
  return b.map(shape, [&](const Coordinates& at) { return addend(at, Coordinates(axes, 0)); });
}

}  // namespace

Results columns_to_image(OpContext& op) {
  OpBuilder& b = op.b;
  ValueId columns = op.image(0, Types::Number);
  const Shape source = b.shape(columns);
  const FixedShape taps = op.known_integers(2);
  require(element_count(taps) > 0, "the blocks {} are empty", to_string(taps));
  Shape image = op.extents(1);
  image.insert(image.begin(), {source[0], source[1] / element_count(taps)});
  const Windows windows = read_windows(op, image, taps);
  const Shape& starts = windows.output_extents;
  columns = b.conform(columns, {image[0], image[1] * element_count(taps), element_count(starts)},
                      {"the input must hold {} windows, with {} taps for each channel",
                       element_count(starts), element_count(taps)});

  Shape unfolded = {image[0], image[1]};
  unfolded.insert(unfolded.end(), taps.begin(), taps.end());
  unfolded.insert(unfolded.end(), starts.begin(), starts.end());
  const ValueId sums = sums_by_phase(b, b.reshape(columns, unfolded), windows);
  return b.map(image, [&](Coordinates at) {
    for (size_t i = 0; i < taps.size(); ++i) {
      const Expr distance = at[kFirstSpatialAxis + i] - windows.input_at(i, 0, 0);
      at[kFirstSpatialAxis + i] = distance % windows.window[i].stride;
      at.push_back(distance / windows.window[i].stride);
    }
    return b.read(sums, at);
  });
}

}  // namespace onnxc
