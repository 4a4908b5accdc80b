#include "driver/pipeline.h"

#include <algorithm>

#include "driver/build_artifact.h"
#include "driver/final_round.h"
#include "driver/precision_messages.h"
#include "driver/proof.h"
#include "driver/resolve_target.h"
#include "passes/chain_moves.h"
#include "passes/choose_layouts.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/fold_padding.h"
#include "passes/fuse_tasks.h"
#include "passes/join_tasks.h"
#include "passes/lower_quantization.h"
#include "passes/make_views.h"
#include "passes/merge_common_subexpressions.h"
#include "passes/remove_dead_code.h"
#include "passes/widen_halves.h"
#include "tuner/estimator.h"
#include "tuner/select_configs.h"
#include "tuner/tuner.h"
#include "tuner/weight_budget.h"

namespace onnxc {
namespace {

uint64_t weight_bytes(const Graph& graph) {
  uint64_t bytes = 0;
  for (ValueId value : graph.value_ids())
    bytes += graph.values[value].constant ? graph.type(value).bytes() : 0;
  return bytes;
}

constexpr double kDefaultMaxSize = 2.5;

/// How many bytes the weights of all variants may grow by.
int64_t weight_budget(const TaskGraph& program, uint64_t imported_bytes, double max_size,
                      size_t variants) {
  constexpr double kShareOfWeights = 0.93;  // The rest is for code, graph.json and padding.
  // The passes may have widened the weights, which uses up room, or halved them, which halves it.
  const auto held = static_cast<double>(weight_bytes(program.graph));
  const double room = max_size * std::min(held, static_cast<double>(imported_bytes)) - held;
  return static_cast<int64_t>(
      std::clamp(kShareOfWeights * room * static_cast<double>(variants), 0.0, 1e18));
}

/// How many times its weights the untuned fp32 artifact of `graph` holds. Held to that, an fp16
/// artifact is half the size, whatever its estimates make of Winograd's method.
double growth_in_fp32(Graph graph, const Target& target, int threads) {
  const uint64_t imported_bytes = weight_bytes(graph);
  StageLog stages;
  const TaskGraph program = optimize(std::move(graph), target, stages, {Precision::Fp32});
  std::vector<Workload> workloads = find_workloads(program, target, threads);
  share_weight_budget(workloads, weight_budget(program, imported_bytes, kDefaultMaxSize, 1));
  int64_t extra_bytes = 0;
  for (const Workload& workload : workloads)
    extra_bytes += extra_weight_bytes(workload, workload.fallback().config, target);
  return 1 + static_cast<double>(extra_bytes) /
                 std::max(static_cast<double>(weight_bytes(program.graph)), 1.0);
}

/// The thread count to tune for, and that records should be for; nothing if any will do.
std::optional<int> wanted_threads(const CompileOptions& options, ResolvedTarget& resolved) {
  if (resolved.target.gpu) return 1;
  if (options.threads) return options.threads;
  if (!resolved.devices.empty()) return resolved.devices.front()->description().default_threads;
  if (options.tune || options.target == "host") return resolved.target.cores;
  return std::nullopt;
}

bool still_works(const Proof& proof, Device& device) {
  try {
    proof.run_on(device);
    return true;
  } catch (const DeviceFailure&) {
    return false;
  }
}

/// Fills the log.
void tune_program(std::span<const ModelVariant> variants, const TaskGraph& program, int64_t budget,
                  ResolvedTarget& resolved, int threads, const CompileOptions& options,
                  Console& console) {
  // A shorter tuning would spend most of its time on building the whole model.
  constexpr double kLeastSecondsForFinalRound = 10;
  constexpr double kShareOfFinalRound = 0.1;
  const Target& target = resolved.target;
  std::vector<Workload> workloads = find_workloads(program, target, threads);
  share_weight_budget(workloads, budget);
  pack_shared_weights_alike(workloads, target);
  if (options.shard.count > 1) workloads = take_shard(std::move(workloads), options.shard);
  if (resolved.devices.empty()) {
    resolved.log.check_writable();
    return estimate(workloads, target, threads, options.tune_seconds, resolved.log, console);
  }

  add_candidates_for_real_registers(workloads, target, threads);
  const bool has_final_round = options.tune_seconds >= kLeastSecondsForFinalRound &&
                               options.shard.count == 1 &&
                               !resolved.devices.front()->processor(target.backend()).is_simulated;
  const double final_seconds =
      has_final_round ? std::min(kShareOfFinalRound * options.tune_seconds, 30.0) : 0;
  const Proof proof(target);
  const TuningSettings settings{.build =
                                    [&](const Task& task, std::span<const Config> configs) {
                                      return build_task_artifact(task, configs, target);
                                    },
                                .prove = [&](Device& device) { proof.run_on(device); },
                                .threads = threads,
                                .model_weight_bytes = weight_bytes(program.graph),
                                .budget_seconds = options.tune_seconds - final_seconds};
  keep_working_devices(resolved.devices, settings.prove, console);
  resolved.log.check_writable();
  std::vector<Device*> devices;
  for (const std::unique_ptr<Device>& device : resolved.devices) devices.push_back(device.get());
  tune(workloads, target, devices, settings, resolved.log, console);
  if (has_final_round) {
    const auto working =
        std::ranges::find_if(devices, [&](Device* device) { return still_works(proof, *device); });
    if (working != devices.end())  // The other half of its time goes on building.
      run_final_round(variants, workloads, target, **working, threads, final_seconds / 2,
                      resolved.log, console);
  }
  resolved.devices.clear();
  // The artifact is to be what a later build from this log gives, also after another tuner's work.
  resolved.log.reload();
}

}  // namespace

TaskGraph optimize(Graph graph, const Target& target, StageLog& stages,
                   const PrecisionOptions& precision, std::vector<UnfitWeights>* unfit) {
  const auto run = [&](std::string_view name, const auto& pass) {
    pass(graph);
    remove_dead_code(graph);
    stages.finished(name, graph);
  };
  run("remove-dead-code", remove_dead_code);
  run("widen-halves", widen_halves);
  run("lower-quantization", [&](Graph& changed) { lower_quantization(changed, target); });
  run("fold-constants", fold_constants);
  run("merge-common-subexpressions", merge_common_subexpressions);
  run("fold-padding", fold_padding);
  run("fold-batch-norm", fold_batch_norm);
  run("choose-layouts", [&](Graph& changed) {
    choose_layouts(changed, target, image_storage_type(changed, precision));
  });
  run("chain-moves", chain_moves);
  run("make-views", [&](Graph& changed) { make_views(changed, target); });

  TaskGraph program = fuse_tasks(std::move(graph));
  if (!target.gpu) join_row_tasks(program);
  stages.finished("fuse-tasks", program);
  const std::vector<UnfitWeights> kept = store_halves(program, target, precision);
  // Only now, so that the convolutions within keep their Float16 factors.
  if (!target.gpu) join_line_tasks(program);
  stages.finished("store-halves", program);
  if (unfit != nullptr) std::ranges::copy(kept, std::back_inserter(*unfit));
  return program;
}

runtime::Artifact compile(const CompileOptions& options, Console& console) {
  // A model that cannot be compiled is refused before a board is woken.
  std::optional<Graph> first_graph;
  if (!options.devices.empty()) first_graph = import_onnx(options.model, options.imports.at(0));
  ResolvedTarget resolved = resolve_target(options, console);
  const Target& target = resolved.target;
  if (!options.tune) resolved.devices.clear();
  throw_if_interrupted();
  StageLog stages(options.dump_folder);

  // The fallbacks depend on the flags and the target alone, so that a build with the device
  // unplugged gives the same bytes.
  const int fallback_threads = options.threads.value_or(target.cores);
  std::optional<double> max_size = options.max_size;

  std::vector<ModelVariant> variants;
  uint64_t imported_bytes = 0;
  std::vector<std::string> node_names;
  std::vector<UnfitWeights> unfit;
  for (const ImportOptions& import : options.imports) {
    Graph graph =
        first_graph ? *std::exchange(first_graph, {}) : import_onnx(options.model, import);
    stages.finished("import", graph);
    imported_bytes = weight_bytes(graph);
    if (!max_size && options.precision.precision == Precision::Fp16)
      max_size = growth_in_fp32(graph, target, fallback_threads);
    gather_node_names(graph, node_names);
    const std::string hash = hash_of_model(graph);
    variants.push_back({optimize(std::move(graph), target, stages, options.precision, &unfit),
                        import.dimensions, hash});
    share_constants(variants);
  }
  check_kept_patterns(options.precision, std::move(node_names));
  warn_of_unfit_weights(unfit, console);
  const TaskGraph program = all_tasks(variants);
  const int64_t budget =
      weight_budget(program, imported_bytes, max_size.value_or(kDefaultMaxSize), variants.size());

  const std::optional<int> threads = wanted_threads(options, resolved);
  if (options.tune) tune_program(variants, program, budget, resolved, *threads, options, console);

  std::vector<Workload> workloads = find_workloads(program, target, fallback_threads);
  share_weight_budget(workloads, budget);
  pack_shared_weights_alike(workloads, target);
  const std::vector<Selection> selections =
      select_configs(workloads, target, resolved.log,
                     {threads, options.strict, options.tuning_command, budget}, console);
  runtime::Artifact artifact = build_artifact(variants, workloads, selections, target, stages);
  record_precision(options.precision, program.graph, artifact.manifest, console);
  return artifact;
}

}  // namespace onnxc
