#pragma once

#include <set>

#include "ir/task.h"

namespace onnxc {

/// What fused kernels ask of the tasks that they are made from.
struct FusionRules {
  /// Each of these values is computed by the product that reads it.
  std::set<ValueId> loaders;
  /// These are the results of attentions' nodes. Their tasks take no other heavy node.
  std::set<ValueId> in_attention;
};

/// Groups the nodes into tasks. A node joins the task of its readers if nothing else needs its
/// result and computing it there repeats no arithmetic. The pass needs views made and dead code
/// removed.
TaskGraph fuse_tasks(Graph graph, const FusionRules& rules = {});

}  // namespace onnxc
