#include "backends/gpu/block_reduction.h"

#include <bit>

namespace onnxc::gpu {

Expr combine_across_threads(KernelBuilder& b, const Target&, Op op, const Expr& value,
                            int64_t threads, const Expr& member, int64_t count, int64_t stride) {
  if (count == 1) return value;
  const int lanes = value.lanes();
  const BufferId partials =
      b.add_buffer({"partials", value.element(), threads * lanes, MemorySpace::Shared, true});
  const auto slot = [&](int64_t ahead) {
    return ramp((b.thread_index() + ahead * stride) * lanes, lanes);
  };

  // In each round the upper half hands its values to the lower, so a thread writes once at most.
  const VariableId total = b.variable("total", value);
  for (int64_t active = count; active > 1;) {
    const auto half = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(active)) / 2);
    b.store(partials, slot(0), b.read(total), (member >= half) & (member < active));
    b.barrier();
    b.branch(member < active - half, [&] {
      const Expr other = b.load(partials, slot(half));
      b.assign(total, operate(op, {b.read(total), other}));
    });
    active = half;
  }
  return b.read(total);
}

}  // namespace onnxc::gpu
