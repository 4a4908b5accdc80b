#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "ir/graph_builder.h"

namespace onnxc {

/// Rebuilds a graph node by node, for rules that look through several Maps at once. Its expressions
/// are formulas: they name tensors by ValueId, and coordinates by the `axis_symbols` of some shape.
class Rewriter {
 public:
  /// Gives the value that replaces the node's output, or nothing to keep the node. The node's
  /// inputs have been replaced already, and new nodes get its origin.
  using Rule = std::function<std::optional<ValueId>(const Node&)>;

  explicit Rewriter(Graph& graph) : b(graph), graph_(graph) {}

  void run(const Rule& rule);

  /// A copy, since the nodes move as more are added.
  std::optional<Node> producer(ValueId value);
  /// Whether several nodes, or the graph's caller, read it.
  bool is_shared(ValueId value) const { return shared_.contains(value); }

  /// `value` at its own coordinates.
  Expr read(ValueId value) const;
  /// The body of a Map.
  Expr formula(const Node& map) const;
  /// A Map of that body; or the very tensor that the formula reads, if it is no more than that.
  ValueId materialize(const Shape& shape, const Expr& formula);

  /// If `formula` reads what Maps and Reshapes make, how the last of them computes that element.
  /// Mere moves are looked through. The origins of those nodes are added to `passed`.
  Expr unfolded(Expr formula, std::vector<Origin>& passed);

  /// Whether all that it reads is constant.
  bool is_known(const Expr& formula) const;
  /// The values of a known formula over the shape whose coordinates it is in.
  Tensor tabulate(const Expr& formula, const Shape& shape) const;
  /// Whether it is known, and all its values pass the test.
  bool is_always(const Expr& formula, const std::function<bool(double)>& test) const;
  /// A read of its values from a new constant, if it is known and that is no larger than the
  /// constants that it reads; else the formula itself.
  Expr precomputed(const Expr& formula);

  GraphBuilder b;

 private:
  /// Over just the axes that it depends on, or [1] if there are none.
  Tensor tabulate(const Expr& formula) const;

  Graph& graph_;
  std::set<ValueId> shared_;
  /// Places among the nodes, for as many of them as have been indexed.
  std::map<ValueId, size_t> producers_;
};

/// The axes that a formula depends on, by ascending id.
std::vector<Expr> axes_of(const Expr& formula);

/// `formula` with `at[i]` in place of axis `i`.
Expr at_coordinates(const Expr& formula, const Coordinates& at);

/// The tensor that an Element of a formula reads.
inline ValueId source_of(const Expr& element) {
  return static_cast<ValueId>(element.as<Element>()->input);
}

}  // namespace onnxc
