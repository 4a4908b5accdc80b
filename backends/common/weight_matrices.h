#pragma once

#include <vector>

#include "backends/common/anchor.h"
#include "backends/common/task_access.h"

namespace onnxc {

/// A constant seen as matrices of terms by columns: element (matrix, term, column) is at
/// the offset `matrix * matrix_stride + term_offsets[term] + column * column_stride`.
struct WeightMatrices {
  /// The offset of a term that only pads, and is zero.
  static constexpr int64_t kZeroTerm = -1;

  ValueId value{};
  int64_t count = 1;
  int64_t matrix_stride = 0;
  std::vector<int64_t> term_offsets;  ///< In the order in which the kernel takes the terms.
  int64_t columns = 0;
  int64_t column_stride = 0;
  /// How many consecutive terms of a column are packed side by side, for a dot product. It divides
  /// the number of terms.
  int64_t interleave = 1;

  /// Adds zero terms until `interleave` divides their number.
  void pad_terms() {
    term_offsets.resize(round_up(std::ssize(term_offsets), interleave), kZeroTerm);
  }
};

/// The filters of a depthwise convolution as one matrix of taps by channels.
WeightMatrices depthwise_matrices(const Task& task);

/// The filters of any other, as a matrix for each group. The terms are yet to be listed.
WeightMatrices filter_matrices(const Task& task);

/// The same with its terms: tap by tap, each with its channels and then zeros up to
/// `padded_channels`.
WeightMatrices filter_matrices_by_tap(const Task& task, int64_t padded_channels);
/// A constant that is [count, terms, columns].
WeightMatrices row_major_matrices(ValueId value, int64_t count, int64_t terms, int64_t columns);
/// The right side of a MatMul.
WeightMatrices right_matrices(const Task& task);

/// Adds a buffer in which each matrix is cut into panels of the given widths, one panel after
/// another, each term by term. Columns past the last hold zero. The matrices are of
/// `prepare(constant)` if that is set, which may convert its elements to `element`.
BufferId add_panels(TaskAccess& access, WeightMatrices matrices, Shape panel_widths,
                    Packing prepare = {}, std::optional<ElementType> element = std::nullopt);

}  // namespace onnxc
