#include "backends/cpu/winograd_prefetch.h"

#include "backends/cpu/winograd_transforms.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {

bool PixelPrefetcher::pays(const Task& task, const Target& target) {
  // A shared cache holds smaller ones, and from that the core's own prefetcher keeps up.
  constexpr int64_t kLeastSizeInL2s = 16;
  const int64_t bytes = task.body.type(ConvGeometry(task).image).bytes().typical() +
                        task.result().type.bytes().typical();
  return bytes >= kLeastSizeInL2s * target.l2_bytes;
}

PixelPrefetcher::PixelPrefetcher(TaskAccess& access, const WinogradTiles& tiles, const Pace& pace,
                                 Expr first, Expr end, Expr group)
    : access_(access),
      b_(access.builder()),
      tiles_(tiles),
      pace_(pace),
      first_(std::move(first)),
      end_(std::move(end)),
      group_(std::move(group)),
      lanes_(WinogradTransforms::output_lanes(tiles.task())),
      turns_taken_(b_.variable("turns_taken", Expr(0))) {}

void PixelPrefetcher::take_turn() const {
  const Expr turn = b_.let("turn", min(b_.read(turns_taken_), pace_.turns), {0, pace_.turns});
  b_.assign(turns_taken_, turn + 1);

  // Dilated tiles interleave, so each fetches a plain run of pixels, ahead of all its neighbours.
  const TileAxis& down = tiles_.down();
  const TileAxis& across = tiles_.across();
  const auto column_of = [&](const Coordinates& place) {
    return (place[2] + (across.window().dilation - 1)) * across.outputs();
  };

  const Strips outputs{down.outputs(), pace_.vectors, across.outputs()};
  for_due_strips(
      outputs, first_, turn, pace_.turns,
      [&](const Coordinates& place, const Expr& row) -> Coordinates {
        return {place[0], group_ * (pace_.vectors * lanes_),
                down.output_at(down.first_output(place[1]), row), column_of(place)};
      },
      [&](const Coordinates& at) { access_.prefetch_stored(tiles_.in_task(at)); });

  // The few planes of a plain image are left to the core's own prefetcher.
  if (WinogradTransforms::gathers(tiles_.task())) return;
  const ConvGeometry conv(tiles_.task());
  const WindowAxis& along = across.window();
  const Strips inputs{inputs_read_by(down.window(), down.outputs()),
                      ceil_div(conv.channels, lanes_), across.outputs() * along.stride};
  for_due_strips(
      inputs, end_, group_ * pace_.turns + turn, pace_.groups * pace_.turns,
      [&](const Coordinates& place, const Expr& row) -> Coordinates {
        return {place[0], 0, down.window().input_at(down.first_output(place[1]), row),
                along.input_at<Expr>(column_of(place), along.taps - 1)};
      },
      [&](const Coordinates& at) { access_.prefetch(conv.image, tiles_.in_task(at)); });
}

/// Spreads the strips of a chunk evenly over `turns`. `locate` gives the first pixel of a row.
void PixelPrefetcher::for_due_strips(const Strips& strips, const Expr& first_tile, const Expr& turn,
                                     int64_t turns, const Locate& locate,
                                     const PointBody& fetch) const {
  // A core that is asked for more lines at once than it can wait for stops until one has come.
  constexpr int64_t kMostLinesInStrip = 16;
  const int64_t pixels_in_line = std::max<int64_t>(16 / lanes_, 1);
  const int64_t lines = ceil_div(strips.width, pixels_in_line);
  const Chunks vectors(strips.vectors, std::max<int64_t>(kMostLinesInStrip / lines, 1));
  const Shape shape{vectors.count, pace_.tiles, strips.rows};
  const int64_t count = element_count(shape).fixed();
  if (count * (turns + 1) > kMaxElements) return;

  b_.loop("strip", turn * count / turns, min((turn + 1) * count / turns, count),
          [&](const Expr& strip) {
            const Coordinates which = unflatten(strip, shape);
            const Coordinates at = locate(tiles_.place_of(first_tile + which[1]), which[2]);
            for (int64_t vector = 0; vector < vectors.size.fixed(); ++vector)
              for (int64_t line = 0; line < lines; ++line)
                fetch({at[0], at[1] + (vectors.begin(which[0]) + vector) * lanes_, at[2],
                       at[3] + line * pixels_in_line});
          });
}

}  // namespace onnxc::cpu
