#pragma once

// The reference evaluator defines the meaning of a graph, in plain loops. Constant folding computes
// with it, and the tuner and the tests check generated code against it, so it shares no code with
// the templates and emitters. It ignores layouts, and sums floats in double.

#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// Computes the outputs of one node of `graph` from the tensors that it reads. The node has no open
/// sizes, and is no control node.
std::vector<Tensor> evaluate(const Graph& graph, const Node& node,
                             const std::vector<Tensor>& inputs);

/// A run throws FailedCheck, and gives no outputs, if an index is out of range.
class FailedCheck : public UserError {
 public:
  FailedCheck(const IndexCheck& failed, int64_t index)
      : UserError("the value {} is out of range: {}", index, failed.rule),
        findings(failed.findings) {}

  ValueId findings;
};

/// Throws FailedCheck if `findings`, which the check computed, hold a bad index.
void require_no_findings(const IndexCheck& index_check, const Tensor& findings);

/// Computes the graph's outputs from one tensor for each of its inputs. It may throw FailedCheck,
/// or UserError if the sizes break a requirement.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs);
/// Evaluates a graph whose inputs do not tell all of its sizes, such as a task's body.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs,
                             const SizeValues& sizes);

}  // namespace onnxc
