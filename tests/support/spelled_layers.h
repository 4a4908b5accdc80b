#pragma once

#include <algorithm>

#include "tests/support/graphs.h"

namespace onnxc::test {

/// Layers as exporters spell them out.
class SpelledLayers {
 public:
  explicit SpelledLayers(Network& net) : net_(net), b_(net.b) {}

  ValueId both(ValueId x, Op op, ValueId y) {
    return b_.elementwise({x, y}, [&](const auto& in) { return operate(op, {in[0], in[1]}); });
  }
  ValueId with_number(ValueId x, Op op, double number) {
    return b_.elementwise({x}, [&](const auto& in) { return operate(op, {in[0], number}); });
  }
  ValueId applied(Op op, ValueId x) {
    return b_.elementwise({x}, [&](const auto& in) { return operate(op, {in[0]}); });
  }

  /// Over the last `axes` axes, which are kept.
  ValueId reduced(Combiner combiner, ValueId x, int axes = 1) {
    Shape shape = b_.shape(x);
    const Shape extents(shape.end() - axes, shape.end());
    std::fill(shape.end() - axes, shape.end(), 1);
    return b_.reduce(combiner, shape, extents, [&](Coordinates at, const Coordinates& over) {
      std::ranges::copy(over, at.end() - axes);
      return b_.read(x, at);
    });
  }

  ValueId transposed(ValueId x, const std::vector<int>& order) {
    Shape shape;
    for (const int axis : order) shape.push_back(b_.shape(x)[axis]);
    return b_.map(shape, [&](const Coordinates& at) {
      Coordinates from = at;
      for (size_t axis = 0; axis < order.size(); ++axis) from[order[axis]] = at[axis];
      return b_.read(x, from);
    });
  }

  ValueId softmax(ValueId x) {
    const ValueId powers = applied(Op::Exp, both(x, Op::Sub, reduced(Combiner::Max, x)));
    return both(powers, Op::Div, reduced(Combiner::Sum, powers));
  }

  ValueId norm(ValueId x, int axes, bool centres) {
    const Shape shape = b_.shape(x);
    const Shape row(shape.end() - axes, shape.end());
    const auto mean = [&](ValueId terms) {
      return with_number(reduced(Combiner::Sum, terms, axes), Op::Div,
                         static_cast<double>(element_count(row).fixed()));
    };
    if (centres) x = both(x, Op::Sub, mean(x));
    const ValueId spread = applied(Op::Sqrt, with_number(mean(both(x, Op::Mul, x)), Op::Add, 1e-5));
    return both(both(x, Op::Div, spread), Op::Mul, net_.weights(row));
  }

  /// Q, K and V are cut from one tensor, as in a vision transformer.
  std::vector<ValueId> packed_heads(int64_t batch, int64_t heads, int64_t tokens, int64_t width) {
    const ValueId all = transposed(net_.input({batch, tokens, 3, heads, width}), {2, 0, 3, 1, 4});
    std::vector<ValueId> parts;
    for (int part = 0; part < 3; ++part) {
      const ValueId slice = b_.map({1, batch, heads, tokens, width}, [&](Coordinates at) {
        at[0] = part;
        return b_.read(all, at);
      });
      parts.push_back(b_.reshape(slice, {batch, heads, tokens, width}));
    }
    return parts;
  }

  ValueId attention() {
    Random& random = net_.random;
    const int64_t batch = random.between(1, 2);
    const int64_t heads = random.between(1, 3);
    const int64_t keys = random.between(8, 50);
    const int64_t width = random.between(8, 35);
    const bool is_packed = random.one_in(2);
    const int64_t queries = is_packed ? keys : random.pick<int64_t>({1, 2, 9, 30});
    const int64_t key_heads = random.one_in(3) ? 1 : heads;
    const std::vector<ValueId> qkv =
        is_packed ? packed_heads(batch, heads, keys, width)
                  : std::vector{net_.input({batch, heads, queries, width}),
                                net_.input({batch, key_heads, keys, width}),
                                net_.input({batch, key_heads, keys, random.between(8, 40)})};
    ValueId scores = b_.matmul(with_number(qkv[0], Op::Mul, 0.6),
                               with_number(transposed(qkv[1], {0, 1, 3, 2}), Op::Mul, 0.6));
    if (random.one_in(2))
      scores = net_.add(scores, net_.input({batch, 1, random.one_in(2) ? 1 : queries, keys}));
    const ValueId mixed = b_.matmul(softmax(scores), qkv[2]);
    return random.one_in(2) ? mixed : transposed(mixed, {0, 2, 1, 3});
  }

 private:
  Network& net_;
  GraphBuilder& b_;
};

}  // namespace onnxc::test
