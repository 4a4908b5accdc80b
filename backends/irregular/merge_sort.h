#pragma once

#include "backends/irregular/items.h"

namespace onnxc::irregular {

/// MergeSort stably sorts the lines of one task input and keeps the first `count` elements. Each
/// launch merges pairs of runs and drops what lies beyond `count`, so a line of n elements takes
/// O(n log count) steps:
///
///     [5][2][7][1][6][3][4]
///     [2 5][1 7][3 6][4]            count = 3
///     [1 2 5]  [3 4 6]
///     [1 2 3]
///
/// An item writes one piece of a merged run, and bisects the two runs to find where it begins.
class MergeSort {
 public:
  /// An entry pairs an element with its Index in the unsorted line.
  struct Entry {
    Expr key;
    Expr index;
  };
  using Sink = std::function<void(TaskAccess&, const Coordinates& at, const Entry&)>;

  MergeSort(const Task& task, const Target& target, ValueId keys, Sort order, int64_t count);

  /// Builds the launches. The sorted lines go to `sink`, or else stay in the task's scratch memory.
  LoweredTask lower(const Sink& sink = {}) const;

  /// Loads, in a later launch, the sorted entry at `at`, which must be in bounds.
  Entry sorted(TaskAccess& access, const Coordinates& at) const;

 private:
  struct Buffers {
    BufferId keys;
    BufferId indices;
  };

  KernelLaunch merge(int round, const Sink& sink) const;
  /// Loads an entry that the rounds before `round` produced, or zeros unless `is_wanted`.
  Entry load(TaskAccess& access, int round, const Coordinates& at, const Expr& is_wanted) const;
  Buffers buffers_of(TaskAccess& access, int round, bool writable) const;
  Expr offset_of(const Coordinates& at) const;
  Expr strictly_precedes(const Expr& a, const Expr& b) const;

  const Task& task_;
  const Target& target_;
  ValueId keys_;
  const TensorType& type_;
  Sort order_;
  int64_t count_;
  int rounds_;
  int64_t key_bytes_;
  int64_t round_bytes_;  ///< Rounds alternate between two areas of this size.
};

}  // namespace onnxc::irregular
