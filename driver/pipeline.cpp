#include "driver/pipeline.h"

#include "driver/build_artifact.h"
#include "driver/proof.h"
#include "driver/resolve_target.h"
#include "passes/choose_layouts.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/fold_padding.h"
#include "passes/fuse_tasks.h"
#include "passes/make_views.h"
#include "passes/merge_common_subexpressions.h"
#include "passes/remove_dead_code.h"
#include "passes/widen_halves.h"
#include "tuner/estimator.h"
#include "tuner/select_configs.h"
#include "tuner/tuner.h"

namespace onnxc {
namespace {

uint64_t weight_bytes(const Graph& graph) {
  uint64_t bytes = 0;
  for (ValueId value : graph.value_ids())
    bytes += graph.values[value].constant ? graph.type(value).bytes() : 0;
  return bytes;
}

/// The thread count to tune for, and that records should be for; nothing if any will do.
std::optional<int> wanted_threads(const CompileOptions& options, ResolvedTarget& resolved) {
  if (resolved.target.gpu) return 1;
  if (options.threads) return options.threads;
  if (!resolved.devices.empty()) return resolved.devices.front()->description().default_threads;
  if (options.tune || options.target == "host") return resolved.target.cores;
  return std::nullopt;
}

/// Fills the log.
void tune_program(const TaskGraph& program, ResolvedTarget& resolved, int threads,
                  const CompileOptions& options, Console& console) {
  const Target& target = resolved.target;
  std::vector<Workload> workloads = find_workloads(program, target, threads);
  if (options.shard.count > 1) workloads = take_shard(std::move(workloads), options.shard);
  if (resolved.devices.empty()) {
    resolved.log.check_writable();
    return estimate(workloads, target, threads, options.tune_seconds, resolved.log, console);
  }

  const Proof proof(target);
  const TuningSettings settings{.build =
                                    [&](const Task& task, std::span<const Config> configs) {
                                      return build_task_artifact(task, configs, target);
                                    },
                                .prove = [&](Device& device) { proof.run_on(device); },
                                .threads = threads,
                                .model_weight_bytes = weight_bytes(program.graph),
                                .budget_seconds = options.tune_seconds};
  keep_working_devices(resolved.devices, settings.prove, console);
  resolved.log.check_writable();
  std::vector<Device*> devices;
  for (const std::unique_ptr<Device>& device : resolved.devices) devices.push_back(device.get());
  tune(workloads, target, devices, settings, resolved.log, console);
  resolved.devices.clear();
  // The artifact is to be what a later build from this log gives, also after another tuner's work.
  resolved.log.reload();
}

}  // namespace

TaskGraph optimize(Graph graph, const Target& target, StageLog& stages) {
  const auto run = [&](std::string_view name, const auto& pass) {
    pass(graph);
    remove_dead_code(graph);
    stages.finished(name, graph);
  };
  run("remove-dead-code", remove_dead_code);
  run("widen-halves", widen_halves);
  run("fold-constants", fold_constants);
  run("merge-common-subexpressions", merge_common_subexpressions);
  run("fold-padding", fold_padding);
  run("fold-batch-norm", fold_batch_norm);
  run("choose-layouts", [&](Graph& changed) { choose_layouts(changed, target); });
  run("make-views", [&](Graph& changed) { make_views(changed, target); });

  TaskGraph program = fuse_tasks(std::move(graph));
  stages.finished("fuse-tasks", program);
  return program;
}

runtime::Artifact compile(const CompileOptions& options, Console& console) {
  ResolvedTarget resolved = resolve_target(options, console);
  const Target& target = resolved.target;
  if (!options.tune) resolved.devices.clear();
  throw_if_interrupted();
  StageLog stages(options.dump_folder);

  std::vector<ModelVariant> variants;
  for (const ImportOptions& import : options.imports) {
    Graph graph = import_onnx(options.model, import);
    stages.finished("import", graph);
    const std::string hash = hash_of_model(graph);
    variants.push_back({optimize(std::move(graph), target, stages), import.dimensions, hash});
    share_constants(variants);
  }
  const TaskGraph program = all_tasks(variants);

  const std::optional<int> threads = wanted_threads(options, resolved);
  if (options.tune) tune_program(program, resolved, *threads, options, console);

  // The fallbacks depend on the flags and the target alone, so that a build with the device
  // unplugged gives the same bytes.
  const std::vector<Workload> workloads =
      find_workloads(program, target, options.threads.value_or(target.cores));
  const std::vector<Selection> selections = select_configs(
      workloads, target, resolved.log, {threads, options.strict, options.tuning_command}, console);
  return build_artifact(variants, workloads, selections, target, stages);
}

}  // namespace onnxc
