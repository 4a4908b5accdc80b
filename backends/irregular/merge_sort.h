#pragma once

#include "backends/irregular/items.h"

namespace onnxc::irregular {

/// A stable sort of the lines of one input of a task, of which only the first `count` elements are
/// wanted. Each launch merges pairs of runs and drops what is beyond `count`, so a line of n takes
/// O(n log count) steps:
///
///     [5][2][7][1][6][3][4]
///     [2 5][1 7][3 6][4]            count = 3
///     [1 2 5]  [3 4 6]
///     [1 2 3]
///
/// An item makes one piece of a merged run, and finds by bisection where in the two runs that
/// begins.
class MergeSort {
 public:
  /// An element, and its Index in the unsorted line.
  struct Entry {
    Expr key;
    Expr place;
  };
  using Sink = std::function<void(TaskAccess&, const Coordinates& at, const Entry&)>;

  MergeSort(const Task& task, const Target& target, ValueId keys, Sort order, int64_t count);

  /// The sorted lines go to `sink`, or without one stay in the task's scratch memory.
  LoweredTask lower(const Sink& sink = {}) const;

  /// For a later launch: what stayed at `at`, which is inside the sorted lines.
  Entry sorted(TaskAccess& access, const Coordinates& at) const;

 private:
  struct Buffers {
    BufferId keys;
    BufferId places;
  };

  KernelLaunch merge(int round, const Sink& sink) const;
  /// What the rounds before `round` made; zeros unless `is_wanted`.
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
  int64_t round_bytes_;  ///< Rounds write two such areas in turn.
};

}  // namespace onnxc::irregular
