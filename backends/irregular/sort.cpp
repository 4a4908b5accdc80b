// A Sort is a LineSort whose last launch writes the indices, and the values that they point to.

#include <array>

#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/line_sort.h"

namespace onnxc::irregular {
namespace {

LoweredTask lower_sort(const Task& task, const Target& target) {
  const Node& node = *task.anchor();
  const LineSort line_sort(task, target, node.inputs[0], *node.as<Sort>(),
                           task.result().type.shape[kLineAxis]);
  return line_sort.lower([&](TaskAccess& access, const Coordinates& at, const Entry& entry) {
    const Expr value =
        access.load(node.inputs[0], {at[0], cast(entry.index, ElementType::Index), at[2]});
    access.store_all(at, std::array{cast(entry.index, ElementType::Int64), value});
  });
}

}  // namespace

KernelTemplate sort() { return fixed_template("sort", has_anchor<Sort>, lower_sort); }

}  // namespace onnxc::irregular
