#include "passes/join_tasks.h"

#include <algorithm>
#include <functional>

#include "passes/chains/attention_chains.h"
#include "passes/chains/conv_chains.h"
#include "passes/chains/frame_chains.h"
#include "passes/chains/line_chains.h"
#include "passes/chains/row_chains.h"

namespace onnxc {
namespace {

Task joined_task(const TaskPool& pool, const TaskChain& chain) {
  std::vector<const Node*> nodes;
  std::vector<Stage> stages;
  for (size_t link = chain.tasks.size(); link-- > 0;) {
    stages.push_back({nodes.size(), {}});
    if (!chain.row_axes.empty()) stages.back().row_axes = chain.row_axes[link];
    std::ranges::copy(pool.nodes(chain.tasks[link]), std::back_inserter(nodes));
  }
  Task task = make_task(pool.graph(), nodes);
  if (!chain.is_one_stage) task.stages = std::move(stages);
  return task;
}

/// OpenCL guarantees 1,024 bytes of kernel arguments, which is these buffers and a task's sizes.
constexpr size_t kMostInputsOnGpu = 48;

/// A chain that reads more than `most_inputs` tensors stays apart.
void join_chains(TaskGraph& program,
                 const std::function<TaskChain(const TaskPool&, size_t last)>& find_chain,
                 size_t most_inputs = SIZE_MAX) {
  TaskPool pool(program);
  std::vector<Task> tasks;
  for (size_t last = program.tasks.size(); last-- > 0;) {
    if (pool.is_taken(last)) continue;
    const TaskChain chain = pool.can_be_joined(last) ? find_chain(pool, last) : TaskChain{};
    std::optional<Task> joined;
    if (!chain.tasks.empty()) joined = joined_task(pool, chain);
    if (!joined || joined->inputs.size() > most_inputs) {
      tasks.push_back(pool[last]);
      continue;
    }
    for (const size_t task : chain.tasks) pool.take(task);
    tasks.push_back(*std::move(joined));
  }
  std::ranges::reverse(tasks);
  program.tasks = std::move(tasks);
}

}  // namespace

void join_row_tasks(TaskGraph& program, const Target& target) {
  if (target.gpu)
    join_chains(
        program,
        [&](const TaskPool& pool, size_t last) { return find_attention_chain(pool, last, target); },
        kMostInputsOnGpu);
  join_chains(
      program,
      [&](const TaskPool& pool, size_t last) { return find_row_chain(pool, last, target); },
      target.gpu ? kMostInputsOnGpu : SIZE_MAX);
}

void join_line_tasks(TaskGraph& program, int64_t least_image_bytes) {
  join_chains(program, [&](const TaskPool& pool, size_t last) {
    return find_line_chain(pool, last, least_image_bytes);
  });
}

void join_conv_tasks(TaskGraph& program, const Target& target) {
  join_chains(program, find_slice_chain);
  join_chains(
      program,
      [&](const TaskPool& pool, size_t last) { return find_frame_chain(pool, last, target); },
      kMostInputsOnGpu);
  join_chains(
      program,
      [&](const TaskPool& pool, size_t last) { return find_conv_chain(pool, last, target); },
      kMostInputsOnGpu);
}

}  // namespace onnxc
