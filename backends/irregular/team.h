#pragma once

// A team is the threads that work on one item together: a whole block on a GPU, and a single thread
// on a CPU. Code that is written for a team serves both, since a team of one needs no barrier.

#include "backends/irregular/items.h"

namespace onnxc::irregular {

class Team {
 public:
  /// Each member takes this many neighbouring elements of a strip.
  static constexpr int kLanes = 8;

  static Expr lane_numbers() { return cast(ramp(0, kLanes), ElementType::Int32); }

  Team(KernelBuilder& b, int64_t size) : b_(b), size_(size) {}

  KernelBuilder& builder() const { return b_; }
  int64_t size() const { return size_; }
  Expr member() const { return size_ > 1 ? b_.thread_index() : 0; }

  /// Waits for all members, and makes their stores visible to each other.
  void sync() const;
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

  /// A Strip is one member's view of `size() * kLanes` neighbouring elements of a line.
  struct Strip {
    Expr first;  ///< This is the index of the member's first element.
    Expr room;   ///< The lanes from this one on lie past the end.
    Expr elements;
    Expr is_last;
  };
  /// Goes through `[begin, end)` of a line of `length` elements. The last strip may reach past
  /// both.
  void for_strips(const Expr& begin, const Expr& end, const Extent& length, ElementType element,
                  const std::function<Expr(const Expr& indices)>& load,
                  const std::function<void(const Strip&)>& body) const;

  using ElementWriter = std::function<void(const Expr& place, const Expr& index)>;
  /// Appends the chosen elements of a strip to a list of `length`, in their order. The other
  /// members see them after the next `sync`.
  void append(VariableId length, const Strip& strip, const Expr& is_chosen,
              const ElementWriter& write);

 private:
  KernelBuilder& b_;
  int64_t size_;
  std::optional<BufferId> sums_;
};

/// Returns the size of a team for lines of `length` elements.
int64_t team_size(const Target& target, const Extent& length);

using TeamBody = std::function<void(TaskAccess& access, Team& team, const Coordinates& item)>;

/// Works like `for_each_item`, with a team of `size` threads for each item.
KernelLaunch for_each_team(const Task& task, const Target& target, const Shape& items, int64_t size,
                           int64_t steps_in_item, const TeamBody& body);

}  // namespace onnxc::irregular
