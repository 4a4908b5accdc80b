#include "driver/build_artifact.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/module.h"
#include "backends/templates.h"
#include "driver/tensor_info.h"
#include "driver/weight_file.h"
#include "ir/match.h"
#include "ir/printer.h"
#include "passes/plan_memory.h"
#include "runtime/version.h"

namespace onnxc {
namespace {

/// How one task of the program is built.
struct Step {
  const LoweredTask* lowered = nullptr;
  const Selection* selection = nullptr;
};

std::vector<LoweredTask> lower_workloads(const std::vector<Workload>& workloads,
                                         const std::vector<Selection>& selections,
                                         const Target& target) {
  std::vector<LoweredTask> lowered;
  for (size_t i = 0; i < workloads.size(); ++i) {
    const Task& task = *workloads[i].task;
    try {
      lowered.push_back(
          lower(task, target, selections[i].config, fmt::format("{}_{}", task.name, i)));
    } catch (const UserError& error) {
      std::vector<std::string> nodes = task.onnx_nodes();
      for (std::string& node : nodes) node = quote(node);
      throw UserError("cannot compile the nodes {}: {}", fmt::join(nodes, ", "), error.what());
    }
  }
  return lowered;
}

runtime::BufferRef to_reference(const Placement& place, uint64_t bytes) {
  runtime::Space space = runtime::Space::Arena;
  if (place.space == Placement::Space::Input) space = runtime::Space::Input;
  if (place.space == Placement::Space::Output) space = runtime::Space::Output;
  return {space, static_cast<uint32_t>(place.index), static_cast<uint64_t>(place.offset), bytes};
}

std::array<uint32_t, 3> to_launch_extents(const Extents& extents) {
  if (element_count(extents) > INT32_MAX)
    throw UserError("a layer needs more than 2^31 blocks of work; use a smaller batch");
  return {static_cast<uint32_t>(extents[0]), static_cast<uint32_t>(extents[1]),
          static_cast<uint32_t>(extents[2])};
}

/// Turns lowered tasks into the manifest's launches, gathering their weights.
class LaunchWriter {
 public:
  LaunchWriter(const TaskGraph& program, const MemoryPlan& plan, WeightFile& weights)
      : program_(program), plan_(plan), weights_(weights) {}

  runtime::Launch write(size_t position, const Step& step, const KernelLaunch& launch) {
    const Task& task = program_.tasks[position];
    const Kernel& kernel = launch.kernel;
    runtime::Launch result{
        .kernel = kernel.name,
        .task = task.name,
        .nodes = task.onnx_nodes(),
        .config = {step.selection->config.template_name, {}, step.selection->origin},
        .flops =
            static_cast<uint64_t>(&launch == &step.lowered->launches.back() ? task.flops() : 0),
        .grid = to_launch_extents(kernel.grid),
        .block = to_launch_extents(kernel.block)};
    for (const auto& [name, value] : step.selection->config.knobs)
      result.config.knobs.push_back({name, value});
    for (const Buffer& buffer : kernel.buffers) {
      if (buffer.space != MemorySpace::Argument) continue;
      const LaunchArgument& argument = launch.arguments.at(result.arguments.size());
      result.arguments.emplace_back(
          locate(position, argument, buffer.size * byte_size(buffer.element)));
    }
    return result;
  }

 private:
  runtime::BufferRef locate(size_t position, const LaunchArgument& argument, uint64_t bytes) {
    const Task& task = program_.tasks[position];
    return match(
        argument,
        [&](const InputArgument& input) {
          const ValueId value = task.inputs[input.input];
          const std::optional<Tensor>& constant = program_.graph.values[value].constant;
          if (!constant) return to_reference(*plan_.placements[value], bytes);
          return runtime::BufferRef{runtime::Space::Weights, 0,
                                    weights_.add(input.pack ? input.pack(*constant) : *constant),
                                    bytes};
        },
        [&](const OutputArgument&) { return to_reference(*plan_.placements[task.output], bytes); },
        [&](const ScratchArgument& scratch) {
          return to_reference(
              {Placement::Space::Arena, 0, plan_.scratch_offsets[position] + scratch.offset},
              bytes);
        });
  }

  const TaskGraph& program_;
  const MemoryPlan& plan_;
  WeightFile& weights_;
};

runtime::Manifest empty_manifest(const Target& target) {
  runtime::Manifest manifest{.producer = fmt::format("onnxc {}", runtime::kVersion),
                             .target = target.name(),
                             .device = {"cpu", target.kind, target.features}};
  if (target.gpu) {
    manifest.device = {"cuda", fmt::format("sm_{}", target.gpu->compute_capability), {}};
    manifest.module_name = "module.ptx";
  }
  return manifest;
}

runtime::Variant make_variant(const TaskGraph& program, const std::vector<Step>& steps,
                              const MemoryPlan& plan, const Target& target, WeightFile& weights) {
  runtime::Variant variant{.arena_bytes = {static_cast<uint64_t>(plan.arena_bytes)}};
  for (const Port& input : program.graph.inputs)
    variant.inputs.push_back(to_tensor_info(input.name, program.graph.values[input.value]));
  for (const Port& output : program.graph.outputs)
    variant.outputs.push_back(to_tensor_info(output.name, program.graph.values[output.value]));

  LaunchWriter writer(program, plan, weights);
  for (size_t position = 0; position < steps.size(); ++position) {
    for (const KernelLaunch& launch : steps[position].lowered->launches) {
      variant.launches.push_back(writer.write(position, steps[position], launch));
      if (target.gpu) continue;  // There the module declares such memory itself.
      const int64_t scratch = launch.kernel.bytes_in(MemorySpace::Scratch) +
                              launch.kernel.bytes_in(MemorySpace::Shared);
      variant.thread_scratch_bytes = std::max<uint64_t>(variant.thread_scratch_bytes, scratch);
    }
  }
  return variant;
}

}  // namespace

runtime::Artifact build_artifact(const TaskGraph& program, const std::vector<Workload>& workloads,
                                 const std::vector<Selection>& selections, const Target& target,
                                 StageLog& stages) {
  const std::vector<LoweredTask> lowered = lower_workloads(workloads, selections, target);
  std::vector<const Kernel*> kernels;
  std::vector<Step> steps(program.tasks.size());
  std::vector<int64_t> scratch_bytes(program.tasks.size());
  for (size_t i = 0; i < workloads.size(); ++i) {
    std::ranges::copy(lowered[i].kernels(), std::back_inserter(kernels));
    for (const size_t position : workloads[i].positions) {
      steps[position] = {&lowered[i], &selections[i]};
      scratch_bytes[position] = lowered[i].scratch_bytes;
    }
  }
  stages.finished("kernels.txt", [&] {
    std::string text;
    for (size_t i = 0; i < workloads.size(); ++i)
      for (const KernelLaunch& launch : lowered[i].launches)
        text += fmt::format("# {}\n{}\n", to_string(selections[i].config), print(launch.kernel));
    return text;
  });

  const MemoryPlan plan = plan_memory(program, scratch_bytes);
  stages.finished("memory.txt", [&] { return print(plan, program); });

  Module module = compile_module(kernels, target, stages.dumps());
  stages.finished("module.ll", [&] { return module.llvm_ir; });
  stages.finished(target.gpu ? "module.ptx" : "module.s", [&] { return module.assembly; });

  WeightFile weights;
  runtime::Artifact artifact{empty_manifest(target), std::move(module.bytes), {}};
  artifact.manifest.variants = {make_variant(program, steps, plan, target, weights)};
  artifact.weights = weights.finish();
  stages.finished("graph.json", [&] { return runtime::graph_json(artifact); });
  return artifact;
}

runtime::Artifact build_task_artifact(const Task& task, const Config& config,
                                      const Target& target) {
  TaskGraph program{task.body, {task}};
  std::erase_if(program.graph.inputs, [&](const Port& input) {
    return task.body.values[input.value].constant.has_value();
  });
  Task& alone = program.tasks.front();
  std::ranges::transform(task.body.inputs, alone.inputs.begin(), &Port::value);
  alone.output = task.body.outputs.front().value;
  StageLog stages;
  return build_artifact(program, {Workload{&alone, {0}, {}}}, {Selection{config}}, target, stages);
}

}  // namespace onnxc
