#pragma once

#include "backends/common/anchor.h"
#include "backends/common/task_access.h"
#include "backends/common/tiling.h"
#include "backends/contraction/accumulators.h"

namespace onnxc {

/// The tile of a depthwise convolution or a pool, in which channels do not mix. Its accumulators
/// are one vector of channels at each pixel of a small patch. An input is loaded once, and added to
/// every accumulator whose window holds it:
///
///     . . . . .
///     . o o o .       a patch of 2 x 3 with 3 x 3 taps: 54 multiply-adds of vectors
///     . o o o .       for 20 loads of inputs and 9 of weights
///     . . . . .
class ChannelwiseTile {
 public:
  /// The window's inner axes are unrolled up to `most_unrolled_taps`, and its others are loops.
  ChannelwiseTile(TaskAccess& access, const Target& target, int64_t most_unrolled_taps);

  /// Returns the arithmetic that such a tile uses for the task.
  static Arithmetic arithmetic(const Task& task, const Target& target, int64_t most_unrolled_taps,
                               HalfMath at_most);

  /// Computes and stores the patch whose first output is at `origin`. The patch has an extent for
  /// each spatial axis, and may reach past the output.
  void compute(const Coordinates& origin, const FixedShape& patch,
               HalfMath at_most = HalfMath::Native) const;

 private:
  /// Says that the patch's pixel with this number reads an input with this tap.
  struct Use {
    int64_t pixel;
    Expr tap;
  };
  using InputBody = std::function<void(const Coordinates& source, const std::vector<Use>& uses)>;

  std::vector<Expr> convolve(const Coordinates& origin, const FixedShape& patch,
                             HalfMath at_most) const;
  std::vector<Expr> pool(const Coordinates& origin, const FixedShape& patch) const;
  void for_rolled_taps(const Coordinates& origin, const FixedShape& patch,
                       const TapBody& body) const;
  void for_inputs(const Coordinates& first, const Coordinates& rolled_taps, const FixedShape& patch,
                  const InputBody& body) const;

  TaskAccess& access_;
  const Target& target_;
  const Node& anchor_;
  const Window& window_;
  int64_t most_unrolled_taps_;
  Unrolled taps_;
  int lanes_;
  std::optional<BufferId> weights_;
};

}  // namespace onnxc
