#pragma once

#include "backends/contraction/contraction.h"
#include "ir/attention.h"

namespace onnxc {

/// Returns the Attention that a task's stages make, if they make one. The Maps that follow it may
/// reorder its axes.
std::optional<Attention> attention_of(const Task& task);

/// An attention as two contractions over one batch, with the softmax between them:
///
///                  M          N                K
///     scores       queries    keys             a head's features
///     mixing       queries    a value's        keys
///
/// The scores have no `store`, and the mixing has no `load_a`, since a kernel passes the one to the
/// other itself. The formulas between them are the model's own, with its masks and biases.
class AttentionAccess {
 public:
  explicit AttentionAccess(const Task& task);

  const Contraction& scores() const { return scores_; }
  const Contraction& mixing() const { return mixing_; }
  const Shape& batch() const { return mixing_.batch; }
  const Extent& queries() const { return scores_.m; }
  const Extent& keys() const { return scores_.n; }

  /// Returns a power of two that exceeds the number of keys. A kernel that divides by the total
  /// only at the end makes its products this much smaller, or their sum could overflow where the
  /// model's does not. Scaling by a power of two changes no digit.
  Expr headroom() const;

  /// The scores of one query, which is in range, for a vector of keys, which need not be.
  struct Scores {
    Coordinates batch;
    Expr query;
    Expr keys;
    Expr values;
  };

  /// Past the last key a logit is -infinity, and a power or a weight is zero.
  Expr logits(TaskAccess& access, const Scores& scores) const;
  /// Returns `exp(logit - top)`.
  Expr powers(TaskAccess& access, const Scores& scores, const Expr& top) const;
  /// Returns the powers over `total`, with the masks that follow the softmax.
  Expr weights(TaskAccess& access, const Scores& scores, const Expr& top, const Expr& total) const;

 private:
  const Graph& body_;
  Attention attention_;
  Contraction scores_;
  Contraction mixing_;
};

}  // namespace onnxc
