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

WinogradTransforms::WinogradTransforms(TaskAccess& access, const WinogradTiles& tiles,
                                       const Target& target)
    : access_(access),
      b_(access.builder()),
      tiles_(tiles),
      conv_(tiles.task()),
      inputs_(add_buffer(input_type(tiles), input_lanes(tiles, target))),
      outputs_(tiles.is_exact() ? add_buffer(ElementType::Int32, output_lanes(tiles.task()))
                                : inputs_) {}

int WinogradTransforms::input_lanes(const WinogradTiles& tiles, const Target& target) {
  int lanes = output_lanes(tiles.task());
  while (lanes < target.lanes(input_type(tiles)) && lanes < tiles.k()) lanes *= 2;
  return lanes;
}

WinogradTransforms::HalfTransformed WinogradTransforms::add_buffer(ElementType type,
                                                                   int lanes) const {
  return {b_.add_buffer(
              {"between_passes", type, tiles_.positions() * lanes, MemorySpace::Scratch, true}),
          lanes};
}

Expr WinogradTransforms::position(const Expr& row, const Expr& column) const {
  return row * tiles_.across().side() + column;
}

WinogradTiles::Reader WinogradTransforms::reader_of(const HalfTransformed& tile) const {
  return [this, tile](const Expr& row, const Expr& column) {
    return b_.load(tile.buffer, ramp(position(row, column) * tile.lanes, tile.lanes));
  };
}

WinogradTiles::Writer WinogradTransforms::writer_of(const HalfTransformed& tile) const {
  return [this, tile](const Expr& row, const Expr& column, const Expr& value) {
    b_.store(tile.buffer, ramp(position(row, column) * tile.lanes, tile.lanes), value);
  };
}

/// Loads a vector along K, whose first phase lies at `y` and `x`. Lanes past K hold any pixels.
Expr WinogradTransforms::load_pixels(const Expr& image, const Expr& k_vector, const Expr& y,
                                     const Expr& x) const {
  const FixedShape& phases = tiles_.phases();
  const bool has_phases = element_count(phases) > 1;
  const int lanes = outputs_.lanes;
  const int count = inputs_.lanes / lanes;
  std::vector<Expr> blocks;
  for (int block = 0; block < count; ++block) {
    Expr k = ramp(min(k_vector * count + block, ceil_div(tiles_.k(), lanes) - 1) * lanes, lanes);
    if (gathers(tiles_.task())) k = min(k, tiles_.k() - 1);
    const Expr phase = has_phases ? k / tiles_.padded_channels() : Expr(0);
    const Expr channels = has_phases ? k % tiles_.padded_channels() : k;
    blocks.push_back(
        access_.load(conv_.image, {image, channels, y + phase / phases[1], x + phase % phases[1]}));
  }
  return cast(concatenated(std::move(blocks)), input_type(tiles_));
}

void WinogradTransforms::transform_input(const Expr& tile, const Expr& k_vector, BufferId to,
                                         const Offsets& offsets) const {
  const Window& window = window_of(tiles_.task());
  const Shape& image = tiles_.task().body.shape(conv_.image);
  const FixedShape& phases = tiles_.phases();
  const Coordinates corner = tiles_.corner(tile, 0);
  const Expr number = b_.let("image", corner[0]);
  const Expr top = b_.let("top", window[0].input_at<Expr>(corner[2], 0));
  const Expr left = b_.let("left", window[1].input_at<Expr>(corner[3], 0));
  // A row of the tile that starts within these lies wholly inside the image, and needs no masks.
  const Range inner_rows{0, image[2] - phases[0]};
  const Range inner_columns{0,
                            image[3] - phases[1] - (tiles_.across().side() - 1) * window[1].stride};

  std::optional<VariableId> largest;
  if (!tiles_.is_exact())
    largest = b_.variable("largest", zeros(inputs_.lanes, ElementType::Int32));
  b_.loop("row", tiles_.down().side(), [&](const Expr& row) {
    const auto transform_row = [&](const Expr& y, const Expr& x) {
      std::vector<Expr> pixels;
      const auto load_pixel = [&](const Expr&, const Expr& column) {
        return pixels.emplace_back(load_pixels(number, k_vector, y, x + column * window[1].stride));
      };
      tiles_.transform_row(WinogradTransform::Input, row, load_pixel, writer_of(inputs_));
      if (largest) b_.assign(*largest, max(b_.read(*largest), largest_magnitude(pixels)));
    };
    const Expr y = top + row * window[0].stride;
    b_.branch(
        (y >= 0) & (y <= inner_rows.greatest) & (left >= 0) & (left <= inner_columns.greatest),
        [&] {
          transform_row(b_.let_within("y", y, inner_rows), b_.let_within("x", left, inner_columns));
        },
        [&] { transform_row(y, left); });
  });
  if (largest)
    b_.store(to, offsets(tiles_.positions()), bitcast(b_.read(*largest), ElementType::Float32));

  const auto store = [&](const Expr& row, const Expr& column, const Expr& value) {
    b_.store(to, offsets(position(row, column)), value);
  };
  b_.loop("column", tiles_.across().side(), [&](const Expr& column) {
    tiles_.transform_column(WinogradTransform::Input, column, reader_of(inputs_), store);
  });
}

void WinogradTransforms::transform_output(const Expr& tile, const Expr& filters, BufferId from,
                                          const Offsets& offsets) const {
  const auto load = [&](const Expr& row, const Expr& column) {
    return b_.load(from, offsets(position(row, column)));
  };
  b_.loop("column", tiles_.across().side(), [&](const Expr& column) {
    tiles_.transform_column(WinogradTransform::Output, column, load, writer_of(outputs_));
  });

  const Shape& output = tiles_.task().result().type.shape;
  const Coordinates corner = tiles_.corner(tile, 0);
  const Expr number = b_.let("image", corner[0]);
  const Expr top = b_.let("top", corner[2]);
  const Expr left = b_.let("left", corner[3]);
  const int shift = tiles_.down().output_shift() + tiles_.across().output_shift();
  b_.loop("row", min(output[2] - top, tiles_.down().outputs()), [&](const Expr& row) {
    const Expr y = b_.let_within("y", top + row, Range::below(output[2]));
    const auto store = [&](const Expr&, const Expr& column, const Expr& value) {
      b_.branch(left + column < output[3], [&] {
        access_.store(
            {number, filters, y, b_.let_within("x", left + column, Range::below(output[3]))},
            shift == 0 ? value : value >> shift);
      });
    };
    tiles_.transform_row(WinogradTransform::Output, row, reader_of(outputs_), store);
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
  const int lanes = gathers(tiles_.task()) ? 1 : inputs_.lanes;
  const auto magnitude_at = [&](const Expr& image, const Expr& y, const Expr& x) {
    return largest_over(conv_.channels, lanes, [&](const Expr& vector) {
      return access_.load(conv_.image, {image, ramp(vector * lanes, lanes), y, x});
    });
  };
  guard.judge(largest_over(tiles_.k(), inputs_.lanes, largest_of), magnitude_at);
}

}  // namespace onnxc::cpu
