#pragma once

#include "backends/irregular/selection.h"

namespace onnxc::irregular {

/// LineSort stably sorts the lines of one task input and keeps the first `count` elements. A team
/// selects them from each line. If a few long lines would leave the device idle, each is first cut
/// into pieces with a team of their own, and further launches merge pairs of the teams' runs:
///
///     [5 2 7 9][1 6 3 8][4 9 8 7][6 0 5 9]       count = 3
///     [2 5 7]  [1 3 6]  [4 7 8]  [0 5 6]
///     [1 2 3]           [0 4 5]
///     [0 1 2]
class LineSort {
 public:
  using Sink = std::function<void(TaskAccess&, const Coordinates& at, const Entry&)>;

  LineSort(const Task& task, const Target& target, ValueId elements, Sort order,
           const Extent& count);

  /// Builds the launches. The sorted lines go to `sink`, or else stay in the task's scratch memory.
  LoweredTask lower(const Sink& sink = {}) const;

  /// Loads, in a later launch, the sorted entry at `at`, which must be in bounds.
  Entry sorted(TaskAccess& access, const Coordinates& at) const;

 private:
  KernelLaunch select_in_pieces(const Sink& sink) const;
  KernelLaunch merge_runs(int round, const Sink& sink) const;
  /// Returns the entries in a run that `rounds` merges have made, if the line does not end in it.
  Extent run_length(int rounds) const { return min(count_, piece_length_ * (1 << rounds)); }
  /// Returns the place of an entry that `rounds` merges have made. The line's runs lie end to end.
  Expr place_of(int rounds, const Coordinates& at) const;

  const Task& task_;
  const Target& target_;
  ValueId elements_;
  const Shape& shape_;
  Sort order_;
  Extent count_;
  int rounds_;
  Extent piece_length_;
  int64_t team_size_;
  SelectionSize selection_;
  Extent pieces_;  ///< This counts the pieces of all lines.
  /// The teams' own entries come first, and then two areas between which the rounds alternate.
  EntryArray entries_;
};

}  // namespace onnxc::irregular
