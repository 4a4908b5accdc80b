#include "backends/cpu/winograd_transforms.h"

#include "backends/common/lanes.h"
#include "backends/common/reduction.h"

namespace onnxc::cpu {
namespace {

/// Compares in a tree, so that no comparison waits for more than a few others.
Expr largest_magnitude(std::span<const Expr> values) {
  if (values.size() == 1) return magnitude_of(values.front());
  return max(largest_magnitude(values.first(values.size() / 2)),
             largest_magnitude(values.subspan(values.size() / 2)));
}

}  // namespace

WinogradTransforms::WinogradTransforms(TaskAccess& access, const WinogradTiles& tiles, int lanes)
    : access_(access),
      b_(access.builder()),
      tiles_(tiles),
      conv_(tiles.task()),
      lanes_(lanes),
      between_passes_(b_.add_buffer({"between_passes", ElementType::Float32,
                                     tiles.positions() * lanes, MemorySpace::Scratch, true})) {}

Expr WinogradTransforms::position(const Expr& row, const Expr& column) const {
  return row * tiles_.across().side() + column;
}

WinogradTiles::Reader WinogradTransforms::read_between_passes() const {
  return [this](const Expr& row, const Expr& column) {
    return b_.load(between_passes_, ramp(position(row, column) * lanes_, lanes_));
  };
}

WinogradTiles::Writer WinogradTransforms::write_between_passes() const {
  return [this](const Expr& row, const Expr& column, const Expr& value) {
    b_.store(between_passes_, ramp(position(row, column) * lanes_, lanes_), value);
  };
}

void WinogradTransforms::transform_input(const Expr& tile, const Expr& k_vector, BufferId to,
                                         const Offsets& offsets) const {
  const Window& window = window_of(tiles_.task());
  const Shape& image = tiles_.task().body.shape(conv_.image);
  const FixedShape& phases = tiles_.phases();
  Expr k = ramp(k_vector * lanes_, lanes_);
  if (gathers(tiles_.task())) k = min(k, tiles_.k() - 1);
  const bool has_phases = element_count(phases) > 1;
  const Expr phase = has_phases ? k / tiles_.padded_channels() : Expr(0);
  const Expr channels = has_phases ? k % tiles_.padded_channels() : k;

  const Coordinates corner = tiles_.corner(tile, 0);
  const Expr number = b_.let("image", corner[0]);
  const Expr top = b_.let("top", window[0].input_at<Expr>(corner[2], 0));
  const Expr left = b_.let("left", window[1].input_at<Expr>(corner[3], 0));
  // A row of the tile that starts within these lies wholly inside the image, and needs no masks.
  const Range inner_rows{0, image[2] - phases[0]};
  const Range inner_columns{0,
                            image[3] - phases[1] - (tiles_.across().side() - 1) * window[1].stride};

  const VariableId largest = b_.variable("largest", zeros(lanes_, ElementType::Int32));
  b_.loop("row", tiles_.down().side(), [&](const Expr& row) {
    const auto transform_row = [&](const Expr& y, const Expr& x) {
      std::vector<Expr> pixels;
      const auto load_pixel = [&](const Expr&, const Expr& column) {
        return pixels.emplace_back(
            access_.load(conv_.image, {number, channels, y + phase / phases[1],
                                       x + column * window[1].stride + phase % phases[1]}));
      };
      tiles_.transform_row(WinogradTransform::Input, row, load_pixel, write_between_passes());
      b_.assign(largest, max(b_.read(largest), largest_magnitude(pixels)));
    };
    const Expr y = top + row * window[0].stride;
    b_.branch(
        (y >= 0) & (y <= inner_rows.greatest) & (left >= 0) & (left <= inner_columns.greatest),
        [&] {
          transform_row(b_.let_within("y", y, inner_rows), b_.let_within("x", left, inner_columns));
        },
        [&] { transform_row(y, left); });
  });
  b_.store(to, offsets(tiles_.positions()), bitcast(b_.read(largest), ElementType::Float32));

  const auto store = [&](const Expr& row, const Expr& column, const Expr& value) {
    b_.store(to, offsets(position(row, column)), value);
  };
  b_.loop("column", tiles_.across().side(), [&](const Expr& column) {
    tiles_.transform_column(WinogradTransform::Input, column, read_between_passes(), store);
  });
}

void WinogradTransforms::transform_output(const Expr& tile, const Expr& filters, BufferId from,
                                          const Offsets& offsets) const {
  const auto load = [&](const Expr& row, const Expr& column) {
    return b_.load(from, offsets(position(row, column)));
  };
  b_.loop("column", tiles_.across().side(), [&](const Expr& column) {
    tiles_.transform_column(WinogradTransform::Output, column, load, write_between_passes());
  });

  const Shape& output = tiles_.task().result().type.shape;
  const Coordinates corner = tiles_.corner(tile, 0);
  const Expr number = b_.let("image", corner[0]);
  const Expr top = b_.let("top", corner[2]);
  const Expr left = b_.let("left", corner[3]);
  b_.loop("row", min(output[2] - top, tiles_.down().outputs()), [&](const Expr& row) {
    const Expr y = b_.let_within("y", top + row, Range::below(output[2]));
    const auto store = [&](const Expr&, const Expr& column, const Expr& value) {
      b_.branch(left + column < output[3], [&] {
        access_.store(
            {number, filters, y, b_.let_within("x", left + column, Range::below(output[3]))},
            value);
      });
    };
    tiles_.transform_row(WinogradTransform::Output, row, read_between_passes(), store);
  });
}

void WinogradTransforms::judge(const WinogradGuard& guard,
                               const std::function<Expr(const Expr& k_vector)>& largest_of) const {
  const auto largest_over = [&](int64_t elements, int lanes, const auto& vector_at) {
    const VariableId largest = b_.variable("largest", zeros(lanes, ElementType::Int32));
    b_.loop("vector", ceil_div(elements, lanes), [&](const Expr& vector) {
      accumulate(b_, Combiner::Max, largest, magnitude_of(vector_at(vector)));
    });
    return combine_lanes(Op::Max, b_.read(largest));
  };
  const int lanes = gathers(tiles_.task()) ? 1 : lanes_;
  const auto magnitude_at = [&](const Expr& image, const Expr& y, const Expr& x) {
    return largest_over(conv_.channels, lanes, [&](const Expr& vector) {
      return access_.load(conv_.image, {image, ramp(vector * lanes, lanes), y, x});
    });
  };
  guard.judge(largest_over(tiles_.k(), lanes_, largest_of), magnitude_at);
}

}  // namespace onnxc::cpu
