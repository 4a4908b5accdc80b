#include "passes/plan_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "ir/kernel.h"
#include "ir/printer.h"

namespace onnxc {
namespace {

/// A value's bytes as a part of another's.
struct View {
  ValueId whole{};
  int64_t offset = 0;
};

/// For each value, the outermost value that holds its bytes.
PerValue<View> resolve_views(const Graph& graph) {
  PerValue<ValueId> owner;
  PerValue<View> views;
  for (ValueId id : graph.value_ids()) {
    owner.add(id);
    views.add({id, 0});
  }
  for (const Node& node : graph.nodes)
    if (node.is<Reshape>()) owner[node.output] = owner[node.inputs[0]];

  // Backwards, so that a Concat knows its own place before it gives its parts theirs.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!node->is<Concat>()) continue;
    View next = views[node->output];
    for (ValueId part : node->inputs) {
      views[owner[part]] = next;
      next.offset += graph.values[part].stored_bytes();
    }
  }
  for (ValueId id : graph.value_ids()) views[id] = views[owner[id]];
  return views;
}

/// Arena bytes that are in use from one task to another, both included.
struct Allocation {
  int64_t bytes = 0;
  size_t first_task = 0;
  size_t last_task = 0;
  int64_t offset = 0;
};

/// Largest first, each at the lowest offset that is free throughout its life. Returns the bytes
/// used.
int64_t assign_offsets(std::vector<Allocation*> allocations, size_t task_count) {
  std::ranges::sort(allocations, {},
                    [](const Allocation* one) { return std::pair(-one->bytes, one->first_task); });
  std::vector<std::vector<const Allocation*>> live_at(task_count);
  int64_t total = 0;
  for (Allocation* allocation : allocations) {
    std::vector<const Allocation*> rivals;
    for (size_t task = allocation->first_task; task <= allocation->last_task; ++task) {
      for (const Allocation* other : live_at[task])
        if (task == std::max(other->first_task, allocation->first_task)) rivals.push_back(other);
      live_at[task].push_back(allocation);
    }
    std::ranges::sort(rivals, {}, &Allocation::offset);
    for (const Allocation* rival : rivals) {
      if (allocation->offset + allocation->bytes <= rival->offset) break;
      allocation->offset =
          std::max(allocation->offset, round_up(rival->offset + rival->bytes, kBufferAlignment));
    }
    total = std::max(total, allocation->offset + allocation->bytes);
  }
  return total;
}

/// The places of the values whose bytes belong to the caller.
std::map<ValueId, Placement> place_ports(const Graph& graph, const PerValue<View>& views) {
  std::map<ValueId, Placement> places;
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    places[graph.inputs[i].value] = {Placement::Space::Input, i};
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    places[views[graph.outputs[i].value].whole] = {Placement::Space::Output, i};
  return places;
}

std::vector<ValueId> values_touched(const Graph& graph, const Task& task) {
  std::vector<ValueId> values{task.output};
  std::ranges::copy_if(task.inputs, std::back_inserter(values),
                       [&](ValueId input) { return !graph.values[input].constant; });
  return values;
}

}  // namespace

MemoryPlan plan_memory(const TaskGraph& program, std::span<const int64_t> scratch_bytes) {
  const Graph& graph = program.graph;
  const PerValue<View> views = resolve_views(graph);
  std::map<ValueId, Placement> places = place_ports(graph, views);

  std::map<ValueId, Allocation> tensors;
  std::vector<Allocation> scratch;
  for (size_t task = 0; task < program.tasks.size(); ++task) {
    scratch.push_back({scratch_bytes[task], task, task});
    for (ValueId value : values_touched(graph, program.tasks[task])) {
      const ValueId whole = views[value].whole;
      if (places.contains(whole)) continue;
      tensors.try_emplace(whole, Allocation{graph.values[whole].stored_bytes(), task})
          .first->second.last_task = task;
    }
  }

  std::vector<Allocation*> allocations;
  allocations.reserve(tensors.size() + scratch.size());
  for (auto& [value, allocation] : tensors) allocations.push_back(&allocation);
  for (Allocation& allocation : scratch) allocations.push_back(&allocation);
  MemoryPlan plan{PerValue<std::optional<Placement>>(graph.values.size()),
                  {},
                  assign_offsets(allocations, program.tasks.size())};

  for (const auto& [value, allocation] : tensors)
    places[value] = {Placement::Space::Arena, 0, allocation.offset};
  for (const Allocation& allocation : scratch) plan.scratch_offsets.push_back(allocation.offset);
  for (const Task& task : program.tasks) {
    for (ValueId value : values_touched(graph, task)) {
      plan.placements[value] = places.at(views[value].whole);
      plan.placements[value]->offset += views[value].offset;
    }
  }
  return plan;
}

std::string print(const MemoryPlan& plan, const TaskGraph& program) {
  std::string text = fmt::format("arena of {} bytes\n", plan.arena_bytes);
  for (ValueId value : program.graph.value_ids()) {
    const std::optional<Placement>& place = plan.placements[value];
    if (!place) continue;
    const std::string space =
        place->space == Placement::Space::Arena
            ? "arena"
            : fmt::format("{} {}", place->space == Placement::Space::Input ? "input" : "output",
                          place->index);
    text += fmt::format("{} in {} at [{}, {})\n", print_declaration(program.graph, value), space,
                        place->offset, place->offset + program.graph.values[value].stored_bytes());
  }
  return text;
}

}  // namespace onnxc
