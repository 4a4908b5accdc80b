#include "passes/compute_picked_rows.h"

#include "ir/evaluator.h"
#include "ir/verifier.h"
#include "ir/work.h"
#include "passes/remove_dead_code.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

class PickedRows : public testing::Test {
 protected:
  /// Adds two products with a residual, between which each row loses its maximum and gains 1.
  ValueId layer(ValueId x) {
    const Shape shape = net_.b.shape(x);
    const ValueId wide = net_.b.matmul(x, net_.weights({shape[2], 6}));
    const ValueId most = net_.b.reduce(Combiner::Max, {shape[0], shape[1], 1}, {6},
                                       [&](const Coordinates& at, const Coordinates& over) {
                                         return net_.b.read(wide, {at[0], at[1], over[0]});
                                       });
    const ValueId lowered =
        net_.b.elementwise({wide, most}, [](const auto& y) { return y[0] - y[1] + 1; });
    const ValueId split = net_.b.reshape(lowered, {shape[0], shape[1], 2, 3});
    const ValueId whole = net_.b.reshape(net_.relu(split), {shape[0], shape[1], 6});
    return net_.add(x, net_.b.matmul(whole, net_.weights({6, shape[2]})));
  }

  ValueId row(ValueId x, const Extent& number) {
    const Shape shape = net_.b.shape(x);
    return net_.b.map({shape[0], shape[2]}, [&](const Coordinates& at) {
      return net_.b.read(x, {at[0], number, at[1]});
    });
  }

  static double products_of(const Graph& graph) {
    double count = 0;
    for (const Node& node : graph.nodes)
      if (node.is<MatMul>()) count += iteration_count(graph, node);
    return count;
  }

  /// Checks that no result changes, and returns by what factor the products have shrunk.
  double saving(const std::vector<ValueId>& outputs) {
    const Graph graph = net_.finish(outputs);
    Graph picked = graph;
    compute_picked_rows(picked);
    remove_dead_code(picked);
    verify(picked);
    for (int trial = 0; trial < 12; ++trial) {
      const std::vector<Tensor> inputs =
          net_.random.inputs_for(graph, net_.random.sizes_for(graph));
      EXPECT_TRUE(are_close(evaluate(picked, inputs), evaluate(graph, inputs), 0));
    }
    return products_of(graph) / products_of(picked);
  }

  Network net_;
};

TEST_F(PickedRows, ComputesOnlyTheClassToken) {
  EXPECT_EQ(saving({row(layer(layer(net_.input({2, 7, 4}))), 0)}), 7);
}

TEST_F(PickedRows, ComputesOnlyTheLastTokenOfAnOpenSequence) {
  const Extent tokens = net_.open(5);
  EXPECT_EQ(saving({row(layer(net_.input({net_.open(2), tokens, 4})), tokens - 1)}), 5);
}

TEST_F(PickedRows, ARowPastTheEndStillReadsZero) {
  EXPECT_EQ(saving({row(layer(net_.input({1, net_.open(4), 4})), 3)}), 4);
}

TEST_F(PickedRows, KeepsWhatAnotherReaderNeeds) {
  const ValueId x = layer(net_.input({2, 7, 4}));
  EXPECT_EQ(saving({row(x, 0), row(x, 1)}), 1);
}

TEST_F(PickedRows, KeepsTheKeysOfAnAttentionWhole) {
  const ValueId x = layer(net_.input({1, 6, 6}));
  // Two of the five products, which are all of one size, serve as keys.
  EXPECT_DOUBLE_EQ(saving({row(layer(net_.b.matmul(x, x)), 2)}), 5 / (2 + 3.0 / 6));
}

}  // namespace
}  // namespace onnxc::test
