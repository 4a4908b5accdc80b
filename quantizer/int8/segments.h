#pragma once

// The quantiser must see and change the tensors between layers, so it runs a model in segments,
// each of which is compiled by itself.

#include <map>
#include <set>

#include "quantizer/samples.h"

namespace onnxc {

/// Activations are what one sample's run holds between two segments.
struct Activations {
  std::map<ValueId, Tensor> tensors;
  SizeValues sizes;

  static Activations at_start(const Graph& graph, const std::vector<Tensor>& inputs);
  int64_t bytes() const;
};

/// A Segment is a run of consecutive nodes. Its ValueIds are those of the whole graph.
class Segment {
 public:
  /// Cuts the graph before each node in `cuts`, which ascend. The first segment holds the nodes
  /// before the first cut, and may be empty. The `watched` values are never dropped.
  static std::vector<Segment> cut(const Graph& graph, const std::vector<size_t>& cuts,
                                  const std::set<ValueId>& watched);

  /// Returns the segment as a graph of its own, without outputs if there is nothing to compute.
  const Graph& graph() const { return graph_; }
  /// Runs a program with the inputs and outputs of `graph()`, and drops what no later segment
  /// reads.
  void run(const Program& program, Activations& activations) const;

 private:
  /// After its tensors the graph takes an empty one of the shape [0, n] for each size n that it
  /// needs, and gives one for each size that it defines.
  Graph graph_;
  std::vector<ValueId> inputs_;
  std::vector<int> needed_sizes_;
  std::vector<ValueId> outputs_;
  std::vector<int> defined_sizes_;
  std::vector<ValueId> last_read_;
};

}  // namespace onnxc
