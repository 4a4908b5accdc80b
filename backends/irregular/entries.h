#pragma once

// Sorting works on entries, which lie in sorted runs in a task's scratch memory.

#include "backends/irregular/items.h"

namespace onnxc::irregular {

/// An Entry stands for one element of a line. Entries are sorted by ascending key.
struct Entry {
  Expr key;
  Expr index;  ///< This Int32 tells where the element is in its line.
};

/// Returns the signed integer type of the keys for elements of `type`.
ElementType key_type(ElementType type);
/// Returns keys that order the elements as `order` does. An ascending Int64 is its own key.
Expr sort_key(const Expr& elements, Sort order);

/// An EntryArray is the array of entries at the start of a task's scratch memory.
class EntryArray {
 public:
  /// A CPU may load this many entries at once, also where a run ends among them.
  static constexpr int kLanes = 8;

  EntryArray(const Target& target, ElementType key, const Extent& size);

  ElementType key() const { return key_; }
  /// Returns the byte at which the rest of the scratch memory may start.
  Extent end() const;

  Entry load(TaskAccess& access, const Expr& place) const;
  void store(TaskAccess& access, const Expr& place, const Entry& entry) const;

  struct Run {
    Expr start;
    Expr length;
  };
  using RankSink = std::function<void(const Expr& rank, const Entry&)>;
  /// Merges two runs, and gives `sink` the entries from rank `begin` up to `end`. Among equal keys
  /// the left run's come first. A bisection finds where the ranks begin, so that many threads can
  /// each take a part of one merge.
  void merge(TaskAccess& access, const Run& left, const Run& right, const Expr& begin,
             const Expr& end, const RankSink& sink) const;

 private:
  Extent key_bytes() const;
  BufferId keys(TaskAccess& access) const;
  BufferId indices(TaskAccess& access) const;

  bool is_on_gpu_;
  ElementType key_;
  Extent size_;
};

}  // namespace onnxc::irregular
