// A Sort is a MergeSort whose last launch writes the indices and the values.

#include <array>

#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/merge_sort.h"

namespace onnxc::irregular {
namespace {

LoweredTask lower_sort(const Task& task, const Target& target) {
  const Node& node = *task.anchor();
  const MergeSort merge_sort(task, target, node.inputs[0], *node.as<Sort>(),
                             task.result().type.shape[kLineAxis]);
  return merge_sort.lower(
      [](TaskAccess& access, const Coordinates& at, const MergeSort::Entry& entry) {
        access.store_all(at, std::array{cast(entry.index, ElementType::Int64), entry.key});
      });
}

}  // namespace

KernelTemplate sort() { return fixed_template("sort", has_anchor<Sort>, lower_sort); }

}  // namespace onnxc::irregular
