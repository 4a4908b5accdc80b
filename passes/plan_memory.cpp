#include "passes/plan_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "ir/printer.h"
#include "ir/sizes.h"
#include "passes/pack_allocations.h"

namespace onnxc {
namespace {

/// A View locates a value's bytes inside those of another value.
struct View {
  ValueId whole{};
  Extent offset = 0;
};

/// Finds, for each value, the outermost value that holds its bytes.
PerValue<View> resolve_views(const Graph& graph) {
  PerValue<ValueId> owner;
  PerValue<View> views;
  for (ValueId id : graph.value_ids()) {
    owner.add(id);
    views.add({id, 0});
  }
  for (const Node& node : graph.nodes)
    if (node.is<Reshape>() || node.is_in_place()) owner[node.output()] = owner[node.inputs[0]];

  // The loop runs backwards, so that a Concat has its own offset before its parts get theirs.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!node->is<Concat>()) continue;
    View next = views[node->output()];
    for (ValueId part : node->inputs) {
      views[owner[part]] = next;
      next.offset += graph.values[part].stored_bytes();
    }
  }
  for (const Node& node : graph.nodes) {
    const auto* slice = node.as<SliceView>();
    if (slice == nullptr) continue;
    Value skipped = graph.values[node.output()];
    skipped.type.shape[slice->axis] = slice->start;
    const View& sliced = views[owner[node.inputs[0]]];
    views[node.output()] = {sliced.whole, sliced.offset + skipped.stored_bytes()};
  }
  for (ValueId id : graph.value_ids()) views[id] = views[owner[id]];
  return views;
}

Placement placement_of(const Allocation& allocation) {
  return {Placement::Space::Arena, allocation.arena, allocation.offset};
}

/// Returns the placements of the values whose memory belongs to the caller.
std::map<ValueId, Placement> place_ports(const Graph& graph, const PerValue<View>& views) {
  std::map<ValueId, Placement> placements;
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    placements[graph.inputs[i].value] = {Placement::Space::Input, i};
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    placements[views[graph.outputs[i].value].whole] = {Placement::Space::Output, i};
  return placements;
}

int64_t most_live_bytes(const std::vector<Allocation*>& allocations, size_t tasks) {
  std::vector<int64_t> live(tasks + 1);
  for (const Allocation* allocation : allocations) {
    live[allocation->first_task] += allocation->bytes;
    live[allocation->last_task + 1] -= allocation->bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::ranges::max(live);
}

/// Lays the findings of all checks end to end, so that the runtime can read them at once. Returns
/// their total size in bytes.
int64_t join_findings(const Graph& graph, PerValue<View>& views) {
  int64_t bytes = 0;
  for (const IndexCheck& index_check : graph.checks) {
    check(views[index_check.findings].whole == index_check.findings, "findings are no view");
    views[index_check.findings] = {graph.checks.front().findings, bytes};
    bytes += graph.type(index_check.findings).bytes().fixed();
  }
  return bytes;
}

std::vector<ValueId> values_touched(const Graph& graph, const Task& task) {
  std::vector<ValueId> values = task.outputs;
  std::ranges::copy_if(task.inputs, std::back_inserter(values),
                       [&](ValueId input) { return !graph.values[input].constant; });
  return values;
}

Allocation allocation_of(const Extent& bytes, size_t task) {
  return {
      .bytes = bytes.typical(), .first_task = task, .last_task = task, .can_grow = bytes.is_open()};
}

/// Returns an allocation for each value that holds its own bytes, except for those in `ports`.
std::map<ValueId, Allocation> find_lifetimes(const TaskGraph& program, const PerValue<View>& views,
                                             const std::map<ValueId, Placement>& ports) {
  std::map<ValueId, Allocation> tensors;
  for (size_t task = 0; task < program.tasks.size(); ++task) {
    for (ValueId value : values_touched(program.graph, program.tasks[task])) {
      const ValueId whole = views[value].whole;
      if (ports.contains(whole)) continue;
      tensors.try_emplace(whole, allocation_of(program.graph.values[whole].stored_bytes(), task))
          .first->second.last_task = task;
    }
  }
  // A loop exchanges the memory of these arenas with others', so no other tensor can count on it.
  for (const Task& task : program.tasks) {
    if (!task.body.nodes.front().is<While>()) continue;
    for (ValueId output : task.outputs)
      tensors.at(output) = {.bytes = tensors.at(output).bytes,
                            .last_task = program.tasks.size() - 1,
                            .can_grow = true};
  }
  return tensors;
}

/// Returns, for each task, a bit for each of the 64 tasks before it, the nearest lowest, that is
/// set if the task needs that one's result, directly or not.
std::vector<uint64_t> find_near_ancestors(const TaskGraph& program, const PerValue<View>& views) {
  std::vector<uint64_t> ancestors(program.tasks.size());
  std::map<ValueId, std::vector<size_t>> writers;
  for (size_t task = 0; task < program.tasks.size(); ++task) {
    for (ValueId input : program.tasks[task].inputs) {
      const std::vector<size_t>& earlier = writers[views[input].whole];
      for (auto writer = earlier.rbegin(); writer != earlier.rend() && task - *writer <= 64;
           ++writer)
        ancestors[task] |= (ancestors[*writer] << 1 | 1) << (task - *writer - 1);
    }
    for (ValueId output : program.tasks[task].outputs) writers[views[output].whole].push_back(task);
  }
  return ancestors;
}

/// Returns the last task, at most `reach` after `task`, that could run beside it, or else `task`.
size_t last_beside(const std::vector<uint64_t>& ancestors, size_t task, size_t reach) {
  size_t other = std::min(task + reach, ancestors.size() - 1);
  while (other > task && (ancestors[other] >> (other - task - 1) & 1) != 0) --other;
  return other;
}

/// Lets each allocation of fixed size live on through the tasks that could run beside its users. It
/// looks as far ahead as `most_bytes` allows.
void outlive_branches(const TaskGraph& program, const PerValue<View>& views,
                      std::map<ValueId, Allocation>& tensors, std::vector<Allocation>& scratch,
                      const std::vector<Allocation*>& all, int64_t most_bytes) {
  const std::vector<uint64_t> ancestors = find_near_ancestors(program, views);
  std::vector<size_t> last_uses;
  std::ranges::transform(all, std::back_inserter(last_uses), &Allocation::last_task);
  for (size_t reach = 32; reach > 0; reach /= 2) {
    for (size_t task = 0; task < program.tasks.size(); ++task) {
      const auto prolong = [end = last_beside(ancestors, task, reach)](Allocation& allocation) {
        if (!allocation.can_grow) allocation.last_task = std::max(allocation.last_task, end);
      };
      prolong(scratch[task]);
      for (ValueId value : values_touched(program.graph, program.tasks[task]))
        if (const auto tensor = tensors.find(views[value].whole); tensor != tensors.end())
          prolong(tensor->second);
    }
    if (most_live_bytes(all, program.tasks.size()) <= most_bytes) return;
    for (size_t i = 0; i < all.size(); ++i) all[i]->last_task = last_uses[i];
  }
}

}  // namespace

MemoryPlan plan_memory(const TaskGraph& program, std::span<const Extent> scratch_bytes,
                       int64_t largest_arena, int64_t bytes_for_branches) {
  const Graph& graph = program.graph;
  PerValue<View> views = resolve_views(graph);
  const int64_t findings_bytes = join_findings(graph, views);
  std::map<ValueId, Placement> placements = place_ports(graph, views);

  std::map<ValueId, Allocation> tensors = find_lifetimes(program, views, placements);
  if (!graph.checks.empty()) {
    Allocation& findings = tensors.at(graph.checks.front().findings);
    findings.bytes = findings_bytes;
    findings.last_task = program.tasks.size() - 1;
  }
  std::vector<Allocation> scratch;
  scratch.reserve(program.tasks.size());
  for (size_t task = 0; task < program.tasks.size(); ++task)
    scratch.push_back(allocation_of(scratch_bytes[task], task));

  std::vector<Allocation*> allocations;
  allocations.reserve(tensors.size() + scratch.size());
  for (auto& [value, allocation] : tensors) allocations.push_back(&allocation);
  for (Allocation& allocation : scratch) allocations.push_back(&allocation);
  const int64_t live_bytes = most_live_bytes(allocations, program.tasks.size());
  if (bytes_for_branches > 0)
    outlive_branches(program, views, tensors, scratch, allocations,
                     live_bytes + bytes_for_branches);
  MemoryPlan plan{.placements = PerValue<std::optional<Placement>>(graph.values.size()),
                  .arena_bytes = pack_allocations(allocations, largest_arena),
                  .live_bytes = live_bytes};

  for (const auto& [value, allocation] : tensors) placements[value] = placement_of(allocation);
  if (!graph.checks.empty()) plan.findings = placements.at(graph.checks.front().findings);
  for (const State& state : graph.states)
    plan.is_in_place.push_back(views[graph.inputs[state.input].value].whole ==
                               views[graph.outputs[state.output].value].whole);
  PerValue<bool> is_reserved(graph.values.size());
  for (size_t position = 0; position < program.tasks.size(); ++position) {
    const Task& task = program.tasks[position];
    std::vector<Reservation>& reservations = plan.reservations.emplace_back();
    plan.scratch.push_back(placement_of(scratch[position]));
    if (scratch_bytes[position].is_open())
      reservations.push_back({plan.scratch.back(), scratch_bytes[position]});
    for (ValueId value : values_touched(graph, task)) {
      const ValueId whole = views[value].whole;
      const Placement& place = placements.at(whole);
      plan.placements[value] = {place.space, place.index, place.offset + views[value].offset};

      const Extent bytes = graph.values[whole].stored_bytes();
      const bool can_grow = place.space == Placement::Space::Output ||
                            (place.space == Placement::Space::Arena && bytes.is_open());
      if (!std::exchange(is_reserved[whole], true) && can_grow &&
          !is_sized_by(task.body.nodes.front(), graph.type(value)))
        reservations.push_back({place, bytes});
    }
  }
  return plan;
}

std::string print(const MemoryPlan& plan, const TaskGraph& program) {
  std::string text = fmt::format("arenas of {} bytes, of which at most {} are in use at once\n",
                                 to_string(plan.arena_bytes), plan.live_bytes);
  for (ValueId value : program.graph.value_ids()) {
    const std::optional<Placement>& placement = plan.placements[value];
    if (!placement) continue;
    constexpr std::array kSpaces{"input", "output", "arena"};
    const std::string space =
        fmt::format("{} {}", kSpaces.at(static_cast<size_t>(placement->space)), placement->index);
    text += fmt::format("{} in {} at [{}, {})\n", print_declaration(program.graph, value), space,
                        placement->offset,
                        placement->offset + program.graph.values[value].stored_bytes());
  }
  return text;
}

}  // namespace onnxc
