#include "backends/irregular/merge_sort.h"

#include <algorithm>
#include <bit>

namespace onnxc::irregular {
namespace {

constexpr int64_t kGpuPieceLength = 8;
constexpr int64_t kCpuPieceLength = 4096;
constexpr ElementType kStoredIndex = ElementType::Int32;

}  // namespace

MergeSort::MergeSort(const Task& task, const Target& target, ValueId keys, Sort order,
                     int64_t count)
    : task_(task),
      target_(target),
      keys_(keys),
      type_(task.body.type(keys)),
      order_(order),
      count_(count),
      rounds_(std::max<int>(std::bit_width<uint64_t>(type_.shape[kLineAxis] - 1), 1)),
      key_bytes_(round_up(type_.bytes(), kBufferAlignment)),
      round_bytes_(key_bytes_ +
                   round_up(type_.size() * byte_size(kStoredIndex), kBufferAlignment)) {
  if (type_.shape[kLineAxis] > int64_t{1} << 30)
    throw UserError("{} has {} elements to sort, and at most 2^30 can be; split that axis",
                    task.name, type_.shape[kLineAxis]);
}

LoweredTask MergeSort::lower(const Sink& sink) const {
  LoweredTask lowered{.scratch_bytes = 2 * round_bytes_};
  for (int round = 0; round < rounds_; ++round) {
    const Sink keep = [&](TaskAccess& access, const Coordinates& at, const Entry& entry) {
      const Buffers buffers = buffers_of(access, round, true);
      access.builder().store(buffers.keys, offset_of(at), entry.key);
      access.builder().store(buffers.indices, offset_of(at), cast(entry.index, kStoredIndex));
    };
    lowered.launches.push_back(merge(round, sink && round == rounds_ - 1 ? sink : keep));
  }
  return lowered;
}

MergeSort::Entry MergeSort::sorted(TaskAccess& access, const Coordinates& at) const {
  return load(access, rounds_, at, boolean(true));
}

KernelLaunch MergeSort::merge(int round, const Sink& sink) const {
  const int64_t length = type_.shape[kLineAxis];
  const int64_t span = int64_t{1} << round;  // One run covers this many input elements.
  const int64_t run_length = std::min(span, count_);
  const int64_t merged_length = std::min(2 * span, count_);
  const int64_t piece_length =
      std::min(merged_length, target_.gpu ? kGpuPieceLength : kCpuPieceLength);
  const Shape items{type_.shape[0], type_.shape[2], ceil_div(length, 2 * span),
                    ceil_div(merged_length, piece_length)};

  return for_each_item(
      task_, target_, items, piece_length, [&](TaskAccess& access, const Coordinates& item) {
        KernelBuilder& b = access.builder();
        const Expr& pair = item[2];
        const Expr left_length = min(length - pair * 2 * span, run_length);
        const Expr right_length = clamp(length - span - pair * 2 * span, 0, run_length);
        const auto left = [&](const Expr& i) {
          return load(access, round, {item[0], pair * 2 * run_length + i, item[1]},
                      i < left_length);
        };
        const auto right = [&](const Expr& i) {
          return load(access, round, {item[0], (pair * 2 + 1) * run_length + i, item[1]},
                      i < right_length);
        };

        const Expr begin = item[3] * piece_length;
        const Expr end = min(min(begin + piece_length, merged_length), left_length + right_length);
        const VariableId lefts_taken = b.variable(
            "lefts_taken", first_where(b, max(begin - right_length, 0), min(begin, left_length),
                                       [&](const Expr& i) {
                                         const Expr last_right = right(begin - i - 1).key;
                                         return strictly_precedes(last_right, left(i).key);
                                       }));
        b.loop("rank", begin, end, [&](const Expr& rank) {
          const Expr i = b.let("left", b.read(lefts_taken), {0, run_length});
          const Expr j = b.let("right", rank - i, {0, run_length});
          const Entry x = left(i);
          const Entry y = right(j);
          const Expr takes_right =
              (i >= left_length) | ((j < right_length) & strictly_precedes(y.key, x.key));
          sink(access, {item[0], pair * merged_length + rank, item[1]},
               {select(takes_right, y.key, x.key), select(takes_right, y.index, x.index)});
          b.assign(lefts_taken, select(takes_right, i, i + 1));
        });
      });
}

MergeSort::Entry MergeSort::load(TaskAccess& access, int round, const Coordinates& at,
                                 const Expr& is_wanted) const {
  if (round == 0) return {access.load(keys_, at), at[kLineAxis]};
  KernelBuilder& b = access.builder();
  const Buffers buffers = buffers_of(access, round - 1, false);
  return {b.load(buffers.keys, offset_of(at), is_wanted),
          cast(b.load(buffers.indices, offset_of(at), is_wanted), ElementType::Index)};
}

MergeSort::Buffers MergeSort::buffers_of(TaskAccess& access, int round, bool writable) const {
  const int64_t start = round % 2 * round_bytes_;
  const std::string prefix = writable ? "merged_" : "";
  return {
      access.scratch(prefix + "keys", start, type_.size(), writable, type_.element),
      access.scratch(prefix + "indices", start + key_bytes_, type_.size(), writable, kStoredIndex)};
}

/// Each line is contiguous in scratch memory.
Expr MergeSort::offset_of(const Coordinates& at) const {
  return (at[0] * type_.shape[2] + at[2]) * type_.shape[kLineAxis] + at[kLineAxis];
}

Expr MergeSort::strictly_precedes(const Expr& a, const Expr& b) const {
  const Expr& low = order_.descending ? b : a;
  const Expr& high = order_.descending ? a : b;
  return is_float(type_.element) ? !((low >= high) | is_nan(low)) : low < high;
}

}  // namespace onnxc::irregular
