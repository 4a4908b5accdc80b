#include "tuner/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "backends/templates.h"
#include "support/parallel_for.h"

namespace onnxc {

std::vector<Workload> find_workloads(const TaskGraph& program, const Target& target, int threads) {
  std::vector<Workload> workloads;
  std::map<std::string, size_t> by_key;
  const std::vector<const Task*> tasks = program.kernel_tasks();
  for (size_t position = 0; position < tasks.size(); ++position) {
    const Task& task = *tasks[position];
    const auto [entry, is_new] = by_key.try_emplace(task.key(), workloads.size());
    if (is_new) workloads.push_back({&task, {}, {}});
    workloads[entry->second].positions.push_back(position);
  }
  parallel_for(workloads.size(), [&](size_t i) {
    workloads[i].candidates = candidates_for(*workloads[i].task, target, threads);
  });
  return workloads;
}

std::string describe(const Task& task) {
  return describe_task(task.name, typical(task.result().type.shape));
}

std::string describe_task(const std::string& name, std::span<const int64_t> shape) {
  if (shape.size() > 1 && shape[0] == 1) shape = shape.subspan(1);
  return shape.empty() ? name : fmt::format("{} {}", name, fmt::join(shape, "x"));
}

std::vector<Workload> take_shard(std::vector<Workload> workloads, Shard shard) {
  std::erase_if(workloads, [](const Workload& workload) { return !workload.is_tunable(); });
  std::ranges::sort(workloads, {}, [](const Workload& workload) {
    const double flops = static_cast<double>(workload.task->flops()) * workload.positions.size();
    return std::pair(-flops, workload.positions.front());
  });
  // The workloads are dealt to shards 1 to n, then n to 1 and so on, which evens out their work.
  std::vector<Workload> taken;
  for (size_t i = 0; i < workloads.size(); ++i) {
    const auto turn = static_cast<int>(i % shard.count);
    const bool is_on_the_way_back = i / shard.count % 2 == 1;
    if ((is_on_the_way_back ? shard.count - turn : turn + 1) == shard.index)
      taken.push_back(std::move(workloads[i]));
  }
  return taken;
}

}  // namespace onnxc
