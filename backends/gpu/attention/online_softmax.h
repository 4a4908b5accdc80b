#pragma once

// The online softmax takes a row's keys a tile at a time, and never holds all their scores. It
// keeps the greatest logit so far, the total of exp(logit - top), and the sum of the values under
// those weights. Whenever the top grows, the two sums shrink by exp(old top - new top). The sum of
// the values is divided by the total only at the end.

#include "backends/contraction/attention_access.h"
#include "backends/contraction/contraction_access.h"
#include "backends/gpu/block_reduction.h"

namespace onnxc::gpu {

/// Returns the factor that turns sums of exp(logit - top) into sums of exp(logit - greater_top).
Expr rescaling(TaskAccess& access, const Expr& top, const Expr& greater_top);

/// What is known of one query after some of its keys.
struct AttendedRow {
  Expr top;
  Expr total;
  /// These are vec4s of the weighted sum of the values. They and `total` may share any factor.
  std::vector<Expr> sums;
};

/// A thread's share of the online softmax of some queries.
class OnlineSoftmax {
 public:
  /// `output` says which queries the rows of `sums` belong to. The threads of `row_group` have the
  /// same queries, and different keys.
  OnlineSoftmax(TaskAccess& access, const Target& target, const AttentionAccess& attention,
                OutputTile output, Accumulators& sums, ThreadGroup row_group);

  /// Takes a tile of scores, whose vec4s of keys `key_vector` numbers, and rescales the sums.
  /// Returns the weights, row by row. The caller must add the values under those to the sums.
  std::vector<Expr> take(const Accumulators& scores,
                         const std::function<Expr(const Expr& vector)>& key_vector);

  /// Returns each row, with the totals of the whole group.
  std::vector<AttendedRow> rows() const;

 private:
  TaskAccess& access_;
  KernelBuilder& b_;
  const Target& target_;
  const AttentionAccess& attention_;
  OutputTile output_;
  Accumulators& sums_;
  ThreadGroup row_group_;
  /// The weights are the powers times this.
  Expr shrinking_;
  std::vector<VariableId> tops_;
  std::vector<VariableId> totals_;
};

/// Returns the attention's result for a query, from a row that has seen all keys.
std::vector<Expr> normalized(TaskAccess& access, const AttentionAccess& attention,
                             const Coordinates& batch, const Expr& query, const AttendedRow& row);

}  // namespace onnxc::gpu
