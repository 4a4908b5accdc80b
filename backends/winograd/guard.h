#pragma once

// Winograd's transforms mix all the pixels of a tile, so each output carries the rounding error of
// the tile's largest pixel, even one that its own window does not hold:
//
//      1    2    1    3   1e10  2       the tile's pixels
//     [   window 0  ]                   is about 5, but comes out wrong by about 1,000
//               [   window 2  ]         is about 1e10, and right
//
// We call such an output drowned. A NaN or an infinity spoils the whole tile, and a window of zeros
// comes out as noise. The guard finds the drowned outputs, and computes them again by direct
// convolution. An ordinary tile pays only for knowing its largest magnitude and a few of its
// pixels.

#include "backends/winograd/tiles.h"

namespace onnxc {

/// Returns the bits of each lane's absolute value in Float32, as Int32. They are ordered as the
/// values are, with NaN above infinity, and the difference of two is like the log of their ratio.
Expr magnitude_of(const Expr& value);

/// The guard of one tile. `judge` writes a verdict on each output to memory, and `repair`, which
/// may be in another launch, reads them.
class WinogradGuard {
 public:
  /// Says where a tile's `verdict_count` verdicts are, in a buffer of Int32.
  struct Verdicts {
    BufferId buffer;
    Expr first;
    Extent stride = 1;
  };
  static int64_t verdict_count(const WinogradTiles& tiles) {
    return 1 + tiles.down().outputs() * tiles.across().outputs();
  }

  WinogradGuard(TaskAccess& access, const WinogradTiles& tiles, const Expr& tile,
                Verdicts verdicts);

  /// Gives the largest magnitude in any channel of an image's pixel, and zero in the padding.
  using PixelMagnitude = std::function<Expr(const Expr& image, const Expr& y, const Expr& x)>;
  /// Notes which outputs are drowned by `largest`, the magnitude of the tile's largest pixel.
  void judge(const Expr& largest, const PixelMagnitude& magnitude_at) const;

  Expr has_drowned_outputs() const { return b_.load(verdicts_.buffer, verdicts_.first) > 0; }

  /// Gives the transformed weights of the filters that are being repaired.
  using TransformedWeights = std::function<Expr(int64_t matrix, const Expr& k)>;
  /// Stores the drowned outputs of `filters` again, in `rows` of the tile from `first_row` on. It
  /// recovers the taps from the transformed weights, so an artifact holds only those.
  void repair(const Expr& first_row, int64_t rows, const Expr& filters,
              const TransformedWeights& weights) const;

 private:
  Expr is_drowned(const Expr& magnitude, const Expr& largest) const;
  Expr shared_input(int axis, const Expr& group) const;
  Coordinates output_at(const Expr& output) const;
  Expr verdict_offset(const Expr& output) const;
  Expr convolve(const Coordinates& output, const TransformedWeights& weights) const;
  Expr convolve_channel(const Coordinates& output, const TransformedWeights& weights,
                        const Coordinates& fold, const Expr& channel) const;

  TaskAccess& access_;
  KernelBuilder& b_;
  const WinogradTiles& tiles_;
  const TileAxis& down_;
  const TileAxis& across_;
  ConvGeometry conv_;
  Coordinates corner_;
  Verdicts verdicts_;
};

}  // namespace onnxc
