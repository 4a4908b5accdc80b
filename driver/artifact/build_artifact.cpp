#include "driver/artifact/build_artifact.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "backends/gpu/kernel_counts.h"
#include "backends/module.h"
#include "backends/templates.h"
#include "driver/artifact/layer_precision.h"
#include "driver/artifact/tensor_info.h"
#include "driver/artifact/weight_file.h"
#include "ir/match.h"
#include "ir/printer.h"
#include "passes/plan_memory.h"
#include "runtime/version.h"
#include "targets/target_file.h"
#include "tuner/problem.h"

namespace onnxc {
namespace {

/// A TaskCode holds the kernels and the config of one task of the program.
struct TaskCode {
  const LoweredTask* lowered = nullptr;
  const Selection* selection = nullptr;
};

/// Lowers a task, and names its ONNX nodes in any error. `number` makes the kernels' names unique.
LoweredTask lower_task(const Task& task, const Config& config, const Target& target,
                       size_t number) {
  try {
    return lower(task, target, config, fmt::format("{}_{}", task.name, number));
  } catch (const UserError& error) {
    std::vector<std::string> nodes = task.onnx_nodes();
    for (std::string& node : nodes) node = quote(node);
    throw UserError("cannot compile the nodes {}: {}", fmt::join(nodes, ", "), error.what());
  }
}

std::string describe(const Kernel& kernel, const Config& config, const Target& target) {
  std::string text = fmt::format("# {}\n", to_string(config));
  if (target.backend_traits().driver_compiles_source)
    text += fmt::format("# {}\n", gpu::describe_counts(kernel));
  return text + print(kernel) + "\n";
}

runtime::BufferRef to_reference(const Placement& placement, uint64_t bytes) {
  runtime::Space space = runtime::Space::Arena;
  if (placement.space == Placement::Space::Input) space = runtime::Space::Input;
  if (placement.space == Placement::Space::Output) space = runtime::Space::Output;
  return {space, static_cast<uint32_t>(placement.index), static_cast<uint64_t>(placement.offset),
          bytes};
}

std::array<uint32_t, 3> to_launch_extents(Extents extents, const Target& target) {
  if (element_count(extents) > INT32_MAX)
    throw UserError("a layer needs more than 2^31 blocks of work; use a smaller batch");
  if (target.backend_traits().has_flat_launches) extents = {element_count(extents), 1, 1};
  return {static_cast<uint32_t>(extents[0]), static_cast<uint32_t>(extents[1]),
          static_cast<uint32_t>(extents[2])};
}

/// Turns lowered tasks into the manifest's launches, gathering their weights.
class LaunchWriter {
 public:
  LaunchWriter(const TaskGraph& program, const MemoryPlan& plan, const Target& target,
               WeightFile& weights)
      : program_(program), plan_(plan), target_(target), weights_(weights) {}

  runtime::Launch write(size_t position, const TaskCode& code, const KernelLaunch& launch) {
    const Task& task = program_.tasks[position];
    const Kernel& kernel = launch.kernel;
    runtime::Launch result{
        .kernel = kernel.name,
        .task = task.name,
        .nodes = task.onnx_nodes(),
        .config = {code.selection->config.template_name, {}, code.selection->origin},
        .flops =
            static_cast<uint64_t>(&launch == &code.lowered->launches.back() ? task.flops() : 0),
        .grid = to_launch_extents(kernel.grid, target_),
        .block = to_launch_extents(kernel.block, target_)};
    for (const auto& [name, value] : flat_knobs(code.selection->config))
      result.config.knobs.push_back({name, value});
    for (const Buffer& buffer : kernel.buffers) {
      if (buffer.space != MemorySpace::Argument) continue;
      const LaunchArgument& argument = launch.arguments.at(result.arguments.size());
      result.arguments.emplace_back(
          locate(position, argument, buffer.size * byte_size(buffer.element)));
    }
    if (&launch == &code.lowered->launches.back()) result.layer = summarize(task);
    return result;
  }

 private:
  runtime::LayerInfo summarize(const Task& task) const {
    const auto result_bytes = static_cast<uint64_t>(task.result().stored_bytes());
    uint64_t bytes = 0;
    for (const Port& output : task.body.outputs)
      bytes += task.body.values[output.value].stored_bytes();
    for (const Port& input : task.body.inputs)
      bytes += task.body.values[input.value].stored_bytes();
    return {hash_of_key(task.key()), bytes, task.result().type.shape,
            to_reference(plan_.placements[task.outputs.front()].value(), result_bytes),
            precision_of(task)};
  }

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
        [&](const OutputArgument& output) {
          return to_reference(*plan_.placements[task.outputs[output.output]], bytes);
        },
        [&](const ScratchArgument& scratch) {
          Placement placement = plan_.scratch[position];
          placement.offset += scratch.offset;
          return to_reference(placement, bytes);
        });
  }

  const TaskGraph& program_;
  const MemoryPlan& plan_;
  const Target& target_;
  WeightFile& weights_;
};

runtime::Manifest empty_manifest(const Target& target, const Module& module) {
  const BackendTraits& backend = target.backend_traits();
  const ModuleNeeds needs = needs_of(module, target);
  runtime::Manifest manifest{
      .producer = fmt::format("onnxc {}", runtime::kVersion),
      .target = target.name(),
      .device = {std::string(backend.name), needs.architecture, needs.features}};
  manifest.module_name = backend.module_file;
  return manifest;
}

void add_checks(const Graph& graph, const MemoryPlan& plan, runtime::Variant& variant) {
  static_assert(kNoFinding == runtime::kNoFinding);
  variant.findings = to_reference(plan.findings, 0);
  for (const IndexCheck& index_check : graph.checks) {
    const TensorType& findings = graph.type(index_check.findings);
    variant.checks.push_back({index_check.rule, static_cast<uint32_t>(findings.size())});
    variant.findings.size += findings.bytes();
  }
}

runtime::Variant make_variant(const TaskGraph& program, std::span<const TaskCode> codes,
                              const MemoryPlan& plan, const Target& target, WeightFile& weights) {
  runtime::Variant variant{.arena_bytes = {plan.arena_bytes.begin(), plan.arena_bytes.end()}};
  for (const Port& input : program.graph.inputs)
    variant.inputs.push_back(to_tensor_info(input.name, program.graph.values[input.value]));
  for (const Port& output : program.graph.outputs)
    variant.outputs.push_back(to_tensor_info(output.name, program.graph.values[output.value]));
  add_checks(program.graph, plan, variant);

  LaunchWriter writer(program, plan, target, weights);
  for (size_t position = 0; position < codes.size(); ++position) {
    for (const KernelLaunch& launch : codes[position].lowered->launches) {
      variant.launches.push_back(writer.write(position, codes[position], launch));
      if (target.gpu) continue;  // A GPU module declares its scratch and shared memory itself.
      const int64_t scratch = launch.kernel.bytes_in(MemorySpace::Scratch) +
                              launch.kernel.bytes_in(MemorySpace::Shared);
      variant.thread_scratch_bytes = std::max<uint64_t>(variant.thread_scratch_bytes, scratch);
    }
  }
  return variant;
}

/// Gathers the variants of one artifact, which share its module and its weights.
class ArtifactWriter {
 public:
  ArtifactWriter(const Target& target, StepLog& steps) : target_(target), steps_(steps) {}

  /// Returns the code of each of the workloads' `task_count` tasks.
  std::vector<TaskCode> lower_workloads(const std::vector<Workload>& workloads,
                                        const std::vector<Selection>& selections,
                                        size_t task_count) {
    std::vector<TaskCode> codes(task_count);
    const size_t first = lowered_.size();
    for (size_t i = 0; i < workloads.size(); ++i) {
      const LoweredTask& lowered = lowered_.emplace_back(
          lower_task(*workloads[i].task, selections[i].config, target_, lowered_.size()));
      for (const size_t position : workloads[i].positions)
        codes[position] = {&lowered, &selections[i]};
    }
    steps_.finished("kernels.txt", [&] {
      std::string text;
      for (size_t i = 0; i < workloads.size(); ++i)
        for (const KernelLaunch& launch : lowered_[first + i].launches)
          text += describe(launch.kernel, selections[i].config, target_);
      return text;
    });
    return codes;
  }

  /// Plans the program's memory and writes its launches. The reference lasts until the next call.
  runtime::Variant& add_variant(const TaskGraph& program, std::span<const TaskCode> codes) {
    std::vector<int64_t> scratch_bytes;
    for (const TaskCode& code : codes) scratch_bytes.push_back(code.lowered->scratch_bytes);
    const MemoryPlan plan =
        plan_memory(program, scratch_bytes, target_.backend_traits().largest_arena_bytes);
    steps_.finished("memory.txt", [&] { return print(plan, program); });
    return variants_.emplace_back(make_variant(program, codes, plan, target_, weights_));
  }

  runtime::Artifact finish() {
    std::vector<const Kernel*> kernels;
    for (const LoweredTask& task : lowered_)
      std::ranges::copy(task.kernels(), std::back_inserter(kernels));
    Module module = compile_module(kernels, target_, steps_.dumps());
    if (steps_.dumps())
      for (const Listing& listing : listings_of(module, target_))
        steps_.finished(listing.file_name, [&] { return listing.text; });
    runtime::Artifact artifact{empty_manifest(target_, module), std::move(module.bytes),
                               weights_.finish()};
    artifact.manifest.variants = std::move(variants_);
    artifact.manifest.target_description = to_json(target_);
    steps_.finished("graph.json", [&] { return runtime::graph_json(artifact); });
    return artifact;
  }

 private:
  const Target& target_;
  StepLog& steps_;
  std::deque<LoweredTask> lowered_;
  std::vector<runtime::Variant> variants_;
  WeightFile weights_;
};

}  // namespace

runtime::Artifact build_artifact(std::span<const ModelVariant> variants,
                                 const std::vector<Workload>& workloads,
                                 const std::vector<Selection>& selections, const Target& target,
                                 StepLog& steps) {
  size_t task_count = 0;
  for (const ModelVariant& variant : variants) task_count += variant.program.tasks.size();
  ArtifactWriter writer(target, steps);
  const std::vector<TaskCode> codes = writer.lower_workloads(workloads, selections, task_count);
  std::span<const TaskCode> rest = codes;
  for (const auto& [program, dimensions, model_hash] : variants) {
    runtime::Variant& variant = writer.add_variant(program, rest.first(program.tasks.size()));
    rest = rest.subspan(program.tasks.size());
    for (const auto& [name, extent] : dimensions) variant.dimensions.push_back({name, extent});
    variant.model_hash = model_hash;
  }
  return writer.finish();
}

runtime::Artifact build_artifact(const TaskGraph& program, const std::vector<Workload>& workloads,
                                 const std::vector<Selection>& selections, const Target& target,
                                 StepLog& steps) {
  const ModelVariant only{program};
  return build_artifact(std::span(&only, 1), workloads, selections, target, steps);
}

runtime::Artifact build_task_artifact(const Task& task, std::span<const Config> configs,
                                      const Target& target) {
  TaskGraph program{task.body, {task}};
  std::erase_if(program.graph.inputs, [&](const Port& input) {
    return task.body.values[input.value].constant.has_value();
  });
  Task& alone = program.tasks.front();
  std::ranges::transform(task.body.inputs, alone.inputs.begin(), &Port::value);
  std::ranges::transform(task.body.outputs, alone.outputs.begin(), &Port::value);
  StepLog steps;
  ArtifactWriter writer(target, steps);
  for (const Config& config : configs) {
    const std::vector<Selection> selections{{config}};
    writer.add_variant(program, writer.lower_workloads({Workload{&alone, {0}, {}}}, selections, 1));
  }
  return writer.finish();
}

runtime::Artifact build_task_artifact(const Task& task, const Config& config,
                                      const Target& target) {
  return build_task_artifact(task, std::span(&config, 1), target);
}

}  // namespace onnxc
