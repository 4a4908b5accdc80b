#pragma once

// A team selects the best `k` elements of a line in one pass. It holds the best so far in a sorted
// run. An element that beats the worst of them joins a batch, and the others cost one comparison.
// When the batch has `k` entries, it is sorted and merged into the run:
//
//     line     5 2 7 | 8 1 6 9 3 8 4 | 7 9 ...      k = 3, the least first
//     batch    5 2 7     1 6   3
//     best     2 5 7           1 2 3
//
// In a line of n random elements, about `k log(n / k)` ever join a batch. At worst all do, and
// selecting takes `n log k` steps.

#include "backends/irregular/entries.h"
#include "backends/irregular/team.h"

namespace onnxc::irregular {

/// A SelectionSize tells the room that one team needs.
struct SelectionSize {
  /// The team of `team_size` threads goes through at most `length` elements.
  SelectionSize(const Extent& length, const Extent& k, int64_t team_size);

  /// The run and the batch each alternate between two places.
  Extent entries() const { return 2 * (best + batch); }

  Extent best;
  Extent full_batch;  ///< A batch is sorted once it has this many entries.
  Extent batch;
};

/// A SelectedLine says from which elements a selection picks.
struct SelectedLine {
  Extent length;
  std::function<Expr(const Expr& indices)> load;
  Sort order;
  /// Only the elements from `begin` up to `end` take part, and of those only the admitted ones.
  Expr begin;
  Expr end;
  std::function<Expr(const Expr& indices, const Expr& elements)> admits =
      [](const Expr&, const Expr&) { return boolean(true); };
};

/// Returns the sorted run of the best elements, which all members can read. The team works in the
/// entries from `first_entry` on. Of equal elements the first is the better.
EntryArray::Run select_best(TaskAccess& access, Team& team, const EntryArray& entries,
                            const Expr& first_entry, const SelectionSize& size,
                            const SelectedLine& line);

}  // namespace onnxc::irregular
