#include "backends/winograd/guard.h"

#include <cmath>
#include <limits>
#include <map>

#include "backends/common/lanes.h"
#include "backends/common/tiling.h"
#include "ir/coordinates.h"

namespace onnxc {
namespace {

using enum ElementType;

// The next three are magnitudes, as `magnitude_of` gives them.
constexpr int64_t kFactorOfTwo = int64_t{1} << 23;
constexpr int64_t kInfinity = 255 * kFactorOfTwo;
/// A pixel of 2^96 leaves the transforms and the sum a factor of 2^32 before they overflow.
constexpr int64_t kLargestSafePixel = (127 + 96) * kFactorOfTwo;

/// This verdict marks an output that needs no repair. Any other is the magnitude of its window.
constexpr int64_t kSound = -1;

/// An output's error may be this many times a direct convolution's. The factor is the product of
/// the transforms' error growth and of the ratio of the tile's largest pixel to the window's.
constexpr double kMostAmplification = 1024;

/// Returns how many neighbouring outputs of a tile have an input that is in all their windows.
int64_t outputs_sharing_input(const TileAxis& axis) {
  return ceil_div(axis.window().taps, axis.window().stride);
}

}  // namespace

Expr magnitude_of(const Expr& value) { return bitcast(cast(value, Float32), Int32) & INT32_MAX; }

WinogradGuard::WinogradGuard(TaskAccess& access, const WinogradTiles& tiles, const Expr& tile,
                             Verdicts verdicts)
    : access_(access),
      b_(access.builder()),
      tiles_(tiles),
      down_(tiles.down()),
      across_(tiles.across()),
      conv_(tiles.task()),
      corner_(tiles.corner(tile, 0)),
      verdicts_(std::move(verdicts)) {}

Expr WinogradGuard::is_drowned(const Expr& magnitude, const Expr& largest) const {
  const double most_ratio = kMostAmplification / (down_.error_growth() * across_.error_growth());
  return (largest - magnitude > std::lround(std::log2(most_ratio) * kFactorOfTwo)) |
         (largest > kLargestSafePixel);
}

/// Returns the input that a group of the tile's outputs along an axis have in common.
Expr WinogradGuard::shared_input(int axis, const Expr& group) const {
  const TileAxis& tile = axis == 0 ? down_ : across_;
  const WindowAxis& along = tile.window();
  const Expr last_output = min((group + 1) * outputs_sharing_input(tile), tile.outputs()) - 1;
  const Expr input =
      along.input_at<Expr>(tile.output_at(corner_[kFirstSpatialAxis + axis], last_output), 0);

  // If that input is padding, a window that also meets the image holds the image's nearest edge,
  // unless it is dilated.
  const Extent& inputs = tiles_.image_shape()[kFirstSpatialAxis + axis];
  const Extent& outputs = tiles_.output_shape()[kFirstSpatialAxis + axis];
  const bool all_hold_edge = along.dilation == 1 && along.padding < along.taps &&
                             always_at_most(along.input_at<Extent>(outputs - 1, 0) + 1, inputs);
  return all_hold_edge ? clamp(input, 0, inputs - 1) : input;
}

/// Returns the row and column of the output that has this number in the tile.
Coordinates WinogradGuard::output_at(const Expr& output) const {
  return {down_.output_at(corner_[2], output / across_.outputs()),
          across_.output_at(corner_[3], output % across_.outputs())};
}

/// The outputs' verdicts follow one that says whether the tile has any drowned output.
Expr WinogradGuard::verdict_offset(const Expr& output) const {
  return verdicts_.first + (1 + output) * verdicts_.stride;
}

void WinogradGuard::judge(const Expr& largest, const PixelMagnitude& magnitude_at) const {
  // Each window holds one of the shared pixels. If none of those is drowned, no window is.
  const VariableId least = b_.variable("least", largest);
  const Shape groups{ceil_div(down_.outputs(), outputs_sharing_input(down_)),
                     ceil_div(across_.outputs(), outputs_sharing_input(across_))};
  b_.loops("shared", groups, [&](const Coordinates& group) {
    const Expr pixel =
        magnitude_at(corner_[0], shared_input(0, group[0]), shared_input(1, group[1]));
    b_.assign(least, min(b_.read(least), pixel));
  });
  const Expr is_suspect = is_drowned(b_.read(least), largest);
  b_.store(verdicts_.buffer, verdicts_.first, cast(is_suspect, Int32));

  const auto judge_output = [&](const Expr& output) {
    const Coordinates at = output_at(output);
    const VariableId so_far = b_.variable("window", literal(Int32, 0));
    b_.loops("tap", {down_.window().taps, across_.window().taps}, [&](const Coordinates& tap) {
      const Expr pixel = magnitude_at(corner_[0], down_.window().input_at(at[0], tap[0]),
                                      across_.window().input_at(at[1], tap[1]));
      b_.assign(so_far, max(b_.read(so_far), pixel));
    });
    const Expr window = b_.read(so_far);
    b_.store(verdicts_.buffer, verdict_offset(output),
             select(is_drowned(window, largest), window, kSound));
  };
  b_.rare_branch(is_suspect, [&] {
    b_.loop("output", 0, down_.outputs() * across_.outputs(), judge_output, Unrolling::Forbidden);
  });
}

void WinogradGuard::repair(const Expr& first_row, int64_t rows, const Expr& filters,
                           const TransformedWeights& weights) const {
  const Shape& shape = tiles_.output_shape();
  const int64_t width = across_.outputs();
  const auto repair_output = [&](const Expr& output) {
    const Expr y = output_at(output)[0];
    const Expr x = output_at(output)[1];
    const Expr window = b_.load(verdicts_.buffer, verdict_offset(output));
    b_.branch((y < shape[2]) & (x < shape[3]) & (window > kSound), [&] {
      const Coordinates at{corner_[0], filters, b_.let_within("y", y, Range::below(shape[2])),
                           b_.let_within("x", x, Range::below(shape[3]))};
      // Windows of zeros and those with a NaN, of which an image may be full, take no work.
      const Expr nan = literal(Float32, std::numeric_limits<double>::quiet_NaN());
      const VariableId result =
          b_.variable("repaired", splat(select(window > kInfinity, nan, 0), filters.lanes()));
      b_.branch((window > 0) & (window <= kInfinity),
                [&] { b_.assign(result, convolve(at, weights)); });
      tiles_.store_output(access_, at, b_.read(result));
    });
  };
  b_.rare_branch(has_drowned_outputs(), [&] {
    b_.loop("output", first_row * width, (first_row + rows) * width, repair_output,
            Unrolling::Forbidden);
  });
}

Expr WinogradGuard::convolve(const Coordinates& output, const TransformedWeights& weights) const {
  const VariableId sum = b_.variable("sum", zeros(output[kChannelAxis].lanes()));
  const Shape k{element_count(tiles_.folds()), conv_.channels};
  rolled_loops(b_, "repaired_k", k, [&](const Coordinates& at) {
    const Expr products =
        convolve_channel(output, weights, unflatten(at[0], tiles_.folds()), at[1]);
    b_.assign(sum, b_.read(sum) + products, Update::AddProduct);
  });
  return b_.read(sum);
}

Expr WinogradGuard::convolve_channel(const Coordinates& output, const TransformedWeights& weights,
                                     const Coordinates& fold, const Expr& channel) const {
  const Expr k = flatten(fold, tiles_.folds()) * tiles_.padded_channels() + channel;
  std::map<int64_t, std::vector<Expr>> rows;
  const auto recovered_across = [&](int64_t row, int64_t column) {
    if (!rows.contains(row))
      rows.emplace(row, across_.recover_taps([&](int64_t index) {
        return cast(weights(row * across_.weights() + index, k), Float32);
      }));
    return rows.at(row)[column];
  };

  // With a variable, each pixel is used up before the next is loaded, which saves registers.
  const VariableId sum = b_.variable("products", zeros(output[kChannelAxis].lanes()));
  for (int64_t column = 0; column < across_.taps_in_fold(); ++column) {
    const std::vector<Expr> taps =
        down_.recover_taps([&](int64_t row) { return recovered_across(row, column); });
    for (int64_t row = 0; row < down_.taps_in_fold(); ++row) {
      const Coordinates tap{down_.tap_at<Expr>(fold[0], row),
                            across_.tap_at<Expr>(fold[1], column)};
      const Expr pixel = tiles_.load_pixel(
          access_, {output[0], channel, down_.window().input_at(output[2], tap[0]),
                    across_.window().input_at(output[3], tap[1])});
      // A short fold is filled up with taps past the window.
      const Shape window{down_.window().taps, across_.window().taps};
      const Expr input = select(is_inside(tap, window), cast(pixel, Float32), 0);
      b_.assign(sum, mul_add(input, taps[row], b_.read(sum)));
    }
  }
  return b_.read(sum);
}

}  // namespace onnxc
