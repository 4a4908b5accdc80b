#pragma once

// A team is the threads that work on one item together: a whole block on a GPU, and a single thread
// on a CPU. Code that is written for a team serves both, since a team of one needs no barrier.

#include "backends/irregular/items.h"

namespace onnxc::irregular {

class Team {
 public:
  Team(KernelBuilder& b, const Target& target, int64_t size)
      : b_(b), is_on_cpu_(!target.gpu), size_(size) {}

  KernelBuilder& builder() const { return b_; }
  bool is_on_cpu() const { return is_on_cpu_; }
  int64_t size() const { return size_; }
  Expr member() const { return size_ > 1 ? b_.thread_index() : 0; }

  /// Waits for all members, and makes their stores visible to each other.
  void sync() const;
  /// These two emit a branch and a loop that all members take alike, so that they may sync inside.
  /// The members also sync before each, and at the end of its body. Otherwise PoCL confuses it with
  /// a neighbouring branch that they take differently, and sends all members the first one's way.
  void branch(const Expr& condition, const KernelBuilder::Body& body) const;
  void loop(const std::string& name, const Expr& count, const KernelBuilder::LoopBody& body) const;
  /// Reads an Index variable in which all members have the same value, which is not negative.
  Expr read_count(VariableId variable) const;
  /// Deals the numbers below `count` to the members.
  void share(const std::string& name, const Expr& count, const KernelBuilder::LoopBody& body) const;

  struct Sums {
    Expr before;  ///< This is the sum over the earlier members.
    Expr total;
  };
  /// Adds up an Index over the members, all of which must take part.
  Sums prefix_sum(const Expr& own);

  /// A Filter picks among the elements from `begin` up to `end` of a line of `length` elements.
  struct Filter {
    Extent length;
    Expr begin;
    Expr end;
    /// Tests the element at an index. On a CPU it may be given a ramp of them.
    std::function<Expr(const Expr& indices)> picks;
  };
  using PickWriter = std::function<void(const Expr& place, const Expr& index)>;

  /// Returns how many elements this member picks from its parts of all strips.
  Expr count_own_picks(const Filter& filter) const;
  /// Appends the picks to a list of `length`, in their order. The team takes a strip
  /// of neighbouring elements at a time. All members see the list in `after_strip`, once they have
  /// synced.
  void append_picks(
      const Filter& filter, VariableId length, const PickWriter& write,
      const std::function<void(const Expr& is_last)>& after_strip = [](const Expr&) {});

 private:
  /// The Int32 `marks` has a bit for each lane that is picked, and above those bits their count.
  using StripBody = std::function<void(const Expr& first, const Expr& marks, const Expr& is_last)>;
  void for_strips(const Filter& filter, const StripBody& body) const;
  /// Returns how many neighbouring elements of a strip each member takes.
  int lanes_for(const Filter& filter) const;
  Expr mark_picks(const Filter& filter, const Expr& first) const;

  KernelBuilder& b_;
  bool is_on_cpu_;
  int64_t size_;
  std::optional<BufferId> sums_;
};

/// Returns the most elements in a strip of a team of `size`.
int64_t widest_strip(int64_t size);

/// Returns the size of a team for lines of `length` elements, if a member takes so many at once.
int64_t team_size(const Target& target, const Extent& length, int64_t per_member = 8);

using TeamBody = std::function<void(TaskAccess& access, Team& team, const Coordinates& item)>;

/// Works like `for_each_item`, with a team of `size` threads for each item.
KernelLaunch for_each_team(const Task& task, const Target& target, const Shape& items, int64_t size,
                           int64_t steps_in_item, const TeamBody& body);

}  // namespace onnxc::irregular
