#pragma once

#include <filesystem>
#include <vector>

#include "driver/artifact/loaded_model.h"
#include "frontend/bind_states.h"
#include "ir/graph.h"
#include "support/console.h"

namespace onnxc {

/// Imports the model that the artifact's selected variant was compiled from. Throws UserError if it
/// is another. The graph has no states: their inputs and outputs are ordinary ones.
Graph import_source(const LoadedModel& artifact, const std::filesystem::path& model,
                    Console& console);

struct FloatModel {
  Graph graph;
  /// If not, the artifact is of a model with the same inputs and outputs, as a quantised copy is.
  bool is_own_source = true;
};

/// Works like `import_source`, but if `may_differ`, also takes a model with other nodes or weights.
FloatModel import_float_model(const LoadedModel& artifact, const std::filesystem::path& model,
                              bool may_differ, Console& console);

std::vector<StateRule> state_rules_of(const runtime::Variant& variant);

/// Returns the graph with its inputs and outputs in the order of `LoadedModel::run`, where those of
/// the states come last.
Graph with_ports_of(const runtime::Variant& variant, Graph source);

/// Returns the input shapes at which to check a graph: the typical ones, and if any is open, also
/// small ones and some just above the typical, which leave tails. All meet the graph's
/// requirements.
std::vector<RunShapes> shapes_to_verify(const Graph& graph);

}  // namespace onnxc
