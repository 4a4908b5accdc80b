#pragma once

// One axis of a convolution, cut into Winograd's tiles. WinogradAxis knows only short windows with
// no stride and no dilation, and this class brings every other window into that form.
//
// With a dilation, a tile takes outputs that are as far apart as the taps, so several tiles
// interleave:
//
//     output   0 1 2 3 4 5 6 7 8 9 10 11       dilation 2, tiles of 3 outputs
//     tile     0 1 0 1 0 1 2 3 2 3  2  3
//
// A window with a stride is taken apart into phases. A phase takes every stride-th tap and pixel,
// so it is a convolution of stride 1. The phases are folded into K, where they count as more
// channels. So are the pieces of a window that is too long for one transform:
//
//     taps     0 1 2 3 4 5 6                   taps     0 1 2 3 4 5 6 7 8
//     fold 0   0   2   4   6                   fold 0   0 1 2 3 4
//     fold 1     1   3   5   .                 fold 1             5 6 7 8 .
//
// Folds are all of one length, so for 3 taps with stride 2 a quarter of them would be zeros. Such
// phases lie side by side in the tile instead, and the output transform adds them. The phase with
// one tap needs no transform, and all its positions share their weights. So m outputs take 2m + 1
// products, where direct convolution takes 3m, and m + 2 weights:
//
//     taps       0 1 2                         tiles of 3 outputs
//     position   0 1 2 3   4 5 6
//     phase      0 0 0 0   1 1 1
//     weight     0 1 2 3   4 4 4

#include "backends/winograd/axis.h"
#include "ir/graph.h"

namespace onnxc {

class TileAxis {
 public:
  /// A tile has `outputs` outputs, or fewer if no transform is that long.
  TileAxis(const WindowAxis& window, int64_t outputs, bool is_exact);

  const WindowAxis& window() const { return window_; }
  /// Returns the transforms of the first phase, which stand for all unless phases lie side by side.
  const WinogradAxis& winograd() const { return phases_.front(); }
  int64_t outputs() const { return winograd().outputs(); }
  /// Returns the number of a tile's inputs in each fold, which is also that of its positions.
  int64_t side() const { return side_; }
  int64_t folds() const { return folds_; }
  int64_t taps_in_fold() const { return taps_in_fold_; }

  /// Returns the number of tiles that cover `extent` outputs.
  Extent tiles(const Extent& extent) const {
    const int64_t span = outputs() * window_.dilation;
    if (window_.dilation == 1) return ceil_div(extent, span);
    return extent / span * window_.dilation + min(extent % span, window_.dilation);
  }
  /// Returns a tile's first output.
  Expr first_output(const Expr& tile) const;
  Expr output_at(const Expr& first, const Expr& index) const {
    return first + index * window_.dilation;
  }
  /// Returns the tap with which a tile's first output would read input `index` of a fold.
  template <typename Index>
  Index tap_at(const Index& fold, const Index& index) const {
    return fold * fold_step_ + index * tap_step_;
  }

  /// Returns the number of transformed weights, which positions may share.
  int64_t weights() const { return weights_; }
  /// Returns the first of the positions that have this weight, or `side()` for `weights()`.
  Expr first_position(const Expr& weight) const;
  /// Returns the matrix that takes all the window's taps to the transformed weights of a fold.
  WinogradAxis::Matrix weight_matrix(int64_t fold) const;
  /// Returns the taps of a fold, given its transformed weights.
  std::vector<Expr> recover_taps(const WinogradAxis::Elements& transformed) const;

  using Results = std::function<void(int64_t index, const Expr& value)>;
  /// Turns `side()` inputs into as many positions, or those into `outputs()` outputs.
  void transform(WinogradTransform transform, const WinogradAxis::Elements& element,
                 const Results& write) const;

  /// Returns how many times larger the rounding error is than direct convolution's.
  double error_growth() const;

 private:
  int64_t weights_of(const WinogradAxis& phase) const {
    return phase.taps() == 1 ? 1 : phase.side();
  }

  WindowAxis window_;
  int64_t folds_ = 1;
  int64_t taps_in_fold_ = 1;
  int64_t fold_step_ = 1;  ///< The window's taps from one fold to the next.
  int64_t tap_step_ = 1;   ///< The window's taps from one tap of a fold to the next.
  /// The phases that lie side by side. Those with one tap come last.
  std::vector<WinogradAxis> phases_;
  int64_t side_ = 0;
  int64_t weights_ = 0;
};

}  // namespace onnxc
