#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/quantization.h"

namespace onnxc {

/// GraphBuilder appends values and nodes to a graph. It throws UserError for a tensor or a node
/// that is too large. Its callers must check everything else that a user can get wrong.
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
  virtual ~GraphBuilder() = default;

  const Graph& graph() const { return graph_; }
  /// These accessors return copies, because adding to the graph moves its values in memory.
  TensorType type(ValueId value) const { return graph_.type(value); }
  Shape shape(ValueId value) const { return graph_.shape(value); }

  /// Sets the origin of the nodes that are added from now on.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  void set_label(std::string label) { origin_.label = std::move(label); }

  ValueId input(std::string name, TensorType type);
  void output(std::string name, ValueId value);
  ValueId constant(Tensor tensor);

  /// Gives `symbol` an id of its own, and returns it as an extent.
  Extent new_size(SizeSymbol symbol);
  /// Returns the value of an Int64 or Bool scalar as a new size, which has the symbol's bounds.
  Extent read_size(ValueId scalar, SizeSymbol symbol);
  /// Refuses the runs in which `condition` is 0. Throws UserError if it is 0 in all.
  void require(const Extent& condition, std::vector<MessagePart> message);

  /// Returns an element of `value` for use in a formula. A constant of rank 0 becomes a literal.
  virtual Expr read(ValueId value, Coordinates at) const;

  ValueId map(Shape shape, const Formula& formula);
  /// Adds a Map over `operands`, which are broadcast together. Throws UserError if they cannot be.
  virtual ValueId elementwise(const std::vector<ValueId>& operands,
                              const ElementwiseFormula& formula);
  ValueId copy(ValueId value, Layout layout = {});
  ValueId reduce(Combiner combiner, Shape shape, Shape extents, const ReducedFormula& formula);
  ValueId pool(ValueId image, Pool pool, const Shape& output_extents);
  ValueId conv(ValueId image, ValueId weights, Conv conv, const Shape& output_extents);
  /// Throws UserError if the batch axes cannot be broadcast.
  ValueId matmul(ValueId lhs, ValueId rhs);
  /// If a size is open, a requirement may be what makes the two sizes equal.
  ValueId reshape(ValueId value, Shape shape);
  ValueId concat(const std::vector<ValueId>& parts, int axis);
  ValueId quantize(ValueId floats, const Quantization& quantization);
  ValueId dequantize(ValueId integers, const Quantization& quantization);

  struct Sorted {
    ValueId indices;
    ValueId values;
  };

  // `scan`, `sort` and `scatter` take tensors of any rank, whose lines run along `axis`.
  ValueId scan(ValueId value, int axis, Combiner combiner);
  /// Keeps the first `count` elements of each sorted line.
  Sorted sort(ValueId value, int axis, Sort sort, const Extent& count);
  /// The indices have the updates' shape, or end at `axis` if each applies to all the later axes.
  ValueId scatter(ValueId data, ValueId indices, ValueId updates, int axis, Scatter scatter);
  ValueId recurrence(ValueId first_state, ValueId matrices, const Extent& steps,
                     const StepFormula& formula);

  /// Adds a node of any primitive, with exactly the given inputs and output type.
  ValueId add(Primitive primitive, std::vector<ValueId> inputs, TensorType type);
  /// Adds a node with one output for each of `types`.
  std::vector<ValueId> add_with_outputs(Primitive primitive, std::vector<ValueId> inputs,
                                        std::vector<TensorType> types);

  // `rebuild` and `inherit_precision` serve passes that replace nodes.

  /// Adds a Reduce with the combiner and extents of `original` if that is a Reduce, and else a Map.
  ValueId rebuild(const Node& original, Shape shape, const ReducedFormula& formula);
  /// Lets `value` be stored in Float16 if `original`, for which it stands, may be. Returns `value`.
  ValueId inherit_precision(ValueId original, ValueId value);

 private:
  ValueId as_lines(ValueId value, int axis);
  TensorType image_type(ValueId image, const Extent& channels, const Shape& extents) const;

  Graph& graph_;
  Origin origin_;
};

/// Returns the body of a Map or Reduce as a formula, at the output's coordinates followed by the
/// reduced ones. `read` gives the elements of the node's inputs.
Expr formula_at(const Node& node, const Coordinates& axes, const ElementReader& read);

/// Returns one element of a concatenation, as the formula of a Map.
Expr concatenated_element(const GraphBuilder& b, const std::vector<ValueId>& parts, int axis,
                          const Coordinates& at);

}  // namespace onnxc
