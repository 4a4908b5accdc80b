#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "ir/graph_builder.h"

namespace onnxc {

/// Returns whether quantised tensors may be stored in `type`.
constexpr bool is_quantized(ElementType type) {
  return is_byte(type) || type == ElementType::Int16;
}

/// Only a positive, finite scale preserves the order of what it multiplies, and can be folded.
inline bool is_usual_scale(double scale) { return scale > 0 && std::isfinite(scale); }

/// A Rewriter rebuilds a graph node by node, for rules that look through several nodes at once. Its
/// expressions are formulas, which name tensors by ValueId and coordinates by the `axis_symbols` of
/// some shape.
class Rewriter {
 public:
  /// A Rule returns the value that replaces the node's output, or nothing to keep the node. The
  /// node's inputs have been replaced already, and new nodes get its origin.
  using Rule = std::function<std::optional<ValueId>(const Node&)>;

  explicit Rewriter(Graph& graph) : b(graph), graph_(graph) {}

  void run(const Rule& rule);

  /// Returns a copy of the value's producer, since nodes move in memory as more are added.
  std::optional<Node> producer(ValueId value);
  /// Returns whether the value has several readers or is a result of the graph.
  bool is_shared(ValueId value) const { return shared_.contains(value); }

  /// Returns the formula that reads `value` at its own coordinates.
  Expr read(ValueId value) const;
  /// Returns the output element of a Map, Quantize or Dequantize, at the output's own coordinates.
  Expr formula(const Node& node) const;
  /// Returns the operands of a Quantize or Dequantize, at the output's own coordinates.
  QuantizedElement quantized_element(const Node& node) const;
  /// Adds a Map with the formula as its body. If the formula only reads a tensor, returns that
  /// tensor.
  ValueId materialize(const Shape& shape, const Expr& formula);

  /// If `formula` reads the output of a Map, returns that Map's formula for the element. It looks
  /// through moves and Reshapes, and adds the origins of all these nodes to `passed`.
  Expr unfolded(Expr formula, std::vector<Origin>& passed);
  /// If `formula` reads the output of a Dequantize, returns that element's operands, and adds the
  /// node's origin to `passed`.
  std::optional<QuantizedElement> dequantized(const Expr& formula, std::vector<Origin>& passed);

  /// Returns whether the formula reads only constants.
  bool is_known(const Expr& formula) const;
  /// Evaluates a known formula at every point of the shape that its coordinates refer to.
  Tensor tabulate(const Expr& formula, const Shape& shape) const;
  /// Returns whether the formula is known and all its values pass the test.
  bool is_always(const Expr& formula, const std::function<bool(double)>& test) const;
  bool is_zero(const Expr& formula) const {
    return is_always(formula, [](double value) { return value == 0; });
  }
  /// Returns a tensor of the formula's values that broadcasts to `shape`, for use as a scale or a
  /// zero point. The tensor is a constant if the formula is known.
  ValueId parameter(const Shape& shape, const Expr& formula);
  /// Replaces a known formula by a read of a new constant, unless that would be larger than the
  /// constants that the formula reads. Any other formula is returned unchanged.
  Expr precomputed(const Expr& formula);

  GraphBuilder b;

 private:
  /// Evaluates a known formula over just the axes that it depends on, or over [1] if there are
  /// none.
  Tensor tabulate(const Expr& formula) const;

  ElementReader reader() const {
    return [this](ValueId value, const Coordinates& at) { return b.read(value, at); };
  }

  Graph& graph_;
  std::set<ValueId> shared_;
  /// This maps values to the indices of their producers, among the first `indexed_nodes_` nodes.
  std::map<ValueId, size_t> producers_;
  size_t indexed_nodes_ = 0;
};

/// Returns the origin of a node that does the work of `passed` (latest first) and then of `origin`.
Origin merged_origin(const std::vector<Origin>& passed, const Origin& origin);

/// Returns the axis symbols that a formula depends on, by ascending id.
std::vector<Expr> axes_of(const Expr& formula);

/// Returns `formula` with `at[i]` substituted for axis `i`.
Expr at_coordinates(const Expr& formula, const Coordinates& at);

/// Returns the tensor that an Element of a formula reads.
inline ValueId source_of(const Expr& element) {
  return static_cast<ValueId>(element.as<Element>()->input);
}

}  // namespace onnxc
