#include "backends/gpu/block_reduction.h"

#include <algorithm>
#include <bit>

namespace onnxc::gpu {

namespace {

/// The number of a team's members that can finish its reduction by shuffles, or 1 if none can.
int members_in_subgroup(const Target& target, ElementType type, int64_t threads, int64_t count,
                        int64_t stride) {
  const int size = target.subgroup_size();
  const bool can_shuffle = size > 0 && threads % size == 0 && byte_size(type) == 4 &&
                           std::has_single_bit<uint64_t>(count * stride);
  return can_shuffle ? static_cast<int>(std::clamp<int64_t>(size / stride, 1, count)) : 1;
}

}  // namespace

Expr combine_across_threads(KernelBuilder& b, const Target& target, Op op, const Expr& value,
                            int64_t threads, const Expr& member, int64_t count, int64_t stride) {
  if (count == 1) return value;
  const VariableId total = b.variable("total", value);
  const int lanes = value.lanes();
  const auto offsets = [&](int64_t members_ahead) {
    return ramp((b.thread_index() + members_ahead * stride) * lanes, lanes);
  };

  // In each round the upper half of the active members hands its values to the lower half. A thread
  // therefore writes its slot at most once, and a round needs only one barrier.
  std::optional<BufferId> partials;
  const auto halve_in_shared_memory = [&](int64_t active, int64_t remaining) {
    while (active > remaining) {
      if (!partials)
        partials =
            b.add_buffer({"partials", value.element(), threads * lanes, MemorySpace::Shared, true});
      const auto half = static_cast<int64_t>(std::bit_ceil<uint64_t>(active) / 2);
      b.store(*partials, offsets(0), b.read(total), (member >= half) & (member < active));
      b.barrier();
      b.branch(member < active - half, [&] {
        const Expr other = b.load(*partials, offsets(half));
        b.assign(total, operate(op, {b.read(total), other}));
      });
      active = half;
    }
  };

  const int shuffling = members_in_subgroup(target, value.element(), threads, count, stride);
  halve_in_shared_memory(count, shuffling);
  if (shuffling == 1) return b.read(total);
  b.branch(
      target.has(kShuffleExtension) ? driver_has_shuffles() : boolean(true),
      [&] {
        b.assign(total, b.subgroup_reduce(op, b.read(total), shuffling, static_cast<int>(stride),
                                          target.subgroup_size()));
      },
      [&] { halve_in_shared_memory(shuffling, 1); });
  return b.read(total);
}

}  // namespace onnxc::gpu
