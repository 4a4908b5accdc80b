// An If whose condition is the same in every run is inlined. Any other becomes a control node,
// unless only one of its branches can run: then that branch is inlined, and the condition is
// required.

#include <fmt/format.h>

#include "frontend/ops/control_flow.h"

namespace onnxc {
namespace {

/// A TriedBranch is one branch of an If, imported as a subgraph.
struct TriedBranch {
  TriedBranch(OpContext& op, const OnnxGraph& graph, std::string_view name)
      : inner(op.region(), op.full_name() + "/" + std::string(name)) {
    try {
      const OnnxValues all = op.inline_subgraph(graph, {}, &inner.region());
      for (int i = 0; i < op.output_count(); ++i)
        if (op.is_output_used(i)) results.push_back(all[i]);
    } catch (const InvalidNode& error) {
      if (op.b.facts().has_news()) throw;  // The next round may not meet this error.
      fault = error;
      op.guesses().blame_within(op.full_name() + "/");
    }
    inner.close(tensors_in(results));
  }

  /// Returns the rank of each tensor of the results.
  std::vector<int> ranks() const {
    std::vector<int> all(tensors_in(results).size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = inner.output_type(i).rank();
    return all;
  }

  /// Gives a result leading axes of extent 1, up to `rank`.
  void pad_result(size_t output, int rank) {
    Region& region = inner.region();
    const ValueId result = region.graph.outputs[output].value;
    Shape shape = region.b.shape(result);
    shape.insert(shape.begin(), rank - shape.size(), 1);
    region.graph.outputs[output].value = region.b.reshape(result, shape);
    region.known.fold_new_nodes();
  }

  InnerRegion inner;
  OnnxValues results;  ///< These are the outputs that the model uses.
  /// This tells why the branch could never run, if a node of it does not fit its inputs.
  std::optional<InvalidNode> fault;
};

/// OutputExtents finds the extents of an If's outputs.
class OutputExtents {
 public:
  OutputExtents(OpContext& op, const InnerRegion& first, const InnerRegion& second)
      : op_(op), first_(first), second_(second) {}

  TensorType type_of(size_t output) {
    TensorType type = first_.output_type(output);
    const TensorType other = second_.output_type(output);
    require(type.element == other.element, "one branch gives {}, and the other {}", to_string(type),
            to_string(other));
    for (int axis = 0; axis < type.rank(); ++axis)
      type.shape[axis] = either(type.shape[axis], other.shape[axis]);
    return type;
  }

  const std::vector<Extent>& new_sizes() const { return sizes_; }

 private:
  Extent either(const Extent& a, const Extent& b) {
    for (const std::optional<Extent>& common :
         {first_.seen_from_outside(a), second_.seen_from_outside(b)})
      if (common && first_.agrees(a, *common) && second_.agrees(b, *common)) return *common;
    // Axes that are alike in both branches stay alike.
    const size_t known = std::ranges::find(pairs_, std::pair(a, b)) - pairs_.begin();
    if (known < pairs_.size()) return sizes_[known];
    Extent size = size_for_either(op_, a, b);
    if (size.is_fixed()) return size;
    pairs_.emplace_back(a, b);
    return sizes_.emplace_back(std::move(size));
  }

  OpContext& op_;
  const InnerRegion& first_;
  const InnerRegion& second_;
  std::vector<std::pair<Extent, Extent>> pairs_;
  std::vector<Extent> sizes_;
};

/// Returns whether the branches' results differ in rank, if at all, only by leading 1s.
bool differ_by_leading_ones(const TriedBranch& first, const TriedBranch& second) {
  for (size_t i = 0, count = first.ranks().size(); i < count; ++i) {
    Shape longer = first.inner.output_type(i).shape;
    Shape shorter = second.inner.output_type(i).shape;
    if (longer.size() == shorter.size()) continue;
    if (longer.size() < shorter.size()) std::swap(longer, shorter);
    shorter.insert(shorter.begin(), longer.size() - shorter.size(), 1);
    if (longer != shorter) return false;
  }
  return true;
}

OnnxValues add_if_node(OpContext& op, const Extent& condition, TriedBranch& first,
                       TriedBranch& second) {
  const std::vector<int> ranks = first.ranks();
  const std::vector<int> others = second.ranks();
  OutputExtents extents(op, first.inner, second.inner);
  std::vector<TensorType> types(ranks.size());
  std::vector<const NarrowType*> narrow_types(ranks.size());
  for (size_t i = 0; i < types.size(); ++i) {
    narrow_types[i] = first.inner.output_narrow_type(i);
    if (ranks[i] < others[i]) first.pad_result(i, others[i]);
    if (others[i] < ranks[i]) second.pad_result(i, ranks[i]);
    types[i] = extents.type_of(i);
  }

  std::vector<ValueId> captures = first.inner.captured();
  for (ValueId value : second.inner.captured())
    if (std::ranges::count(captures, value) == 0) captures.push_back(value);
  std::vector<ValueId> tensors;
  if (!types.empty())
    tensors =
        op.b.add_with_outputs(If{condition,
                                 {first.inner.finish(captures), second.inner.finish(captures)},
                                 extents.new_sizes()},
                              captures, std::move(types));
  for (size_t i = 0; i < tensors.size(); ++i) {
    op.b.as_narrow(tensors[i], narrow_types[i]);
    if (ranks[i] != others[i]) op.region().padded_results.insert(tensors[i]);
  }

  const OnnxValues used = regrouped(first.results, tensors);
  OnnxValues results(op.output_count(), EmptyOptional{});
  for (int i = 0, next = 0; i < op.output_count(); ++i)
    if (op.is_output_used(i)) results[i] = used[next++];
  return results;
}

}  // namespace

Results if_then_else(OpContext& op) {
  const Subgraph then_graph = read_subgraph(op, "then_branch", op.output_count());
  const Subgraph else_graph = read_subgraph(op, "else_branch", op.output_count());
  const Extent condition = truth_of(op, condition_of(op.b, op.any_input(0)));
  if (condition.is_fixed())
    return op.inline_subgraph(condition != 0 ? *then_graph : *else_graph, {});

  const auto keep_only = [&](bool holds, const std::string& reason) {
    op.b.require(holds ? condition : is_equal(condition, 0),
                 {"its condition must be {}, since {}", holds ? "true" : "false", reason});
    return op.inline_subgraph(holds ? *then_graph : *else_graph, {});
  };
  TriedBranch first(op, *then_graph, "then");
  TriedBranch second(op, *else_graph, "else");
  if (first.fault || second.fault) {
    const InvalidNode& fault = second.fault ? *second.fault : *first.fault;
    return keep_only(second.fault.has_value(), "the other branch cannot run: " + fault.cause());
  }
  if (!std::ranges::equal(first.results, second.results, are_grouped_alike))
    throw Unsupported("the run decides how many tensors a result holds");
  if (first.ranks() != second.ranks() &&
      !(op.guesses().may_pad_ranks() && differ_by_leading_ones(first, second)))
    return keep_only(
        (first.ranks() < second.ranks()) == op.guesses().keeps_lower_rank(op.full_name()),
        "the other branch gives a tensor of another rank");
  return add_if_node(op, condition, first, second);
}

}  // namespace onnxc
