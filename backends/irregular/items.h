#pragma once

// One kernel can serve both CPUs and GPUs if its work is stated as independent items.

#include <functional>

#include "backends/common/kernel_template.h"
#include "backends/common/task_access.h"

namespace onnxc::irregular {

using ItemBody = std::function<void(TaskAccess& access, const Coordinates& item)>;

/// Builds a launch that runs `body` for each point of `items`. A GPU has a thread for each item. A
/// CPU groups items into blocks, assuming that each takes about `steps_in_item` loop iterations.
KernelLaunch for_each_item(const Task& task, const Target& target, const Shape& items,
                           int64_t steps_in_item, const ItemBody& body);

/// Returns how many of `extent` neighbouring elements an item should process as one vector.
int lanes_in_item(const Target& target, const Extent& extent);

/// Returns the lowest byte of an integer or a Bool as an Index. Unlike a wider one, it needs no
/// clamp.
inline Expr small_index(const Expr& value) {
  return cast(cast(value, ElementType::UInt8), ElementType::Index);
}

/// Returns the bits that a count needs, which is an Index or an Int32. Above 2^24 it may be one
/// more.
Expr bit_width_of(const Expr& count);

/// Bisects for the first index in [low, high) at which `holds` is true, or returns `high`. The
/// predicate must stay true for all later indices, and neither end may be negative.
Expr first_where(KernelBuilder& b, const Expr& low, const Expr& high,
                 const std::function<Expr(const Expr& index)>& holds);

/// Makes a template that has no knobs.
KernelTemplate fixed_template(std::string_view name, std::function<bool(const Task&)> accepts,
                              const std::function<LoweredTask(const Task&, const Target&)>& lower);

template <typename Primitive>
bool has_anchor(const Task& task) {
  return task.anchor() != nullptr && task.anchor()->is<Primitive>();
}

}  // namespace onnxc::irregular
