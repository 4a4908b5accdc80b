#include "backends/irregular/items.h"

#include <algorithm>
#include <bit>

#include "backends/common/tiling.h"
#include "backends/gpu/launch_cost.h"
#include "backends/gpu/threads.h"
#include "ir/coordinates.h"

namespace onnxc::irregular {
namespace {

constexpr int64_t kStepsInCpuBlock = 4096;

/// This estimate only shows users the task's share of a run; there are no candidates to rank.
double rough_seconds(const Task& task, const Target& target) {
  const double cycles =
      task.anchor()->is<Recurrence>()
          ? static_cast<double>(task.flops()) / target.lanes(ElementType::Float32)
          : 4.0 * static_cast<double>(task.flops() + task.result().type.size().typical());
  return cycles / (target.gpu ? gpu::usual_block(target) : 1) / (target.gigahertz * 1e9);
}

}  // namespace

KernelLaunch for_each_item(const Task& task, const Target& target, const Shape& items,
                           int64_t steps_in_item, const ItemBody& body) {
  KernelBuilder b;
  TaskAccess access(b, task);
  if (target.gpu) {
    gpu::for_each_thread(b, items, gpu::usual_block(target),
                         [&](const Coordinates& item) { body(access, item); });
  } else {
    const Chunks chunks(element_count(items),
                        ceil_div(kStepsInCpuBlock, std::max<int64_t>(steps_in_item, 1)));
    const Expr chunk = b.parallel({chunks.count})[0];
    b.loop("item", chunks.begin(chunk), chunks.end(chunk),
           [&](const Expr& item) { body(access, unflatten(item, items)); });
  }
  return access.finish();
}

int lanes_in_item(const Target& target, const Extent& extent) {
  if (target.gpu) return 1;
  return static_cast<int>(std::bit_floor<uint64_t>(
      std::min<int64_t>(extent.typical(), target.lanes(ElementType::Float32))));
}

Expr bit_width_of(const Expr& count) {
  using enum ElementType;
  constexpr int kFractionBits = 23;
  constexpr int kExponentOfHalf = 126;
  const Expr exponent = bitcast(cast(cast(count, Int32), Float32), Int32) >> kFractionBits;
  return clamp(small_index(exponent) - kExponentOfHalf, 0, 32);
}

Expr first_where(KernelBuilder& b, const Expr& low, const Expr& high,
                 const std::function<Expr(const Expr& index)>& holds) {
  const Interval range{0, std::max(low.bounds().max, high.bounds().max)};
  const VariableId first = b.variable("first", low);
  const VariableId last = b.variable("last", high);
  b.loop("bisection", bit_width_of(max(high - low, 0)), [&](const Expr&) {
    const Expr from = b.let("from", b.read(first), range);
    const Expr to = b.let("to", b.read(last), range);
    b.branch(from < to, [&] {
      const Expr middle = b.let("middle", (from + to) / 2, Interval::below(range.max));
      const Expr found = holds(middle);
      b.assign(first, select(found, from, middle + 1));
      b.assign(last, select(found, middle, to));
    });
  });
  return b.let("found", b.read(first), range);
}

KernelTemplate fixed_template(std::string_view name, std::function<bool(const Task&)> accepts,
                              const std::function<LoweredTask(const Task&, const Target&)>& lower) {
  return {
      .name = name,
      .accepts = std::move(accepts),
      .candidates =
          [name](const Task& task, const Target& target, int) {
            return std::vector<Candidate>{{{std::string(name), {}}, rough_seconds(task, target)}};
          },
      .lower = [lower](const Task& task, const Target& target,
                       const Config&) { return lower(task, target); }};
}

}  // namespace onnxc::irregular
