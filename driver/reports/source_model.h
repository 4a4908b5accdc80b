#pragma once

#include <filesystem>
#include <vector>

#include "driver/artifact/loaded_model.h"
#include "ir/graph.h"
#include "support/console.h"

namespace onnxc {

/// Imports the model that the artifact's selected variant was compiled from. Throws UserError if it
/// is another. The graph has no states: their inputs and outputs are ordinary ones.
Graph import_source(const LoadedModel& artifact, const std::filesystem::path& model,
                    Console& console);

/// Returns the graph with its inputs and outputs in the order of `LoadedModel::run`, where those of
/// the states come last.
Graph with_ports_of(const runtime::Variant& variant, Graph source);

/// Returns the input shapes at which to check a graph: the typical ones, and if any is open, also
/// small ones and some just above the typical, which leave tails. All meet the graph's
/// requirements.
std::vector<RunShapes> shapes_to_verify(const Graph& graph);

}  // namespace onnxc
