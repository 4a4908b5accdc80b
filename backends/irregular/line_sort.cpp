#include "backends/irregular/line_sort.h"

#include <algorithm>

#include "ir/coordinates.h"

namespace onnxc::irregular {
namespace {

/// Returns how often the lines are halved.
int rounds_for(const Target& target, const Shape& shape, const Extent& count) {
  constexpr int kMostRounds = 8;
  constexpr int64_t kBlocksOfCore = 4;
  // A GPU's block is so much slower than its grid that it must not be left with a long open line.
  constexpr int64_t kLeastOpenLengthOnGpu = 16384;
  const Extent& extent = shape[kLineAxis];
  const int64_t length = std::max(
      extent.typical(), target.gpu ? std::min(extent.bounds().max, kLeastOpenLengthOnGpu) : 0);
  // An element that is merely passed over costs a small part of one that is sorted.
  const bool passes_over_most = count.typical() * 64 < length;
  const int64_t shortest_piece =
      target.gpu ? (passes_over_most ? 4096 : 1024) : (passes_over_most ? 65536 : 16384);
  const int64_t wanted_teams = target.cores * (target.gpu ? kBlocksOfCore : 1);
  const int64_t lines = (shape[0] * shape[2]).typical();
  int rounds = 0;
  while (rounds < kMostRounds && (lines << rounds) < wanted_teams &&
         (length >> (rounds + 1)) >= shortest_piece)
    ++rounds;
  return rounds;
}

}  // namespace

LineSort::LineSort(const Task& task, const Target& target, ValueId elements, Sort order,
                   const Extent& count)
    : task_(task),
      target_(target),
      elements_(elements),
      shape_(task.body.shape(elements)),
      order_(order),
      count_(count),
      rounds_(rounds_for(target, shape_, count)),
      piece_length_(ceil_div(shape_[kLineAxis], 1 << rounds_)),
      team_size_(team_size(target, piece_length_)),
      selection_(piece_length_, count, team_size_),
      pieces_(shape_[0] * shape_[2] * (1 << rounds_)),
      entries_(target, key_type(task.body.type(elements).element),
               pieces_ * (selection_.entries() + (rounds_ > 0 ? 2 : 1) * selection_.best)) {
  if (shape_[kLineAxis].bounds().min > kLargestRunTimeIndex)
    throw UserError("{} has {} elements to sort, and at most 2^30 can be; split that axis",
                    task.name, shape_[kLineAxis]);
}

LoweredTask LineSort::lower(const Sink& sink) const {
  LoweredTask lowered{.scratch_bytes = entries_.end()};
  for (int rounds = 0; rounds <= rounds_; ++rounds) {
    const Sink keep = [&](TaskAccess& access, const Coordinates& at, const Entry& entry) {
      entries_.store(access, place_of(rounds, at), entry);
    };
    const Sink& next = sink && rounds == rounds_ ? sink : keep;
    lowered.launches.push_back(rounds == 0 ? select_in_pieces(next) : merge_runs(rounds - 1, next));
  }
  return lowered;
}

Entry LineSort::sorted(TaskAccess& access, const Coordinates& at) const {
  return entries_.load(access, place_of(rounds_, at));
}

KernelLaunch LineSort::select_in_pieces(const Sink& sink) const {
  const Shape items{shape_[0], shape_[2], 1 << rounds_};
  const auto select_in_piece = [&](TaskAccess& access, Team& team, const Coordinates& item) {
    const Expr begin = item[2] * piece_length_;
    const SelectedLine line{
        .length = shape_[kLineAxis],
        .load = [&](const Expr& i) { return access.load(elements_, {item[0], i, item[1]}); },
        .order = order_,
        .begin = begin,
        .end = min(begin + piece_length_, shape_[kLineAxis])};
    const EntryArray::Run best = select_best(
        access, team, entries_, flatten(item, items) * selection_.entries(), selection_, line);
    team.share("rank", best.length, [&](const Expr& rank) {
      sink(access, {item[0], item[2] * run_length(0) + rank, item[1]},
           entries_.load(access, best.start + rank));
    });
  };
  return for_each_team(task_, target_, items, team_size_, piece_length_.typical(), select_in_piece);
}

KernelLaunch LineSort::merge_runs(int round, const Sink& sink) const {
  const int64_t part_length = target_.gpu ? 8 : 4096;
  const Extent merged_length = run_length(round + 1);
  const Shape items{shape_[0], shape_[2], 1 << (rounds_ - round - 1),
                    ceil_div(merged_length, part_length)};
  const auto merge_part = [&](TaskAccess& access, const Coordinates& item) {
    KernelBuilder& b = access.builder();
    const auto run = [&](const Expr& number) {
      const Expr rest = shape_[kLineAxis] - number * (piece_length_ * (1 << round));
      return EntryArray::Run{
          b.let("start", place_of(round, {item[0], number * run_length(round), item[1]})),
          b.let("length", clamp(rest, 0, run_length(round)))};
    };
    const EntryArray::Run left = run(2 * item[2]);
    const EntryArray::Run right = run(2 * item[2] + 1);
    const Expr begin = item[3] * part_length;
    entries_.merge(access, left, right, begin, min(begin + part_length, merged_length),
                   [&](const Expr& rank, const Entry& entry) {
                     sink(access, {item[0], item[2] * merged_length + rank, item[1]}, entry);
                   });
  };
  return for_each_item(task_, target_, items, std::min(part_length, merged_length.typical()),
                       merge_part);
}

Expr LineSort::place_of(int rounds, const Coordinates& at) const {
  const Extent area = pieces_ * (selection_.entries() + rounds % 2 * selection_.best);
  return (at[0] * shape_[2] + at[2]) * (selection_.best * (1 << rounds_)) + at[kLineAxis] + area;
}

}  // namespace onnxc::irregular
