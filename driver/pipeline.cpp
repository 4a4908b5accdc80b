#include "driver/pipeline.h"

#include "driver/build_artifact.h"
#include "driver/resolve_target.h"
#include "passes/choose_layouts.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/fold_padding.h"
#include "passes/fuse_tasks.h"
#include "passes/make_views.h"
#include "passes/merge_common_subexpressions.h"
#include "passes/remove_dead_code.h"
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

/// Fills the log, and returns the thread count that it did so for.
int tune_program(const TaskGraph& program, ResolvedTarget& resolved, const CompileOptions& options,
                 Console& console) {
  const Target& target = resolved.target;
  const int threads = options.threads.value_or(
      resolved.device ? static_cast<int>(resolved.device->description().default_threads)
                      : target.cores);
  const std::vector<Workload> workloads = find_workloads(program, target, threads);
  resolved.log.check_writable();
  if (!resolved.device) {
    record_estimates(workloads, target, threads, resolved.log);
    return threads;
  }
  const BenchSettings settings{[&](const Task& task, const Config& config) {
                                 return build_task_artifact(task, config, target);
                               },
                               threads, weight_bytes(program.graph)};
  tune(workloads, target, *resolved.device, settings, options.tune_seconds, resolved.log, console);
  return threads;
}

}  // namespace

TaskGraph optimize(Graph graph, const Target& target, StageLog& stages) {
  const auto run = [&](std::string_view name, const auto& pass) {
    pass(graph);
    remove_dead_code(graph);
    stages.finished(name, graph);
  };
  run("remove-dead-code", remove_dead_code);
  run("fold-constants", fold_constants);
  run("merge-common-subexpressions", merge_common_subexpressions);
  run("fold-padding", fold_padding);
  run("fold-batch-norm", fold_batch_norm);
  run("choose-layouts", [&](Graph& changed) { choose_layouts(changed, target); });
  run("make-views", make_views);

  TaskGraph program = fuse_tasks(std::move(graph));
  stages.finished("fuse-tasks", program);
  return program;
}

runtime::Artifact compile(const CompileOptions& options, Console& console) {
  ResolvedTarget resolved = resolve_target(options, console);
  const Target& target = resolved.target;
  StageLog stages(options.dump_folder);

  Graph graph = import_onnx(options.model, options.import);
  stages.finished("import", graph);
  const TaskGraph program = optimize(std::move(graph), target, stages);

  std::optional<int> threads = options.threads;
  if (!threads && options.target == "host") threads = target.cores;
  if (options.tune) threads = tune_program(program, resolved, options, console);

  // The fallbacks depend on the flags and the target alone, so that a build with the device
  // unplugged gives the same bytes.
  const std::vector<Workload> workloads =
      find_workloads(program, target, options.threads.value_or(target.cores));
  const std::vector<Selection> selections = select_configs(
      workloads, target, resolved.log, {threads, options.strict, options.tuning_command}, console);
  return build_artifact(program, workloads, selections, target, stages);
}

}  // namespace onnxc
