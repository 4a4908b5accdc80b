#pragma once

#include <array>
#include <functional>
#include <optional>

#include "backends/common/kernel_template.h"
#include "backends/cpu/multiplier.h"
#include "backends/cpu/weight_panels.h"

namespace onnxc::cpu {

/// A task seen as a batch of matrix products. The callbacks take a point of the batch; a row is a
/// scalar, and columns are a ramp.
struct MatrixProduct {
  Shape batch;
  int64_t rows = 0;
  int64_t terms = 0;
  int64_t columns = 0;
  /// How many rows' room a row of the left side takes in memory. Above 1 they lie unevenly.
  int64_t row_spacing = 1;

  std::function<Expr(TaskAccess&, const Coordinates& batch, const Expr& row, const Expr& term)> lhs;
  /// A right side that is constant, with the number of its matrix for each point of the batch.
  std::optional<WeightMatrices> weights;
  std::function<Expr(const Coordinates& batch)> matrix;
  /// Otherwise the right side is read where it is.
  std::function<Expr(TaskAccess&, const Coordinates& batch, const Expr& term, const Expr& columns)>
      rhs;
  std::function<Coordinates(const Coordinates& batch, const Expr& row, const Expr& columns)>
      output_at;
};

/// The template behind matmul and pointwise convolution. A block multiplies a chunk of rows, which
/// stays in the L2 cache for the next block, by one panel of columns:
///
///                            panel 0   panel 1  ...
///     chunk 0  | tile 0 |   [ block 0 ][ block 1 ]
///              | tile 1 |   [         ][         ]
///     chunk 1  | tile 2 |   [ block n ] ...
class TiledProduct {
 public:
  struct Knobs {
    int64_t rows;         ///< Of a register tile.
    int64_t vectors;      ///< Of a register tile.
    int64_t chunk_tiles;  ///< Of rows, in a chunk.
    int64_t prefetch;     ///< Whether a block fetches the next one's weights.
  };
  static constexpr std::array<Knob<Knobs>, 4> kKnobs{
      {{&Knobs::rows, {"rows", 1, 16}},
       {&Knobs::vectors, {"vectors", 1, 8, kShapesWeights}},
       {&Knobs::chunk_tiles, {"chunk_tiles", 1, kNoLimit}},
       {&Knobs::prefetch, {"prefetch", 0, 1}}}};

  TiledProduct(const Task& task, const Target& target, MatrixProduct product);

  std::vector<Knobs> candidates() const;
  double cycles(const Knobs& knobs, int threads) const;
  LoweredTask lower(const Knobs& knobs) const;

 private:
  Expr load_right(TaskAccess& access, const Coordinates& batch, const Expr& term,
                  const Expr& columns) const;

  const Task& task_;
  Multiplier multiplier_;
  MatrixProduct product_;
  int lanes_;
  int64_t vectors_;
};

}  // namespace onnxc::cpu
