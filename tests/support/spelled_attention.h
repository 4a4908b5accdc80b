#pragma once

#include <algorithm>
#include <cmath>

#include "tests/support/spelled_layers.h"
#include "tuner/workload.h"

namespace onnxc::test {

struct Heads {
  Extent batch = 1;
  int64_t groups = 1;
  int64_t heads_in_group = 1;
  Extent queries = 1;
  Extent keys = 1;
  int64_t size = 8;
  int64_t value_size = 8;
};

/// Spells attention in one of the ways that exporters do, from packed heads to packed heads.
class SpelledAttention {
 public:
  SpelledAttention(Network& net, Heads heads)
      : net_(net), b_(net.b), layers_(net), h_(std::move(heads)) {}

  ValueId build() {
    Random& random = net_.random;
    const int64_t count = h_.groups * h_.heads_in_group;
    ValueId queries = input_heads(h_.queries, count, h_.size);
    ValueId keys = input_heads(h_.keys, h_.groups, h_.size);
    ValueId values = input_heads(h_.keys, h_.groups, h_.value_size);

    // Grouped heads either repeat their keys or stack their queries.
    const bool stacks = h_.heads_in_group > 1 && random.one_in(2);
    if (!stacks) std::tie(keys, values) = std::pair(repeated(keys), repeated(values));
    Shape rows{h_.batch, count, h_.queries};
    if (stacks) rows = {h_.batch, h_.groups, h_.heads_in_group * h_.queries};
    if (!stacks && random.one_in(3)) rows = {h_.batch * count, h_.queries};
    const auto product = [&](ValueId left, ValueId right) {
      const auto reshaped = [&](ValueId x, Shape shape, const Extent& last) {
        shape.push_back(last);
        return shape == b_.shape(x) ? x : b_.reshape(x, shape);
      };
      Shape matrices = rows;
      matrices.back() = b_.shape(right)[2];
      const Extent columns = b_.shape(right).back();
      return reshaped(b_.matmul(reshaped(left, rows, b_.shape(left).back()),
                                reshaped(right, matrices, columns)),
                      {h_.batch, count, h_.queries}, columns);
    };

    keys = layers_.transposed(keys, {0, 1, 3, 2});
    if (random.one_in(2)) keys = layers_.with_number(keys, Op::Mul, 0.7);
    if (random.one_in(3)) queries = net_.add(queries, net_.input({h_.queries, h_.size}));
    const ValueId mixed = product(weights(product(queries, keys)), values);
    const ValueId packed = b_.reshape(layers_.transposed(mixed, {0, 2, 1, 3}),
                                      {h_.batch, h_.queries, count * h_.value_size});
    return b_.matmul(packed, net_.weights({count * h_.value_size, 4}));
  }

 private:
  ValueId input_heads(const Extent& steps, int64_t count, int64_t size) {
    const ValueId packed = net_.input({h_.batch, steps, count * size});
    return layers_.transposed(b_.reshape(packed, {h_.batch, steps, count, size}), {0, 2, 1, 3});
  }

  ValueId repeated(ValueId heads) {
    if (h_.heads_in_group == 1) return heads;
    Shape shape = b_.shape(heads);
    shape.insert(shape.begin() + 2, h_.heads_in_group);
    const ValueId copies = b_.map(
        shape, [&](const Coordinates& at) { return b_.read(heads, {at[0], at[1], at[3], at[4]}); });
    return b_.reshape(copies, {shape[0], shape[1] * shape[2], shape[3], shape[4]});
  }

  /// The window hides whole tiles before a query's first key, and all keys from some queries.
  ValueId weights(ValueId scores) {
    Random& random = net_.random;
    if (random.one_in(2)) scores = layers_.with_number(scores, Op::Div, 0.4);
    if (random.one_in(2)) scores = net_.add(scores, net_.input({h_.batch, 1, 1, h_.keys}));
    if (random.one_in(3)) return layers_.softmax(scores);
    const auto masked = [&](ValueId x, double filler) {
      return b_.map(b_.shape(x), [&](const Coordinates& at) {
        return select(at[3] + 3 * at[2] >= h_.keys * 2 / 3 + 4 * (at[1] % 2) & at[2] % 5 < 4,
                      b_.read(x, at), filler);
      });
    };
    scores = masked(scores, -INFINITY);
    const ValueId shares = layers_.softmax(scores);
    switch (random.between(0, 3)) {
      case 0: return masked(shares, 0);
      case 1:
        return b_.elementwise({shares},
                              [](const auto& in) { return select(is_nan(in[0]), 0, in[0]); });
      case 2:
        return b_.elementwise({shares, layers_.reduced(Combiner::Max, scores)}, [](const auto& in) {
          return select(equal(in[1], -INFINITY), 0, in[0]);
        });
      default: return shares;
    }
  }

  Network& net_;
  GraphBuilder& b_;
  SpelledLayers layers_;
  Heads h_;
};

/// One head whose values overflow if they are summed before the weights are divided by their total.
struct HugeValues {
  HugeValues(int64_t queries, bool has_open_keys) {
    constexpr int64_t kKeys = 70;
    Network net;
    const Extent keys = has_open_keys ? net.open(kKeys) : kKeys;
    const ValueId asking = net.input({queries, 8});
    const ValueId weights = SpelledLayers(net).softmax(net.b.matmul(asking, net.input({8, keys})));
    graph = net.finish({net.b.matmul(weights, net.input({keys, 8}))});
    inputs = net.random.inputs_for(graph, {{0, kKeys}});
    inputs.back() = Tensor::generate(inputs.back().type(), [&](int64_t i) {
      return Scalar::from_float(2e38 + 1e37 * inputs.back().float_at(i));
    });
  }

  Graph graph;
  std::vector<Tensor> inputs;
};

inline bool has_template(const Workload& workload, std::string_view name) {
  return std::ranges::any_of(workload.candidates, [&](const Candidate& candidate) {
    return candidate.config.template_name == name;
  });
}

}  // namespace onnxc::test
