#pragma once

#include "ir/target.h"
#include "passes/fuse_tasks.h"

namespace onnxc {

/// Lets a GPU's products load their factors where they lie, so that a transpose or a split into
/// heads needs no launch. The moves, Reshapes and constant scales that lead to a factor become one
/// Map, its *loader*, if nothing else needs them and the product can still load whole vectors. The
/// Reshapes within an attention become Maps too, so that it can be one task. The pass needs layouts
/// chosen, and leaves dead nodes behind.
void fold_moves_into_products(Graph& graph, const Target& target);

/// Finds the loaders and the attentions for `fuse_tasks`. A CPU packs its factors, so its only
/// loaders quantise a left factor, or transpose a large right one for a few rows.
FusionRules find_fusion_rules(const Graph& graph, const Target& target);

}  // namespace onnxc
