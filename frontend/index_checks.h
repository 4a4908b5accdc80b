#pragma once

#include <optional>
#include <span>
#include <string>

#include "frontend/integer_bounds.h"
#include "frontend/op_builder.h"

namespace onnxc {

/// An IndexRule states which indices an operator accepts in one of its operands.
struct IndexRule {
  std::string role;  ///< Messages call the indices this, such as "labels".
  Range allowed;     ///< No index is allowed if `least` exceeds `greatest`.
  std::optional<int64_t> also_allowed;
  /// The rule holds for one column of the operand, taken as a matrix of `columns` columns.
  int64_t column = 0;
  int64_t columns = 1;
};

/// This describes the ONNX node whose indices are checked.
struct CheckedNode {
  std::string name;
  std::string_view op_type;
};

/// This class adds an IndexCheck to the graph for each rule that a run could break. A check is a
/// separate reduction over the indices, so the kernels that use the indices do not change.
class IndexChecks {
 public:
  IndexChecks(Graph& graph, KnownValues& known)
      : graph_(graph), known_(known), bounds_(graph, known) {}

  /// Adds the check. Indices that are constants or sizes get a requirement instead. Throws
  /// UserError if one would break the rule in every run.
  void add(OpBuilder& b, const CheckedNode& node, ValueId indices, IndexRule rule);

  IntegerBounds& bounds() { return bounds_; }

 private:
  /// Returns the indices that the rule applies to, or just their extremes, unless data decides
  /// them.
  std::optional<Shape> known_indices(ValueId indices, const IndexRule& rule) const;
  ValueId trace_to_source(ValueId indices, IndexRule& rule) const;

  Graph& graph_;
  KnownValues& known_;
  IntegerBounds bounds_;
};

}  // namespace onnxc
