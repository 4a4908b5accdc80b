#pragma once

// A causal mask hides half of the keys from an average query, and a padding mask those at the end.
// A mask is data, so only a run can tell which, and leaving a key out must change no result:
//
//   - The greatest magnitudes among the queries and the keys bound every score.
//   - The logit's formula is monotonic in the score, so its values at that bound, with both signs,
//     enclose the logit.
//   - If both lie far enough below the row's top, the key's weight is exactly zero.
//   - A weight of zero adds nothing to the result, if the values are finite.
//
// With NaN or infinity among the queries, keys or values, no key is left out.

#include "backends/contraction/attention_access.h"

namespace onnxc::cpu {

/// Returns the logits as a CPU computes them. The proof must use the very same formula, since one
/// rounding of a huge mask is far more than the gap that it looks for.
Expr quick_logits(const AttentionAccess& attention, TaskAccess& access,
                  const AttentionAccess::Scores& scores);

/// Returns whether an attention is long enough to gain, and has a formula that allows the proof.
bool may_hide_keys(const Task& task, const AttentionAccess& attention);

/// Finds the keys at the end of a block that a tile of queries need not take.
class HiddenKeys {
 public:
  HiddenKeys(TaskAccess& access, const AttentionAccess& attention, Coordinates batch, int lanes);

  // Every vector of the queries must be noted first. Those of a block's keys and values then follow
  // between `start_block` and `end_block`.
  void note_query(const Expr& vector) { note(of_queries_, vector); }
  void note_key(const Expr& vector) { note(of_keys_, vector); }
  void note_value(const Expr& vector) { note(of_values_, vector); }
  void start_block();
  void end_block();

  /// Returns how many of the `vectors` of keys from `first_key` on are left, without those at the
  /// end that are hidden from all `queries`. `top_of` gives a query's greatest logit so far.
  Expr visible_vectors(const Coordinates& queries, const std::function<Expr(int64_t row)>& top_of,
                       const Expr& first_key, const Expr& vectors);

 private:
  void note(VariableId greatest, const Expr& vector);
  Expr logits(const Expr& query, const Expr& keys, const Expr& score) const;

  TaskAccess& access_;
  KernelBuilder& b_;
  const AttentionAccess& attention_;
  Coordinates batch_;
  int lanes_;
  // These hold the bits of the greatest magnitudes, as integers, among which NaN is the greatest.
  VariableId of_queries_;
  VariableId of_keys_;
  VariableId of_values_;
  /// No score in the block has a greater magnitude. It is NaN if nothing may be left out.
  VariableId bound_;
};

}  // namespace onnxc::cpu
