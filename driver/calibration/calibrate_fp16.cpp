#include "driver/calibration/calibrate_fp16.h"

#include <algorithm>

#include "driver/calibration/host_programs.h"
#include "driver/calibration/measure_peaks.h"
#include "driver/calibration/subject.h"
#include "driver/pipeline.h"
#include "support/quote.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

/// Inputs that the samples do not foresee may make a tensor this many times larger.
constexpr double kHalfHeadroom = 4;

bool has_float16(const Graph& graph) {
  const auto is_half = [&](ValueId id) { return graph.type(id).element == ElementType::Float16; };
  return std::ranges::any_of(graph.value_ids(), is_half) ||
         std::ranges::any_of(graph.nodes, [](const Node& node) {
           return std::ranges::any_of(subgraphs_of(node),
                                      [](const SharedGraph& inner) { return has_float16(*inner); });
         });
}

/// Gives each value its peak, and the ONNX node that computes it. The copies and roundings that
/// passes add have no node, and take both from their input.
PerValue<Peaks::const_iterator> find_large_values(const Graph& graph, const Peaks& large) {
  PerValue<Peaks::const_iterator> found(graph.values.size(), large.end());
  for (const Node& node : graph.nodes) {
    auto peak = large.end();
    for (const std::string& name : node.origin.onnx_nodes)
      if (large.contains(name)) peak = large.find(name);
    for (const ValueId input : node.inputs)
      if (node.origin.onnx_nodes.empty() && found[input] != large.end()) peak = found[input];
    for (const ValueId output : node.outputs) found[output] = peak;
  }
  return found;
}

/// Adds to `culprits` a node to keep for each large tensor that is Float16: the one that computes
/// it, or if that is kept already, those that read its copy.
void find_overflows(const TaskGraph& program, const Peaks& large, const Peaks& kept,
                    Peaks& culprits) {
  const Graph& graph = program.graph;
  const PerValue<Peaks::const_iterator> peaks = find_large_values(graph, large);
  for (const Node& reader : graph.nodes) {
    for (const ValueId value : reader.inputs) {
      if (peaks[value] == large.end() || graph.type(value).element != ElementType::Float16)
        continue;
      const auto& [producer, peak] = *peaks[value];
      if (!kept.contains(producer)) {
        culprits.emplace(producer, peak);
      } else if (!reader.origin.onnx_nodes.empty()) {
        culprits.emplace(reader.origin.onnx_nodes.back(), peak);
      }
    }
  }
  for (const Task& task : program.tasks)
    for (const TaskGraph& subprogram : task.subprograms)
      find_overflows(subprogram, large, kept, culprits);
}

/// Whether a tensor is stored at all, and in which type, shows only after the passes. So they run
/// until they leave no large tensor in Float16.
void keep_overflowing(const Graph& graph, const Target& target, PrecisionOptions precision,
                      const Peaks& large, Peaks& kept) {
  const size_t users_patterns = precision.keep_fp32.size();
  for (size_t known = SIZE_MAX; std::exchange(known, kept.size()) != kept.size();) {
    precision.keep_fp32.resize(users_patterns);
    for (const auto& [name, peak] : kept) precision.keep_fp32.push_back(name);
    StepLog steps;
    Peaks culprits;
    find_overflows(optimize(graph, target, steps, precision), large, kept, culprits);
    kept.merge(culprits);
  }
}

/// The model's own type for an output cannot be changed.
void warn_of_large_outputs(const Graph& graph, const Peaks& large, Console& console) {
  const PerValue<Peaks::const_iterator> peaks = find_large_values(graph, large);
  for (const Port& output : graph.outputs)
    if (graph.type(output.value).element == ElementType::Float16 &&
        peaks[output.value] != large.end() && peaks[output.value]->second > kLargestHalf)
      console.warn(
          fmt::format("the output {} is float16 in the model, and would reach {:.3g} on the "
                      "samples; export the "
                      "model with that output in float32",
                      quote(output.name), peaks[output.value]->second));
}

}  // namespace

std::vector<LayerCost> calibrate_fp16(const CompileOptions& options, const Target& target,
                                      Console& console) {
  if (options.precision.precision != Precision::Fp16 &&
      !has_float16(import_onnx(options.model, options.imports.front())))
    throw WrongCall("--calibrate needs a precision to calibrate; add --precision int8 or fp16");
  const Subject subject = find_subject(options, console);
  Peaks large =
      measure_peaks(subject.graph, subject.samples, host_programs(options.local_device), console);
  std::erase_if(large,
                [](const auto& peak) { return peak.second * kHalfHeadroom <= kLargestHalf; });
  warn_of_large_outputs(subject.graph, large, console);

  Peaks kept;
  for (size_t i = 0; i < options.imports.size() && !large.empty(); ++i) {
    Graph graph = import_onnx(options.model, options.imports[i]);
    if (!options.states.empty()) bind_states(graph, options.states);
    keep_overflowing(graph, target, options.precision, large, kept);
  }
  const std::string samples = counted(subject.samples.size(), "sample");
  console.say(kept.empty() ? fmt::format("fp16: no layer comes near overflowing on {}", samples)
                           : fmt::format("fp16: keeping {} in fp32, which on {} would overflow or "
                                         "come near to it",
                                         counted(kept.size(), "node"), samples));
  std::vector<LayerCost> costs;
  for (const auto& [name, peak] : kept) {
    costs.push_back({.node = name, .kept_because = fmt::format("its values reach {:.3g}", peak)});
    console.say(fmt::format("  {}: {}", quote(name), costs.back().kept_because));
  }
  return costs;
}

}  // namespace onnxc
