// Models on which a rewrite that is made for speed must hold back.

#include <gmock/gmock.h>

#include <cmath>

#include "backends/templates.h"
#include "ir/evaluator.h"
#include "targets/presets.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"
#include "tests/support/spelled_attention.h"

namespace onnxc::test {
namespace {

class RewriteTraps : public MachineTest {
 protected:
  void expect_right(const Graph& graph, const std::vector<Tensor>& inputs, double tolerance) {
    EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), tolerance));
  }
  static Tensor truth() {
    return Tensor::generate({ElementType::Bool, {}},
                            [](int64_t) { return Scalar::from_integer(1); });
  }

  Network net;
};

TEST_P(RewriteTraps, ABranchKeepsItsRoundingsForACastOutsideIt) {
  const Graph graph = import_text(13, R"(
    (float[256] x, bool wanted) => (int32[] y) <float k = {41}> {
      scaled = If<then_branch = a () => (float[] back) { part = Div(x, k)  back = Mul(part, k) },
                  else_branch = b () => (float[] same) { same = Identity(x) }>(wanted)
      y = Cast<to = 6>(scaled)
    })");
  const Tensor counting = Tensor::generate(
      floats({256}), [](int64_t i) { return Scalar::from_float(static_cast<double>(i)); });
  expect_right(graph, {counting, truth()}, 0);
}

TEST_P(RewriteTraps, AScaleThatOverflowsOnTheWayStillDoes) {
  const Graph graph = import_text(13, R"(
    (float[2] x) => (float[] y) <float k = {1000}> { large = Mul(x, k)  y = Div(large, k) })");
  EXPECT_EQ(run(graph, {Tensor::from(floats({2}), std::vector{-1e36F, 1.0F})})[0].float_at(0),
            -INFINITY);
}

TEST_P(RewriteTraps, AConcatMayTakeALaterOutputOfABranch) {
  const Graph graph = import_text(13, R"(
    (float[2,3,4] x, float count, bool wanted) => (float[] y, float[] n) {
      n, part = If<
        then_branch = a () => (float[] n1, float[] p1) { n1 = Neg(count)  p1 = Neg(x) },
        else_branch = b () => (float[] n2, float[] p2) { n2 = Abs(count)  p2 = Abs(x) }>(wanted)
      first = Relu(x)
      y = Concat<axis = 1>(first, part)
    })");
  expect_right(graph,
               {net.random.tensor(floats({2, 3, 4})), net.random.tensor(floats({})), truth()}, 0);
}

TEST_P(RewriteTraps, ATiedTableMayAlsoBeReadWithConstantIds) {
  GraphBuilder& b = net.b;
  const ValueId table = net.weights({4100, 66});
  const auto rows_of = [&](ValueId ids) {
    return b.map({b.shape(ids)[0], 66}, [&](const Coordinates& at) {
      return b.read(table, {cast(b.read(ids, {at[0]}), ElementType::Index), at[1]});
    });
  };
  const Tensor ids = Tensor::from({ElementType::Int64, {3}}, FixedShape{4099, 0, 17});
  const ValueId logits = b.matmul(rows_of(b.input("ids", {ElementType::Int64, {net.open(3)}})),
                                  SpelledLayers(net).transposed(table, {1, 0}));
  expect_right(net.finish({logits, b.scan(rows_of(b.constant(ids)), 1, Combiner::Sum)}), {ids},
               1e-5);
}

TEST_P(RewriteTraps, AnAttentionMayHaveValuesOfOneFeature) {
  SpelledLayers layers(net);
  const ValueId queries = net.input({2, 40, 16});
  const ValueId keys = layers.transposed(net.input({2, 70, 16}), {0, 2, 1});
  const ValueId weights = layers.softmax(net.b.matmul(queries, keys));
  const Graph graph = net.finish({net.b.matmul(weights, net.input({2, 70, 1}))});
  expect_right(graph, net.random.inputs_for(graph), 1e-5);
}

TEST_P(RewriteTraps, AWhollyMaskedRowAveragesAllItsValues) {
  SpelledLayers layers(net);
  const ValueId queries = net.input({24, 48});
  const ValueId scores = net.b.matmul(queries, layers.transposed(net.input({1100, 48}), {1, 0}));
  const ValueId logits = net.b.elementwise({scores, net.input({24, 1100})}, [](const auto& in) {
    return select(in[1] > 2, in[0], -1e20) / std::sqrt(48.0);
  });
  const Graph graph = net.finish({net.b.matmul(layers.softmax(logits), net.input({1100, 8}))});
  expect_right(graph, net.random.inputs_for(graph), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(On, RewriteTraps, testing::Values("avx2", "cuda_h100"), name_of_machine);

TEST(WinogradLimits, AWindowOfThousandsOfTapsStaysDirect) {
  Network net;
  const Graph graph = net.finish({net.conv(net.input({1, 8, 5000}), 16, Window(1, {2048}))});
  const Target target = *find_target("x86-64");
  for (const Task& task : to_tasks(graph, target).tasks)
    EXPECT_FALSE(find_template(target, "winograd_conv")->accepts(task));
}

}  // namespace
}  // namespace onnxc::test
