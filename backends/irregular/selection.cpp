#include "backends/irregular/selection.h"

#include "backends/irregular/cpu_sort.h"

namespace onnxc::irregular {
namespace {

class Selector {
 public:
  Selector(TaskAccess& access, Team& team, const EntryArray& entries, const Expr& first_entry,
           const SelectionSize& size)
      : access_(access),
        b_(access.builder()),
        team_(team),
        entries_(entries),
        size_(size),
        first_entry_(b_.let("first_entry", first_entry)),
        greatest_key_(
            literal(entries.key(), entries.key() == ElementType::Int64 ? INT64_MAX : INT32_MAX)),
        merges_(b_.variable("merges", 0)),
        best_length_(b_.variable("best_length", 0)),
        batch_length_(b_.variable("batch_length", 0)),
        worst_key_(b_.variable("worst_key", greatest_key_)) {}

  EntryArray::Run select_from(const SelectedLine& line) {
    const auto picks = [&](const Expr& indices) {
      const Expr elements = line.load(indices);
      const Expr may_be_best = sort_key(elements, line.order) <= b_.read(worst_key_);
      return may_be_best & line.admits(indices, elements);
    };
    const auto write = [&](const Expr& place, const Expr& index) {
      entries_.store(access_, batch_at(0) + place,
                     {sort_key(line.load(index), line.order), cast(index, ElementType::Int32)});
    };
    team_.append_picks({line.length, line.begin, line.end, picks}, batch_length_, write,
                       [&](const Expr& is_last) { end_strip(is_last); });
    return {best_at(team_.read_count(merges_)), team_.read_count(best_length_)};
  }

 private:
  struct Merge {
    EntryArray::Run left;
    EntryArray::Run right;
    Expr target;
  };

  Expr best_at(const Expr& merges) const { return first_entry_ + merges % 2 * size_.best; }
  Expr batch_at(const Expr& rounds) const {
    return first_entry_ + 2 * size_.best + rounds % 2 * size_.batch;
  }

  void end_strip(const Expr& is_last) {
    const Expr length = team_.read_count(batch_length_);
    team_.branch(length >= select(is_last, Expr(1), Expr(size_.full_batch)), [&] {
      const Expr sorted = team_.is_on_cpu() ? sort_on_cpu(access_, entries_, {batch_at(0), length},
                                                          batch_at(1), size_.batch.bounds().max)
                                            : sort_by_merges(length);
      merge_into_best({sorted, min(length, size_.best)});
    });
  }

  /// Merges pairs of runs, which start as single entries, until one is left. Returns its place.
  Expr sort_by_merges(const Expr& length) {
    const Expr rounds = b_.let("rounds", bit_width_of(length - 1));
    team_.loop("round", rounds, [&](const Expr& round) {
      const Expr span = b_.let("span", Expr(1) << round, {1, kLargestRunTimeIndex});
      const Expr pairs = ((length - 1) >> (round + 1)) + 1;
      merge_pairs(pairs, min(2 * span, size_.best), [&](const Expr& pair) {
        const Expr start = b_.let("start", pair * 2 * span, Interval::below(kLargestRunTimeIndex));
        const auto run_from = [&](const Expr& first) {
          return EntryArray::Run{batch_at(round) + min(first, length),
                                 clamp(length - first, 0, min(span, size_.best))};
        };
        return Merge{run_from(start), run_from(start + span), batch_at(round + 1) + start};
      });
    });
    return batch_at(rounds);
  }

  void merge_into_best(const EntryArray::Run& batch) {
    const Expr merges = team_.read_count(merges_);
    const EntryArray::Run best{best_at(merges), team_.read_count(best_length_)};
    const Expr length = min(best.length + batch.length, size_.best);
    merge_pairs(1, length, [&](const Expr&) { return Merge{best, batch, best_at(merges + 1)}; });
    team_.sync();
    b_.branch(equal(length, size_.best), [&] {
      // A later element loses a tie. One with the least key is let in, and loses in the merge.
      const Expr last = entries_.load(access_, best_at(merges + 1) + length - 1).key;
      b_.assign(worst_key_, max(last, -greatest_key_) - 1);
    });
    b_.assign(merges_, merges + 1);
    b_.assign(best_length_, length);
    b_.assign(batch_length_, 0);
  }

  /// Makes the first `length` entries of each merge. A team of several cuts the merges into parts.
  void merge_pairs(const Expr& pairs, const Expr& length,
                   const std::function<Merge(const Expr& pair)>& merge_of) {
    constexpr int64_t kPartLength = 4;
    const bool is_cut = team_.size() > 1;
    const Expr parts =
        is_cut ? b_.let("parts", max((length + (kPartLength - 1)) / kPartLength, 1)) : 1;
    team_.share("part", pairs * parts, [&](const Expr& part) {
      const Merge merge = merge_of(part / parts);
      const Expr begin = is_cut ? b_.let("begin", part % parts * kPartLength) : 0;
      entries_.merge(access_, merge.left, merge.right, begin,
                     is_cut ? min(begin + kPartLength, length) : length,
                     [&](const Expr& rank, const Entry& entry) {
                       entries_.store(access_, merge.target + rank, entry);
                     });
    });
  }

  TaskAccess& access_;
  KernelBuilder& b_;
  Team& team_;
  const EntryArray& entries_;
  const SelectionSize& size_;
  Expr first_entry_;
  Expr greatest_key_;
  VariableId merges_;  ///< This counts the batches that were merged into the best run.
  VariableId best_length_;
  VariableId batch_length_;
  VariableId worst_key_;  ///< No element with a greater key can be among the best.
};

}  // namespace

SelectionSize::SelectionSize(const Extent& length, const Extent& k, int64_t team_size)
    : best(min(k, length)),
      full_batch(max(best, team_size)),
      batch(min(length, full_batch + widest_strip(team_size))) {}

EntryArray::Run select_best(TaskAccess& access, Team& team, const EntryArray& entries,
                            const Expr& first_entry, const SelectionSize& size,
                            const SelectedLine& line) {
  return Selector(access, team, entries, first_entry, size).select_from(line);
}

}  // namespace onnxc::irregular
