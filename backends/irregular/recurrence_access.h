#pragma once

// A recurrence's kernels go through the units of each phase one strip at a time. A strip is a
// vector on a CPU, and one unit for each of some threads on a GPU:
//
//                     K ->
//     matrix 0   strip [. . . . .]       [s]
//     matrix 1   strip [. . . . .]   x   [l]   ->   a sum for each matrix   ->   the new slots
//     ...                                [o]
//                                        [t]
//
// The state lives in the output, where no slot is written twice. All that a phase needs is
// therefore that the phase before has ended.

#include <span>

#include "backends/common/task_access.h"

namespace onnxc::irregular {

/// The extents of a task whose anchor is a Recurrence.
struct RecurrenceSizes {
  explicit RecurrenceSizes(const Task& task);

  Shape lines;  ///< The groups, and the sequences of each.
  Extent steps;
  int64_t slots;
  int64_t units;
  int64_t products;
};

/// One phase of one step.
struct Progress {
  Progress(const Recurrence& recurrence, Expr step, size_t phase);

  Expr step;
  const Recurrence::Phase& phase;
  // The earlier phases of the step have used up this many slots and matrices.
  int64_t slots = 0;
  int64_t products = 0;
};

/// Stores an element of the first state, which is at [group, sequence, slot, unit].
void copy_first_state(TaskAccess& access, const Coordinates& at);

/// Loads and stores what one sequence of one group needs. Constant matrices are packed in strips.
class RecurrenceAccess {
 public:
  /// `line` is the group and the sequence. `in_strip` is this thread's place in a strip of `width`,
  /// or a ramp of all the places.
  RecurrenceAccess(TaskAccess& access, Coordinates line, int64_t width, Expr in_strip);

  /// Returns the access for another sequence of the same group, which shares the packed matrices.
  RecurrenceAccess of_sequence(const Expr& sequence) const {
    RecurrenceAccess other = *this;
    other.line_[1] = sequence;
    return other;
  }

  int64_t strips() const { return ceil_div(sizes_.units, width_); }
  Expr units_of(const Expr& strip) const { return strip * width_ + in_strip_; }

  /// Returns an accumulator of zero for each of `count` matrices.
  std::vector<VariableId> accumulators(int64_t count) const;
  /// Loads element `k` of the slot that the phase multiplies.
  Expr load_factor(const Progress& at, const Expr& k) const;
  /// Adds `factor` times column `k` of a strip of each of the phase's matrices.
  void add_products(const Progress& at, const Expr& strip, const Expr& k, const Expr& factor,
                    std::span<const VariableId> accumulators) const {
    add_products(at, strip, k, std::span(&factor, 1), std::span(&accumulators, 1));
  }
  /// Does the same for several sequences, each of which has a factor and accumulators.
  void add_products(const Progress& at, const Expr& strip, const Expr& k,
                    std::span<const Expr> factors,
                    std::span<const std::span<const VariableId>> accumulators) const;
  /// Computes and stores a strip of the phase's slots, from the sum for each of its matrices.
  void store_slots(const Progress& at, const Expr& strip, std::span<const Expr> sums) const;

 private:
  Shape packed_shape() const;
  Expr load_slot(const Progress& at, int64_t slot, const Expr& unit) const;
  Expr load_weights(int64_t product, const Expr& strip, const Expr& k) const;

  TaskAccess& access_;
  const Node& node_;
  RecurrenceSizes sizes_;
  Coordinates line_;
  int64_t width_;
  Expr in_strip_;
  std::optional<BufferId> packed_;
};

}  // namespace onnxc::irregular
