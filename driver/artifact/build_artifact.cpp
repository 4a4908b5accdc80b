#include "driver/artifact/build_artifact.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "backends/gpu/kernel_counts.h"
#include "backends/module.h"
#include "backends/templates.h"
#include "driver/artifact/weight_file.h"
#include "driver/artifact/write_variant.h"
#include "ir/printer.h"
#include "runtime/version.h"
#include "targets/target_file.h"

namespace onnxc {
namespace {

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
    return variants_.emplace_back(write_variant(program, codes, target_, weights_, steps_));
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
  for (const ModelVariant& variant : variants) task_count += variant.program.kernel_tasks().size();
  ArtifactWriter writer(target, steps);
  const std::vector<TaskCode> codes = writer.lower_workloads(workloads, selections, task_count);
  std::span<const TaskCode> rest = codes;
  for (const auto& [program, dimensions, model_hash, import_options] : variants) {
    const size_t count = program.kernel_tasks().size();
    runtime::Variant& variant = writer.add_variant(program, rest.first(count));
    rest = rest.subspan(count);
    for (const auto& [name, extent] : dimensions) variant.dimensions.push_back({name, extent});
    variant.model_hash = model_hash;
    variant.import_options = import_options;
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
  const TaskGraph program = program_of(task);
  const Task& alone = program.tasks.front();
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
