#pragma once

#include <unordered_map>

#include "frontend/known_values.h"
#include "frontend/narrow_types.h"
#include "frontend/size_facts.h"
#include "ir/graph_builder.h"

namespace onnxc {

/// A Message is text in which each `{}` is replaced by an argument. Extents, also those of a shape,
/// show the values that they have in the run.
class Message {
 public:
  template <typename... Arguments>
  Message(std::string_view format, const Arguments&... arguments) {
    ((format = add_text_before_gap(format), add(arguments)), ...);
    parts_.emplace_back(std::string(format));
  }

  const std::vector<MessagePart>& parts() const { return parts_; }

 private:
  /// Returns the text after the gap.
  std::string_view add_text_before_gap(std::string_view format);
  void add(const Extent& extent) { parts_.emplace_back(extent); }
  void add(const Shape& shape);
  void add(std::string_view text) { parts_.emplace_back(std::string(text)); }

  std::vector<MessagePart> parts_;
};

/// A SizeFromData describes a size that a kernel must compute if no formula gives it.
struct SizeFromData {
  std::string role;  ///< The size is named after its node and this, such as "length".
  Interval bounds{0, kLargestOpenExtent};
  int64_t typical = 16;
};

/// An OpBuilder is the GraphBuilder of operators. It takes extents that are not known to fit each
/// other, states what a run must meet for them to fit, and learns from that.
class OpBuilder : public GraphBuilder {
 public:
  OpBuilder(Graph& graph, KnownValues& known, SizeFacts& facts)
      : GraphBuilder(graph), known_(known), facts_(facts) {}

  /// Names the ONNX node that the requirements from now on come from.
  void set_node(std::string name, std::string_view op_type);
  SizeFacts& facts() const { return facts_; }

  /// Refuses the runs in which `condition` is 0. Throws UserError if it is 0 in all.
  void require(const Extent& condition, const Message& message);
  /// Requires two extents to be equal, and returns the simpler one.
  Extent equate(const Extent& a, const Extent& b, const Message& message);
  /// Requires `value` to have `wanted` as its shape, and returns it as a tensor of that very shape.
  ValueId conform(ValueId value, const Shape& wanted, const Message& message);
  /// Requires the extents of `wanted` not to be negative, and returns it.
  Shape valid(Shape wanted);

  /// Requires two shapes to be compatible by numpy's rules, and returns their broadcast shape.
  Shape broadcast(const Shape& a, const Shape& b);
  /// Takes an operand and its broadcast shape. Returns the operand with each extent either a fixed
  /// 1, or that of `result`.
  ValueId aligned(ValueId operand, const Shape& result);
  /// Requires `value` to broadcast to `result` without enlarging it, and returns it `aligned`.
  ValueId broadcastable(ValueId value, const Shape& result, std::string_view role);

  /// Adds a Map over `operands`, which are broadcast together.
  ValueId elementwise(const std::vector<ValueId>& operands,
                      const ElementwiseFormula& formula) override;
  /// Returns an element of `value` for use in a formula. A number that was computed from sizes is
  /// replaced by its own formula.
  Expr read(ValueId value, Coordinates at) const override;

  /// Returns the value of an integer formula without coordinates as an extent. Unless it is a
  /// formula in sizes, a kernel computes it, and a run fails if it lies outside the bounds.
  Extent size_of(const Expr& formula, const SizeFromData& size);

  /// Returns the type that `value` has in the model, if the value only carries that, and else null.
  const NarrowType* narrow_type(ValueId value) const;
  /// Makes `value` the carrier of a narrow type, unless that is null. Returns `value`.
  ValueId as_narrow(ValueId value, const NarrowType* type);
  /// Gives `value` the narrow type of `original`, if that has one. Returns `value`.
  ValueId typed_like(ValueId original, ValueId value);

 private:
  /// Returns whether a run may well broadcast `extent`, as a 1, against another `other`.
  bool may_stretch(const Extent& extent, const Extent& other) const;
  Extent broadcast_extents(const Extent& a, const Extent& b, const Message& message);
  bool is_required(const Extent& condition) const;

  KnownValues& known_;
  SizeFacts& facts_;
  std::string node_name_;
  std::string node_;  ///< This is a phrase such as `node "sum" (Add)`.
  std::unordered_map<Expr, Extent> computed_sizes_;
  std::unordered_map<ValueId, const NarrowType*> narrow_types_;
};

}  // namespace onnxc
