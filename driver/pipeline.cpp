#include "driver/pipeline.h"

#include <algorithm>

#include "driver/artifact/build_artifact.h"
#include "driver/artifact/recorded_options.h"
#include "driver/calibration/calibrate_fp16.h"
#include "driver/calibration/calibrate_int8.h"
#include "driver/precision_flags.h"
#include "driver/tuning/resolve_target.h"
#include "driver/tuning/tune_model.h"
#include "frontend/seed_input.h"
#include "ir/sizes.h"
#include "passes/choose_layouts.h"
#include "passes/compute_picked_rows.h"
#include "passes/copies/fill_in_scatters.h"
#include "passes/copies/merge_channel_shuffles.h"
#include "passes/copies/nest_concats.h"
#include "passes/copies/simplify_moves.h"
#include "passes/decoding/branch_on_single_query.h"
#include "passes/decoding/pack_exact_weights.h"
#include "passes/decoding/scatter_in_place.h"
#include "passes/decoding/tie_embeddings.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/fold_moves_into_products.h"
#include "passes/fold_padding.h"
#include "passes/fuse_tasks.h"
#include "passes/hoist_row_moves.h"
#include "passes/inline_maps.h"
#include "passes/join_tasks.h"
#include "passes/keep_convs_direct.h"
#include "passes/localize_sizes.h"
#include "passes/make_views.h"
#include "passes/mark_sparse_products.h"
#include "passes/merge_common_subexpressions.h"
#include "passes/merge_scales.h"
#include "passes/orient_attention.h"
#include "passes/quantized/fold_scales.h"
#include "passes/quantized/hoist_quantizers.h"
#include "passes/quantized/keep_weights_packed.h"
#include "passes/quantized/lower_quantization.h"
#include "passes/quantized/merge_affine_maps.h"
#include "passes/quantized/round_activations.h"
#include "passes/quantized/tabulate_activations.h"
#include "passes/quantized/use_integer_products.h"
#include "passes/recompute_masks.h"
#include "passes/remove_dead_code.h"
#include "passes/repeat_shared_moves.h"
#include "passes/round_factors.h"
#include "passes/shrink_pointwise_convs.h"
#include "passes/siblings/merge_siblings.h"
#include "passes/split_attention.h"
#include "passes/turn_reshapes_into_moves.h"
#include "passes/turn_scatters_into_gathers.h"
#include "passes/widen_halves.h"
#include "quantizer/weight_blocks.h"
#include "tuner/select_configs.h"
#include "tuner/weight_budget.h"

namespace onnxc {
namespace {

/// This is what the passes make of a model.
struct OptimizedModel {
  std::vector<ModelVariant> variants;
  /// Packing may make the variants' weights grow by this many bytes.
  int64_t weight_budget = 0;
  /// This is what the quantiser found, if one has run.
  std::vector<LayerCost> costs;
  bool allows_rounding = false;  ///< The model lets some product round its activations.
};

using Importer = std::function<Graph(const ImportOptions&)>;

/// Passes may leave dead nodes behind, and may assume that they are given none.
void run_pass(std::string_view name, const std::function<void(Graph&)>& pass, Graph& graph,
              StepLog& steps) {
  pass(graph);
  remove_dead_code(graph);
  steps.finished(name, graph);
}

/// Limits Winograd's weight growth in fp16 to what the fp32 build uses, so that the fp16 artifact
/// is half as large.
double default_max_size(const Graph& imported, Precision precision, const Target& target,
                        int threads) {
  if (precision != Precision::Fp16) return kDefaultMaxSize;
  StepLog steps;
  return untuned_growth(optimize(imported, target, steps, {Precision::Fp32}),
                        weight_bytes(imported), target, threads);
}

/// All variants must have the same inputs, although a size may decide a branch that alone draws
/// random numbers.
void share_random_seed(std::vector<ModelVariant>& variants) {
  const auto has_seed = [](const ModelVariant& variant) {
    return has_seed_input(variant.program.graph);
  };
  if (std::ranges::none_of(variants, has_seed)) return;
  for (ModelVariant& variant : variants) {
    GraphBuilder b(variant.program.graph);
    if (!has_seed(variant)) add_seed_input(b);
  }
}

/// Imports and optimises one variant after another. The first may have been imported already.
OptimizedModel optimize_variants(std::optional<Graph> first_graph, const Importer& import_variant,
                                 const CompileOptions& options, const Target& target, int threads,
                                 StepLog& steps, Console& console) {
  std::vector<ModelVariant> variants;
  std::optional<double> max_size = options.max_size;
  uint64_t imported_bytes = 0;
  std::vector<std::string> node_names;
  std::vector<UnfitWeights> unfit;
  WeightReport quantized;
  bool allows_rounding = false;
  std::optional<Calibration> int8;
  if (options.precision.precision == Precision::Int8)
    int8 = calibrate_int8(options, target, console);
  for (const ImportOptions& import : options.imports) {
    Graph graph = first_graph ? *std::exchange(first_graph, {}) : import_variant(import);
    steps.finished("import", graph);
    imported_bytes = weight_bytes(graph);
    if (!max_size) max_size = default_max_size(graph, options.precision.precision, target, threads);
    gather_node_names(graph, node_names);
    allows_rounding |= allows_rounded_activations(graph);
    const std::string hash = hash_of_model(graph);
    const std::string recorded = record_options(import, graph, !options.states.empty());
    if (int8) {
      run_pass(
          "quantize",
          [&](Graph& changed) { quantize_to_int8(changed, *int8, target, options.precision); },
          graph, steps);
      imported_bytes = weight_bytes(graph);
    }
    if (!options.states.empty())
      run_pass(
          "bind-states", [&](Graph& changed) { bind_states(changed, options.states); }, graph,
          steps);
    variants.push_back(
        {optimize(std::move(graph), target, steps, options.precision, &unfit, &quantized),
         import.dimensions, hash, recorded});
    share_constants(variants);
  }
  share_random_seed(variants);
  check_kept_patterns(options.precision, std::move(node_names));
  warn_of_unfit_weights(unfit, console);
  if (options.precision.precision == Precision::Int4) console.say(quantized.summary());
  const int64_t budget =
      weight_budget(variants.at(0).program, imported_bytes, max_size.value(), variants.size());
  return {std::move(variants), budget, int8 ? int8->costs : quantized.costs, allows_rounding};
}

/// Returns a subgraph of a control task, which knows the captured values that have become
/// constants, so that it can fold and pack them.
Graph with_captured_constants(Graph subgraph, const Task& task) {
  const Node& node = task.body.nodes.front();
  for (size_t i = node.is<While>() ? node.as<While>()->carried : 0; i < node.inputs.size(); ++i) {
    Value& captured = subgraph.values[subgraph.inputs[i].value];
    if (const std::optional<Tensor>& constant = task.body.values[node.inputs[i]].constant)
      captured.constant = constant->reshaped(captured.type.shape);
  }
  remove_dead_code(subgraph);
  return subgraph;
}

/// Runs the passes that each branch and loop body goes through by itself.
TaskGraph make_tasks(Graph graph, const Target& target, StepLog& steps,
                     const PrecisionOptions& precision, std::vector<UnfitWeights>* unfit,
                     ResultsGo results) {
  const auto run = [&](std::string_view name, const auto& pass) {
    run_pass(name, pass, graph, steps);
  };
  run("widen-halves", widen_halves);
  run("keep-weights-packed", keep_weights_packed);
  if (std::ranges::any_of(graph.nodes, &Node::is_quantization)) {
    run("fold-constants", fold_constants);
    run("merge-common-subexpressions", merge_common_subexpressions);
    run("use-integer-products", [&](Graph& changed) { use_integer_products(changed, target); });
    run("hoist-quantizers", hoist_quantizers);
    run("tabulate-activations", tabulate_activations);
    run("fold-scales", fold_scales);
    run("lower-quantization", lower_quantization);
    run("keep-quantized-weights-packed", keep_weights_packed);
  }
  run("fold-constants", fold_constants);
  run("turn-scatters-into-gathers", turn_scatters_into_gathers);
  run("merge-common-subexpressions", merge_common_subexpressions);
  if (std::ranges::any_of(graph.nodes, may_round_activations))
    run("round-activations",
        [&](Graph& changed) { round_activations(changed, target, precision); });
  run("fold-padding", fold_padding);
  run("keep-convs-direct", [&](Graph& changed) { keep_convs_direct(changed, results); });
  run("fold-batch-norm", fold_batch_norm);
  run("compute-picked-rows", compute_picked_rows);
  if (!target.gpu) {
    run("merge-scales", [&](Graph& changed) { merge_scales(changed, results); });
    run("shrink-pointwise-convs",
        [&](Graph& changed) { shrink_pointwise_convs(changed, results); });
    run("merge-channel-shuffles", merge_channel_shuffles);
    run("simplify-moves", simplify_moves);
  }
  run("nest-concats", nest_concats);
  run("orient-attention", [](Graph& changed) { orient_attention(changed); });
  run("recompute-masks", [](Graph& changed) { recompute_masks(changed); });
  // A GPU's passes recognise an attention and a product's loaders by their formulas.
  if (precision.precision == Precision::Int8 && !target.gpu)
    run("merge-affine-maps", merge_affine_maps);
  if (!target.gpu && !graph.states.empty())
    run("pack-exact-weights", [&](Graph& changed) { pack_exact_weights(changed, precision); });
  run("inline-single-constants", inline_single_constants);
  if (std::ranges::any_of(graph.nodes, &Node::is<Scatter>))
    run("fill-in-scatters", fill_in_scatters);
  if (target.gpu) {
    run("recompute-attention-masks", recompute_attention_masks);
    run("merge-siblings", merge_siblings);
    run("hoist-row-moves", hoist_row_moves);
  }
  if (!target.gpu) run("mark-sparse-products", mark_sparse_products);
  run("choose-layouts", [&](Graph& changed) {
    choose_layouts(changed, target, image_storage_type(changed, precision));
  });
  run("repeat-shared-moves", repeat_shared_moves);
  run("turn-reshapes-into-moves", turn_reshapes_into_moves);
  if (target.gpu)
    run("fold-moves-into-products",
        [&](Graph& changed) { fold_moves_into_products(changed, target); });

  TaskGraph program;
  const auto run_on_tasks = [&](std::string_view name, const auto& pass) {
    pass(program);
    steps.finished(name, program);
  };
  const auto fuse = [&] {
    run("make-views", [&](Graph& changed) { make_views(changed, target); });
    if (target.gpu) run("inline-light-maps", inline_light_maps);
    if (!graph.states.empty()) run("scatter-in-place", scatter_in_place);
    run_on_tasks("fuse-tasks", [&](TaskGraph& fused) {
      const FusionRules rules = find_fusion_rules(graph, target);
      fused = fuse_tasks(std::move(graph), rules);
    });
    run_on_tasks("join-row-tasks", [&](TaskGraph& changed) { join_row_tasks(changed, target); });
  };
  fuse();
  if (std::optional<Graph> split = split_attention(program)) {
    run("split-attention", [&](Graph& changed) { changed = std::move(*split); });
    fuse();
  }
  run_on_tasks("store-halves", [&](TaskGraph& changed) {
    const std::vector<UnfitWeights> kept = store_halves(changed, target, precision);
    if (unfit != nullptr) std::ranges::copy(kept, std::back_inserter(*unfit));
  });
  if (precision.precision == Precision::Tf32)
    run_on_tasks("use-tf32", [&](TaskGraph& changed) { use_tf32(changed, target, precision); });
  // Lines are joined after store-halves, so that joined convolutions keep their Float16 operands.
  if (!target.gpu)
    run_on_tasks("join-line-tasks", [](TaskGraph& changed) { join_line_tasks(changed); });
  if (target.gpu)
    run_on_tasks("join-conv-tasks", [&](TaskGraph& changed) { join_conv_tasks(changed, target); });
  if (!symbols_of(program.graph).empty()) run_on_tasks("localize-sizes", localize_sizes);
  if (std::ranges::any_of(program.tasks, &Task::is_control))
    run_on_tasks("optimize-subgraphs", [&](TaskGraph& changed) {
      StepLog undumped;
      for (Task& task : changed.tasks)
        for (const SharedGraph& subgraph : subgraphs_of(task.body.nodes.front()))
          task.subprograms.push_back(make_tasks(with_captured_constants(*subgraph, task), target,
                                                undumped, precision, unfit,
                                                ResultsGo::ToOuterGraph));
    });
  return program;
}

/// Returns the thread count to tune for and to look up records by, or nothing if any will do.
std::optional<int> wanted_threads(const CompileOptions& options, ResolvedTarget& resolved) {
  if (resolved.target.gpu) return 1;
  if (options.threads) return options.threads;
  if (!resolved.devices.empty()) return resolved.devices.front()->description().default_threads;
  if (options.tune || options.target == "host") return resolved.target.cores;
  return std::nullopt;
}

}  // namespace

TaskGraph optimize(Graph graph, const Target& target, StepLog& steps,
                   const PrecisionOptions& precision, std::vector<UnfitWeights>* unfit,
                   WeightReport* quantized) {
  run_pass("remove-dead-code", remove_dead_code, graph, steps);
  if (precision.precision == Precision::Int4) {
    const auto quantize = [&](Graph& changed) {
      WeightReport report = quantize_weights(changed, precision);
      if (quantized != nullptr) *quantized = std::move(report);
    };
    run_pass("quantize-weights", quantize, graph, steps);
  }
  if (graph.size_count > 0) {
    // A GPU's products read a cache in place anyway.
    if (!target.gpu) run_pass("branch-on-single-query", branch_on_single_query, graph, steps);
    run_pass(
        "tie-embeddings", [&](Graph& changed) { tie_embeddings(changed, target); }, graph, steps);
  }
  return make_tasks(std::move(graph), target, steps, precision, unfit, ResultsGo::ToCaller);
}

runtime::Artifact compile(CompileOptions options, Console& console) {
  std::map<std::string, std::string> metadata;
  const Importer import_variant = [&](const ImportOptions& import) {
    return import_onnx(options.model, import, &metadata);
  };
  // A model that cannot be compiled is refused before a board is woken.
  std::optional<Graph> first_graph;
  if (!options.devices.empty()) first_graph = import_variant(options.imports.at(0));
  ResolvedTarget resolved = resolve_target(options, console);
  const Target& target = resolved.target;
  if (!options.tune) resolved.devices.clear();
  throw_if_interrupted();
  StepLog steps(options.dump_folder);
  std::vector<LayerCost> overflowing;
  if (options.calibration_data && options.precision.precision != Precision::Int8)
    overflowing = calibrate_fp16(options, target, console);
  for (const LayerCost& layer : overflowing) options.precision.keep_fp32.push_back(layer.node);

  // The fallbacks depend on the flags and the target alone, so that a build with the device
  // unplugged gives the same bytes.
  const int fallback_threads = options.threads.value_or(target.cores);
  const auto [variants, budget, costs, allows_rounding] = optimize_variants(
      std::move(first_graph), import_variant, options, target, fallback_threads, steps, console);
  const TaskGraph program = all_tasks(variants);

  const std::optional<int> threads = wanted_threads(options, resolved);
  if (options.tune)
    tune_model(variants, find_workloads_within(budget, program, target, *threads), *threads,
               options, resolved, console, budget);

  const std::vector<Workload> workloads =
      find_workloads_within(budget, program, target, fallback_threads);
  const std::vector<Selection> selections =
      select_configs(workloads, target, resolved.log,
                     {threads, options.strict, options.tuning_command, budget}, console);
  runtime::Artifact artifact = build_artifact(variants, workloads, selections, target, steps);
  record_precision(options.precision, program.graph, allows_rounding, artifact.manifest, console);
  artifact.manifest.layer_costs = record_costs(overflowing.empty() ? costs : overflowing);
  for (const auto& [key, value] : metadata) artifact.manifest.metadata.push_back({key, value});
  return artifact;
}

}  // namespace onnxc
