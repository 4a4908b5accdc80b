#pragma once

// These functions describe a model's inputs, outputs and states in its variant, and tie their open
// axes to the plan's registers.

#include "driver/artifact/plan_builder.h"
#include "runtime/format/manifest.h"

namespace onnxc {

/// Adds the graph's inputs and states to the variant. Their axes give the graph's symbols their
/// registers, and the prologue refuses shapes that contradict each other. The caller gives each
/// state its arenas.
void add_inputs_and_states(const Graph& graph, PlanBuilder& plan, runtime::Variant& variant);

/// Adds the graph's outputs, and each state's next shape, once all steps have been written.
void add_outputs(const Graph& graph, PlanBuilder& plan, runtime::Variant& variant);

/// Returns the largest value of `extent`, if the user has declared the range of each of its
/// symbols.
std::optional<int64_t> declared_maximum(const Extent& extent);

}  // namespace onnxc
