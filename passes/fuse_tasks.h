#pragma once

#include "ir/task.h"

namespace onnxc {

/// Groups the nodes into tasks. A node joins the task of its readers if nothing else needs its
/// result and computing it there repeats no arithmetic. The pass needs views made and dead code
/// removed.
TaskGraph fuse_tasks(Graph graph);

}  // namespace onnxc
