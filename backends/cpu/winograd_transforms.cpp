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

/// Returns the pixels from a tile's first input to input `index` of a fold.
template <typename Index>
Index distance_to(const TileAxis& axis, const Index& fold, const Index& index) {
  return axis.tap_at(fold, index) * axis.window().dilation;
}

/// Returns how many outputs of the tile that starts at `first` lie inside `extent`.
Expr outputs_inside(const TileAxis& axis, const Expr& first, const Extent& extent) {
  const int64_t spacing = axis.window().dilation;
  if (extent.is_fixed() && extent.fixed() % (axis.outputs() * spacing) == 0) return axis.outputs();
  return min((extent - first + (spacing - 1)) / spacing, axis.outputs());
}

}  // namespace

WinogradTransforms::WinogradTransforms(TaskAccess& access, const WinogradTiles& tiles,
                                       const Target& target)
    : access_(access),
      b_(access.builder()),
      tiles_(tiles),
      down_(tiles.down()),
      across_(tiles.across()),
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
  return row * across_.side() + column;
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

/// Loads a vector along K, whose first fold lies at `y` and `x`. Lanes past K hold any pixels.
Expr WinogradTransforms::load_pixels(const Expr& image, const Expr& k_vector, const Expr& y,
                                     const Expr& x) const {
  const bool has_folds = element_count(tiles_.folds()) > 1;
  const int lanes = outputs_.lanes;
  const int count = inputs_.lanes / lanes;
  std::vector<Expr> blocks;
  for (int block = 0; block < count; ++block) {
    Expr k = ramp(min(k_vector * count + block, ceil_div(tiles_.k(), lanes) - 1) * lanes, lanes);
    if (gathers(tiles_.task())) k = min(k, tiles_.k() - 1);
    const Expr fold = has_folds ? k / tiles_.padded_channels() : Expr(0);
    const Expr channels = has_folds ? k % tiles_.padded_channels() : k;
    blocks.push_back(tiles_.load_pixel(
        access_, {image, channels, y + distance_to<Expr>(down_, fold / across_.folds(), 0),
                  x + distance_to<Expr>(across_, fold % across_.folds(), 0)}));
  }
  return cast(concatenated(std::move(blocks)), input_type(tiles_));
}

void WinogradTransforms::transform_input(const Expr& tile, const Expr& k_vector, BufferId to,
                                         const Offsets& offsets) const {
  const Shape& image = tiles_.image_shape();
  const Coordinates corner = tiles_.corner(tile, 0);
  const Expr number = b_.let("image", corner[0]);
  const Expr top = b_.let("top", down_.window().input_at<Expr>(corner[2], 0));
  const Expr left = b_.let("left", across_.window().input_at<Expr>(corner[3], 0));
  // A row of the tile that starts within these lies wholly inside the image, and needs no masks.
  const Range inner_rows{0, image[2] - 1 - distance_to<int64_t>(down_, down_.folds() - 1, 0)};
  const Range inner_columns{
      0, image[3] - 1 - distance_to(across_, across_.folds() - 1, across_.side() - 1)};
  const WinogradTiles::Writer store = [&](const Expr& row, const Expr& column, const Expr& value) {
    b_.store(to, offsets(position(row, column)), value);
  };

  std::optional<VariableId> largest;
  if (!tiles_.is_exact())
    largest = b_.variable("largest", zeros(inputs_.lanes, ElementType::Int32));
  b_.loop("row", down_.side(), [&](const Expr& row) {
    const auto transform_row = [&](const Expr& y, const Expr& x) {
      std::vector<Expr> pixels;
      const auto load_pixel = [&](const Expr&, const Expr& column) {
        return pixels.emplace_back(
            load_pixels(number, k_vector, y, x + distance_to<Expr>(across_, 0, column)));
      };
      const auto write = [&](const Expr&, const Expr& column, const Expr& value) {
        if (largest && !pixels.empty())
          b_.assign(*largest, max(b_.read(*largest), largest_magnitude(std::exchange(pixels, {}))));
        (has_two_passes() ? writer_of(inputs_) : store)(row, column, value);
      };
      tiles_.transform_row(WinogradTransform::Input, row, load_pixel, write);
    };
    const Expr y = top + distance_to<Expr>(down_, 0, row);
    b_.branch(
        (y >= 0) & (y <= inner_rows.greatest) & (left >= 0) & (left <= inner_columns.greatest),
        [&] {
          transform_row(b_.let_within("y", y, inner_rows), b_.let_within("x", left, inner_columns));
        },
        [&] { transform_row(y, left); });
  });
  if (largest)
    b_.store(to, offsets(tiles_.positions()), bitcast(b_.read(*largest), ElementType::Float32));
  if (!has_two_passes()) return;
  b_.loop("column", across_.side(), [&](const Expr& column) {
    tiles_.transform_column(WinogradTransform::Input, column, reader_of(inputs_), store);
  });
}

void WinogradTransforms::transform_output(const Expr& tile, const Expr& filters, BufferId from,
                                          const Offsets& offsets) const {
  const WinogradTiles::Reader load = [&](const Expr& row, const Expr& column) {
    return b_.load(from, offsets(position(row, column)));
  };
  if (has_two_passes())
    b_.loop("column", across_.side(), [&](const Expr& column) {
      tiles_.transform_column(WinogradTransform::Output, column, load, writer_of(outputs_));
    });

  const Shape& output = tiles_.output_shape();
  const Coordinates corner = tiles_.corner(tile, 0);
  const Expr number = b_.let("image", corner[0]);
  const Expr top = b_.let("top", corner[2]);
  const Expr left = b_.let("left", corner[3]);
  const int shift = down_.winograd().output_shift() + across_.winograd().output_shift();
  const Expr columns = b_.let("columns", outputs_inside(across_, left, output[3]));
  const Expr rows = select(columns > 0, outputs_inside(down_, top, output[2]), 0);
  b_.loop("row", rows, [&](const Expr& row) {
    const Expr y = b_.let_within("y", down_.output_at(top, row), Range::below(output[2]));
    std::vector<Expr> values;
    tiles_.transform_row(WinogradTransform::Output, has_two_passes() ? row : 0,
                         has_two_passes() ? reader_of(outputs_) : load,
                         [&](const Expr&, const Expr&, const Expr& value) {
                           values.push_back(shift == 0 ? value : value >> shift);
                         });
    // With no branches between them, the row's epilogues overlap. Outputs past the image's edge go
    // to the last column inside it, whose own output comes later and replaces them.
    Coordinates places;
    for (int64_t column = 0; column < across_.outputs(); ++column)
      places.push_back(b_.let_within("x", across_.output_at(left, min(column, columns - 1)),
                                     Range::below(output[3])));
    for (size_t column = values.size(); column-- > 0;)
      tiles_.store_output(access_, {number, filters, y, places[column]}, values[column]);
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
      return tiles_.load_pixel(access_, {image, ramp(vector * lanes, lanes), y, x});
    });
  };
  guard.judge(largest_over(tiles_.k(), inputs_.lanes, largest_of), magnitude_at);
}

}  // namespace onnxc::cpu
