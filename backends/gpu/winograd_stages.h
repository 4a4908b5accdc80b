#pragma once

// A 3x3 convolution of stride 1 by Winograd's method, in three launches that pass their results
// through scratch memory:
//
//     image  --transform-->  [position][channel quad][tile]
//            --multiply--->  [position][filter quad][tile]      a product for each position
//            --transform-->  output, with the epilogue
//
// Tiles of 2x2 outputs take 4/9 of the multiplications and tiles of 4x4 take 1/4, for weights that
// are 16/9 and 4 times as large. With 4x4, a NaN or infinity in the image spoils its whole tile.

#include "backends/anchor.h"
#include "backends/gpu/product.h"
#include "backends/gpu/threads.h"
#include "backends/winograd.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {

/// A tensor between two of the launches.
struct Stage {
  const char* name;
  int64_t offset;  ///< In scratch memory, in bytes.
  Shape shape;     ///< Positions, quads and tiles.

  int64_t bytes() const { return element_count(shape) * kQuad * 4; }
  BufferId buffer(TaskAccess& access, bool writable) const {
    return access.scratch(name, offset, element_count(shape) * kQuad, writable);
  }
  /// `lanes` is a lane of the quad, or a ramp of all four.
  Expr at(const Expr& position, const Expr& quad, const Expr& tile,
          const Expr& lanes = ramp(0, kQuad)) const {
    return flatten(Coordinates{position, quad, tile}, shape) * kQuad + lanes;
  }
};

/// What the launches share, with one size of tile.
struct WinogradStages {
  static bool accepts(const Task& task);

  WinogradStages(const Task& task, const Target& target, int64_t outputs);

  /// The middle launch's work.
  Product product() const;
  int64_t scratch_bytes() const { return inputs.bytes() + products.bytes(); }

  int64_t extra_weight_bytes() const {
    return 4 * positions * conv.channels * conv.filters - task.body.type(conv.weights).bytes();
  }

  // What the first and the last launch move to and from memory, in bytes.
  double input_traffic() const;
  double output_traffic() const;

  /// Of the first output of the tile with this number.
  Coordinates corner(const Expr& tile, const Expr& channels) const;
  /// What that tile reads at a row and a column.
  Expr load_pixel(TaskAccess& access, const Coordinates& corner, int64_t row, int64_t column) const;

  const Task& task;
  const Target& target;
  ConvGeometry conv;
  Winograd winograd;
  int64_t positions;
  Shape tiles;  ///< Images, rows and columns of them.
  Stage inputs;
  Stage products;
};

}  // namespace onnxc::gpu
