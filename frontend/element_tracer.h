#pragma once

#include <functional>

#include "ir/graph.h"

namespace onnxc {

class KnownValues;

/// An ElementTracer follows single elements of small tensors back through the nodes that compute
/// them. Its formulas name tensors by ValueId, as those of a GraphBuilder do, and read only those
/// that it cannot see through.
class ElementTracer {
 public:
  ElementTracer(const Graph& graph, const KnownValues& known) : graph_(graph), known_(known) {}

  /// Returns one element of a tensor. The coordinates must not vary.
  Expr element_of(ValueId value, Coordinates at);
  /// Returns one element of a node's output, or nothing if the node is not understood.
  std::optional<Expr> result_of(const Node& node, const Coordinates& at);

 private:
  std::optional<Expr> result_of_concat(const Node& node, int axis, Coordinates at);
  std::optional<Expr> result_of_reduce(const Node& node, const Coordinates& at);

  const Graph& graph_;
  const KnownValues& known_;
  /// The tracer looks into at most this many more nodes, which keeps its formulas short.
  int steps_left_ = 64;
};

/// This size covers any shape, list of pads or scalar.
constexpr int64_t kMostSmallElements = 64;

inline bool is_small(const Shape& shape) {
  return is_fixed(shape) && element_count(shape).fixed() <= kMostSmallElements;
}

}  // namespace onnxc
