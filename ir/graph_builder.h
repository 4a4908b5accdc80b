#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// Appends values and nodes to a graph. It throws UserError for a tensor or a node that is too
/// large. Callers check all else that a user can get wrong.
///
///     ValueId transposed = b.map({columns, rows}, [&](const Coordinates& at) {
///       return b.read(matrix, {at[1], at[0]});
///     });
class GraphBuilder {
 public:
  using Formula = std::function<Expr(const Coordinates& at)>;
  using ReducedFormula = std::function<Expr(const Coordinates& at, const Coordinates& over)>;
  using ElementwiseFormula = std::function<Expr(const std::vector<Expr>& elements)>;
  using StepFormula = std::function<std::vector<Recurrence::Phase>(const StepSymbols&)>;

  explicit GraphBuilder(Graph& graph) : graph_(graph) {}

  const Graph& graph() const { return graph_; }
  /// By value, since adding to the graph moves its values.
  TensorType type(ValueId value) const { return graph_.type(value); }
  Shape shape(ValueId value) const { return graph_.shape(value); }

  /// Given to the nodes that are added from now on.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  void set_label(std::string label) { origin_.label = std::move(label); }

  ValueId input(std::string name, TensorType type);
  void output(std::string name, ValueId value);
  ValueId constant(Tensor tensor);

  /// An element of `value`, for use within a formula. A constant of rank 0 becomes a literal.
  Expr read(ValueId value, Coordinates at) const;

  ValueId map(Shape shape, const Formula& formula);
  /// A Map over `operands`, which are broadcast together. Throws UserError if they cannot be.
  ValueId elementwise(const std::vector<ValueId>& operands, const ElementwiseFormula& formula);
  ValueId copy(ValueId value, Layout layout = {});
  ValueId reduce(Combiner combiner, Shape shape, Shape extents, const ReducedFormula& formula);
  ValueId pool(ValueId image, Pool pool, const Shape& output_extents);
  ValueId conv(ValueId image, ValueId weights, Conv conv, const Shape& output_extents);
  /// Throws UserError if the batch axes cannot be broadcast.
  ValueId matmul(ValueId lhs, ValueId rhs);
  ValueId reshape(ValueId value, Shape shape);
  ValueId concat(const std::vector<ValueId>& parts, int axis);

  // These three take tensors of any rank, whose lines run along `axis`.
  ValueId scan(ValueId value, int axis, Combiner combiner);
  /// The places of the first `count` elements.
  ValueId sort(ValueId value, int axis, Sort sort, int64_t count);
  /// The places have the updates' shape, or end at `axis` if one serves all the later axes.
  ValueId scatter(ValueId data, ValueId places, ValueId updates, int axis, Scatter scatter);
  ValueId recurrence(ValueId first_state, ValueId matrices, int64_t steps,
                     const StepFormula& formula);

  /// Any node, with inputs and type as they are given.
  ValueId add(Primitive primitive, std::vector<ValueId> inputs, TensorType type);

 private:
  ValueId as_lines(ValueId value, int axis);
  TensorType image_type(ValueId image, int64_t channels, const Shape& extents) const;

  Graph& graph_;
  Origin origin_;
};

/// The body of a Map or Reduce as a formula, at the output's coordinates followed by the reduced
/// ones. `read` gives the elements of the node's inputs.
Expr formula_at(const Node& node, const Coordinates& axes,
                const std::function<Expr(ValueId, const Coordinates&)>& read);

/// The formula of a Concat, as a Map would state it.
Expr concatenated_element(const GraphBuilder& b, const std::vector<ValueId>& parts, int axis,
                          const Coordinates& at);

}  // namespace onnxc
