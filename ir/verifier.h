#pragma once

// Each verifier throws an InternalError that names the node or kernel if the IR breaks a rule that
// its header states.

#include "ir/graph.h"
#include "ir/kernel.h"
#include "ir/task.h"

namespace onnxc {

void verify(const Graph& graph);
void verify(const TaskGraph& program);
void verify(const Kernel& kernel);

}  // namespace onnxc
