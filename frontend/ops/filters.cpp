// The operators in this file keep some of their input, and only the data tell how much. A kernel
// counts, the plan reads the count as a size, and later kernels make tensors of exactly that size.

#include <algorithm>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"

namespace onnxc {
namespace {

using enum ElementType;

Expr index_at(OpBuilder& b, ValueId indices, Coordinates at) {
  return cast(b.read(indices, std::move(at)), Index);
}

/// Returns the elements or slices of `x` that a list of indices picks along `axis`.
ValueId picked(OpBuilder& b, ValueId x, int axis, ValueId indices) {
  Shape shape = b.shape(x);
  shape[axis] = b.shape(indices)[0];
  return b.map(shape, [&](Coordinates at) {
    at[axis] = index_at(b, indices, {at[axis]});
    return b.read(x, at);
  });
}

/// A long list is counted in pieces, which many threads can share.
ValueId count_true(OpBuilder& b, ValueId mask) {
  constexpr int64_t kLongestUncut = 16384;
  constexpr int64_t kPiece = 1024;
  ValueId terms = mask;
  if (const Extent length = b.shape(mask)[0]; length.bounds().max > kLongestUncut)
    terms = b.reduce(Combiner::Sum, {ceil_div(length, kPiece)}, {kPiece},
                     [&](const Coordinates& at, const Coordinates& over) {
                       return cast(b.read(mask, {at[0] * kPiece + over[0]}), Int32);
                     });
  return b.reduce(Combiner::Sum, {}, b.shape(terms),
                  [&](const Coordinates&, const Coordinates& over) {
                    return cast(b.read(terms, over), Int32);
                  });
}

/// Returns the value whose nonzero elements are the true ones of `mask`, in row-major order.
ValueId source_of_mask(const Graph& graph, const Uses& uses, ValueId mask) {
  const Node* node = uses.producer(mask);
  if (node == nullptr || node->inputs.size() != 1) return mask;
  const bool is_test = node->is<Map>() && node->body()->is(Op::Cast) &&
                       node->body()->element() == Bool &&
                       node->body()->operand(0).as<Element>() != nullptr &&
                       reads_pointwise(graph, *node, node->inputs[0]);
  return is_test || node->is<Reshape>() ? source_of_mask(graph, uses, node->inputs[0]) : mask;
}

/// Returns the row-major offsets of the nonzero elements. Exporters test one mask again for each
/// tensor that it filters. They all get one list, so their sizes are known to be equal.
ValueId nonzero_offsets(OpContext& op, ValueId x) {
  OpBuilder& b = op.b;
  const Uses uses(b.graph());
  const ValueId source = source_of_mask(b.graph(), uses, x);
  for (const Node& node : b.graph().nodes)
    if (node.is<Compact>() && source_of_mask(b.graph(), uses, node.inputs[0]) == source)
      return node.output();

  const Extent length = b.type(x).size();
  require_indexable(b, length);
  const ValueId mask = b.reshape(converted(b, x, Bool), {length});
  const ValueId total = count_true(b, mask);
  // Tiles that suit a few hundred rows are good enough for any count.
  const int64_t typical = std::clamp<int64_t>(std::max<int64_t>(256, length.typical() / 16), 1,
                                              std::max<int64_t>(length.typical(), 1));
  const int64_t most = std::min(length.bounds().max, kLargestRunTimeIndex);
  const std::optional<Tensor> known = op.if_known(total);
  const Extent count =
      known ? known->at(0).integer() : b.size_of(b.read(total, {}), {"count", {0, most}, typical});
  const ValueId offsets = b.add(Compact{}, {mask}, {Int64, {count}});
  op.note_bounds(offsets, {0, max(length - 1, 0)});
  return offsets;
}

/// Returns the one of `values` that `which` numbers.
Expr choice_among(const Expr& which, const Coordinates& values) {
  Expr chosen = values.back();
  for (int64_t i = std::ssize(values) - 2; i >= 0; --i)
    chosen = select(equal(which, i), values[i], chosen);
  return chosen;
}

Results non_zero(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0);
  const Shape shape = b.shape(x);
  const ValueId offsets = nonzero_offsets(op, x);
  const Shape result{std::ssize(shape), b.shape(offsets)[0]};
  if (shape.size() == 1) return b.reshape(offsets, result);
  if (element_count(result) == 0) return filled(b, result, literal(Int64, 0));
  return b.map(result, [&](const Coordinates& at) {
    const Expr offset = max(index_at(b, offsets, {at[1]}), 0);
    return cast(choice_among(at[0], unflatten(offset, shape)), Int64);
  });
}

Results compress(OpContext& op) {
  OpBuilder& b = op.b;
  const std::optional<int64_t> given = op.optional_attribute<int64_t>("axis");
  ValueId x = op.input(0);
  if (!given) x = b.reshape(x, {b.type(x).size()});
  const int axis = resolve_axis(given.value_or(0), b.type(x).rank());
  const ValueId condition = op.input(1, Types::Bool);
  require(b.type(condition).rank() == 1, "the condition must be a list, but has the shape {}",
          to_string(b.shape(condition)));
  const ValueId indices = nonzero_offsets(op, condition);
  if (!always_at_most(b.shape(condition)[0], b.shape(x)[axis]))
    check_coordinates(op, indices, b.shape(x)[axis]);
  return picked(b, x, axis, indices);
}

/// Groups describes the sorted lines of a matrix, in which equal elements form a group.
struct Groups {
  ValueId order;     ///< This tells where each sorted element was in its line.
  ValueId is_first;  ///< This marks the first sorted element of each group.
};

Groups group_equal_elements(OpBuilder& b, ValueId lines) {
  const GraphBuilder::Sorted sorted = b.sort(lines, 1, {}, b.shape(lines)[1]);
  return {sorted.indices, b.map(b.shape(lines), [&](const Coordinates& at) {
            const Expr own = b.read(sorted.values, at);
            const Expr previous = b.read(sorted.values, {at[0], at[1] - 1});
            const Expr are_equal = is_float(own.element())
                                       ? equal(own, previous) | (is_nan(own) & is_nan(previous))
                                       : equal(own, previous);
            return equal(at[1], 0) | !are_equal;
          })};
}

/// Returns the number of each element's group, from 1 on, in the elements' first order.
ValueId group_numbers(OpBuilder& b, const Groups& groups) {
  const ValueId sorted = b.scan(converted(b, groups.is_first, Int64), 1, Combiner::Sum);
  return b.scatter(sorted, groups.order, sorted, 1, {});
}

/// Returns a line of keys that compare as the slices of `x` along `axis` do, by their first
/// difference. The ranks of two neighbouring elements of a slice make one key, round after round.
ValueId keys_of_slices(OpBuilder& b, ValueId x, int axis) {
  Shape slice = b.shape(x);
  const Extent count = std::exchange(slice[axis], 1);
  ValueId keys = b.map({element_count(slice), count}, [&](const Coordinates& at) {
    Coordinates source = unflatten(at[0], slice);
    source[axis] = at[1];
    const Expr element = b.read(x, source);
    return element.element() == Bool ? cast(element, UInt8) : element;
  });
  const int64_t longest = std::min(b.shape(keys)[0].bounds().max, kMaxElements);
  for (int64_t most = longest; most > 1; most = ceil_div(most, 2)) {
    const ValueId ranks = group_numbers(b, group_equal_elements(b, keys));
    keys = b.map({ceil_div(b.shape(keys)[0], 2), count}, [&](const Coordinates& at) {
      return (b.read(ranks, {2 * at[0], at[1]}) << 31) + b.read(ranks, {2 * at[0] + 1, at[1]});
    });
  }
  return b.map({1, count}, [&](const Coordinates& at) { return b.read(keys, at); });
}

Results unique(OpContext& op) {
  OpBuilder& b = op.b;
  const std::optional<int64_t> given = op.optional_attribute<int64_t>("axis");
  ValueId x = op.input(0);
  if (!given) x = b.reshape(x, {b.type(x).size()});
  const int axis = resolve_axis(given.value_or(0), b.type(x).rank());
  const Extent length = b.shape(x)[axis];

  const Groups groups = group_equal_elements(b, keys_of_slices(b, x, axis));
  const ValueId starts = nonzero_offsets(op, groups.is_first);
  const Extent count = b.shape(starts)[0];
  ValueId firsts = picked(b, b.reshape(groups.order, {length}), 0, starts);
  ValueId sizes = b.map({count}, [&](const Coordinates& at) {
    return select(at[0] + 1 < count, b.read(starts, {at[0] + 1}), length) - b.read(starts, at);
  });
  ValueId inverse = unary(b, b.reshape(group_numbers(b, groups), {length}),
                          [](const Expr& number) { return number - 1; });
  if (!op.flag("sorted", true)) {
    const GraphBuilder::Sorted by_first = b.sort(firsts, 0, {}, count);
    firsts = by_first.values;
    sizes = picked(b, sizes, 0, by_first.indices);
    inverse = picked(b, b.sort(by_first.indices, 0, {}, count).indices, 0, inverse);
  }
  return std::vector{picked(b, x, axis, firsts), firsts, inverse, sizes};
}

/// Returns each box as its lowest corner and then its highest.
ValueId corners_of(OpBuilder& b, ValueId boxes, bool have_centres) {
  return b.map(b.shape(boxes), [&](const Coordinates& at) {
    const Expr first = b.read(boxes, {at[0], at[1], at[2] % 2});
    const Expr second = b.read(boxes, {at[0], at[1], at[2] % 2 + 2});
    if (have_centres) return first + select(at[2] < 2, -second, second) / 2;
    return select(at[2] < 2, min(first, second), max(first, second));
  });
}

Results non_max_suppression(OpContext& op) {
  OpBuilder& b = op.b;
  const auto floats = [&](int position) {
    return converted(b, op.input(position, Types::Float), Float32);
  };
  const auto threshold = [&](int position) {
    return filled(b, {}, cast(op.entry(position, Types::Float), Float32));
  };
  const ValueId scores = floats(1);
  const Shape shape = b.shape(scores);
  require(shape.size() == 3, "the scores must be [images, classes, boxes], but have the shape {}",
          to_string(shape));
  require_indexable(b, shape[2]);
  const ValueId given = floats(0);
  const ValueId boxes =
      b.conform(given, {shape[0], shape[2], 4},
                {"boxes of the shape {} do not fit scores of the shape {}", b.shape(given), shape});

  std::vector inputs{corners_of(b, boxes, op.flag("center_point_box")), scores,
                     op.has_input(3) ? threshold(3) : filled(b, {}, literal(Float32, 0))};
  if (op.has_input(4)) inputs.push_back(threshold(4));
  Extent limit = 0;
  if (op.has_input(2)) {
    const int64_t largest = std::min(shape[2].bounds().max, kLargestRunTimeIndex);
    limit = min(shape[2], b.size_of(clamp(cast(op.entry(2), Int64), 0, largest),
                                    {"limit", {0, largest}, std::min<int64_t>(largest, 100)}));
  }

  const Shape lists{shape[0], shape[1], limit};
  const ValueId kept = b.add(Suppress{}, inputs, {Int64, lists});
  const ValueId offsets =
      nonzero_offsets(op, unary(b, kept, [](const Expr& box) { return box >= 0; }));
  const Shape result{b.shape(offsets)[0], 3};
  if (result[0] == 0) return filled(b, result, literal(Int64, 0));
  return b.map(result, [&](const Coordinates& at) {
    const Coordinates place = unflatten(max(index_at(b, offsets, {at[0]}), 0), lists);
    return choice_among(at[1], {cast(place[0], Int64), cast(place[1], Int64), b.read(kept, place)});
  });
}

}  // namespace

OperatorFamily filter_operators() {
  return {"Sizes from data",
          {
              {"Compress", 9, compress},
              {"NonMaxSuppression", 10, non_max_suppression},
              {"NonZero", 9, non_zero},
              {"Unique", 11, unique},
          }};
}

}  // namespace onnxc
