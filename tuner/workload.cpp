#include "tuner/workload.h"

#include <fmt/format.h>

#include <map>

#include "backends/templates.h"

namespace onnxc {

std::vector<Workload> find_workloads(const TaskGraph& program, const Target& target, int threads) {
  std::vector<Workload> workloads;
  std::map<std::string, size_t> by_key;
  for (size_t position = 0; position < program.tasks.size(); ++position) {
    const Task& task = program.tasks[position];
    const auto [entry, is_new] = by_key.try_emplace(task.key(), workloads.size());
    if (is_new) workloads.push_back({&task, {}, candidates_for(task, target, threads)});
    workloads[entry->second].positions.push_back(position);
  }
  return workloads;
}

std::string describe(const Task& task) {
  std::span<const int64_t> shape = task.result().type.shape;
  if (shape.size() > 1 && shape[0] == 1) shape = shape.subspan(1);
  return shape.empty() ? task.name : fmt::format("{} {}", task.name, fmt::join(shape, "x"));
}

}  // namespace onnxc
