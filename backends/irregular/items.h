#pragma once

// What lets one kernel serve CPUs and GPUs: its work is stated as independent items.

#include <functional>

#include "backends/common/kernel_template.h"
#include "backends/common/task_access.h"

namespace onnxc::irregular {

using ItemBody = std::function<void(TaskAccess& access, const Coordinates& item)>;

/// A launch that runs `body` for each point of `items`: a thread for each on a GPU, and on a CPU a
/// block for as many as are worth handing out, if each takes about `steps_in_item` loop steps.
KernelLaunch for_each_item(const Task& task, const Target& target, const Shape& items,
                           int64_t steps_in_item, const ItemBody& body);

/// How many of `extent` neighbouring elements an item should take as one vector.
int lanes_in_item(const Target& target, int64_t extent);

/// The first index from `low` up to `high` at which `holds`, or else `high`, by bisection. Once it
/// holds, it must for all later indices. Neither end is negative.
Expr first_where(KernelBuilder& b, const Expr& low, const Expr& high,
                 const std::function<Expr(const Expr& index)>& holds);

/// A template without knobs.
KernelTemplate fixed_template(std::string_view name, std::function<bool(const Task&)> accepts,
                              const std::function<LoweredTask(const Task&, const Target&)>& lower);

template <typename Primitive>
bool has_anchor(const Task& task) {
  return task.anchor() != nullptr && task.anchor()->is<Primitive>();
}

}  // namespace onnxc::irregular
