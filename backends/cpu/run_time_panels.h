#pragma once

#include <functional>

#include "backends/cpu/tiling.h"

namespace onnxc::cpu {

/// A float32 matrix of terms by columns that a thread copies into its own memory, in the order of
/// WeightPanels: for a right side that is known only at run time.
class RunTimePanels {
 public:
  /// One of `term` and `column` is a ramp. Outside the matrix it gives zero.
  using Source = std::function<Expr(const Expr& term, const Expr& column)>;

  /// `vectors` tiles the columns, counted in vectors of `lanes`.
  RunTimePanels(KernelBuilder& builder, int64_t terms, Tiling vectors, int lanes);

  /// Reads vectors of columns.
  void fill(const Source& source);
  /// Reads vectors of terms, and turns squares of them over in registers.
  void fill_transposed(const Source& source);

  Expr load(const Tile& panel, const Expr& term, int64_t vector);

 private:
  Expr offsets(const Tile& panel, const Expr& term, const Expr& vector) const;

  KernelBuilder& b_;
  int64_t terms_;
  Tiling vectors_;
  int lanes_;
  BufferId buffer_;
};

}  // namespace onnxc::cpu
