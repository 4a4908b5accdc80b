// Products of a few rows, which read their weights in several streams, and of stacked matrices.

#include <bit>
#include <cmath>

#include "backends/templates.h"
#include "ir/evaluator.h"
#include "ir/sizes.h"
#include "passes/decoding/pack_exact_weights.h"
#include "passes/remove_dead_code.h"
#include "targets/presets.h"
#include "tests/support/machines.h"
#include "tests/support/spelled_layers.h"

namespace onnxc::test {
namespace {

class FewRows : public MachineTest {};

TEST_P(FewRows, AreRightForEveryNumberOfRows) {
  for (unsigned seed = 0; seed < std::max(case_count() / 6, 4U); ++seed) {
    SCOPED_TRACE(seed);
    Network net(seed);
    Random& random = net.random;
    const bool is_open = seed % 2 == 0;
    precision.precision = seed % 4 < 2 ? Precision::Fp32 : Precision::Fp16;
    const int64_t k = random.between(64, 150);
    const int64_t n = random.between(1, 70);
    const Extent rows = is_open ? net.open(40) : random.between(1, 4);
    const Shape left =
        random.one_in(2) ? Shape{is_open ? net.open(1) : 1, rows, k} : Shape{rows, 1, k};
    const ValueId product = net.b.matmul(net.relu(net.input(left)), net.weights({k, n}));
    const Graph graph = net.finish({net.add(product, net.weights({n}))});
    LoadedModel model = load(
        graph, [&](const Workload& workload) { return random.pick(workload.candidates).config; });
    for (const int64_t count :
         is_open ? std::vector<int64_t>{1, 2, 3, 4, 7, 33} : std::vector<int64_t>{0}) {
      const std::vector<Tensor> inputs =
          random.inputs_for(graph, {{0, count}, {1, random.between(1, 2)}});
      EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs),
                            precision.precision == Precision::Fp32 ? 1e-5 : 1e-2))
          << count;
    }
  }
}

TEST_P(FewRows, MultiplyByAnInputThatIsTransposedAPanelAtATime) {
  for (const bool is_open : {false, true}) {
    Network net;
    const Extent columns = is_open ? net.open(1000) : 1003;
    const ValueId right = SpelledLayers(net).transposed(net.input({columns, 67}), {1, 0});
    const Graph graph =
        net.finish({net.b.matmul(net.input({is_open ? net.open(3) : 7, 67}), right)});
    EXPECT_EQ(to_tasks(graph, target).tasks.size(), 1);
    expect_right_at_several_sizes(graph, net.random, is_open ? 3 : 1);
  }
}

TEST_P(FewRows, ManyRowsCopyThePanelsOfAnInput) {
  Network net;
  const Graph graph = net.finish({net.b.matmul(net.input({2, 33, 9}), net.input({2, 9, 261}))});
  expect_right_at_several_sizes(graph, net.random, 1);
}

/// Returns a product of open rows whose weights have lost their `dropped` lowest bits.
Graph product_with_short_weights(int dropped, int64_t k, int64_t n) {
  Network net;
  const Tensor full = net.random.tensor(floats({k, n}));
  const ValueId weights = net.b.constant(Tensor::generate(full.type(), [&](int64_t i) {
    // Float16 lacks the exponents of the smallest values.
    const auto value = static_cast<float>(full.float_at(i) + std::copysign(0.01, full.float_at(i)));
    return Scalar::from_float(
        std::bit_cast<float>(std::bit_cast<uint32_t>(value) >> dropped << dropped));
  }));
  const ValueId product = net.b.matmul(net.input({net.open(20), k}), weights);
  return net.finish({net.relu(product)});
}

TEST_P(FewRows, WeightsThat16BitsHoldAreStoredSoAndLoseNothing) {
  constexpr int64_t kK = 67;
  constexpr int64_t kN = 1001;
  // These are the values of bfloat16, of float16, and of neither.
  for (const int dropped : {16, 13, 12}) {
    SCOPED_TRACE(dropped);
    const Graph plain = product_with_short_weights(dropped, kK, kN);
    Graph packed = plain;
    pack_exact_weights(packed, {});
    remove_dead_code(packed);
    int64_t bytes = 0;
    for (const ValueId id : packed.value_ids())
      if (packed.values[id].constant) bytes += packed.type(id).bytes().fixed();
    EXPECT_EQ(bytes, dropped == 12 ? 4 * kK * kN : 2 * kK * round_up(kN, 16));
    LoadedModel model = load(packed);
    for (const int64_t rows : {1, 3, 14}) {
      const std::vector<Tensor> inputs = Random(1).inputs_for(plain, {{0, rows}});
      const std::vector<Tensor> expected = evaluate(plain, inputs);
      EXPECT_TRUE(are_close(model.run(inputs), expected)) << rows;
      if (rows == 1) {
        EXPECT_TRUE(are_close(evaluate(packed, inputs), expected, 0));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, FewRows,
                         testing::Values("avx2", "sixteen_lanes", "sse4", "cortex_a53", "armv7"),
                         name_of_machine);

TEST(StackedRows, MatricesThatShareTheirWeightsCostWhatOneTallMatrixDoes) {
  const Target target = *find_target("x86-64");
  const auto best_for = [&](const Shape& left) {
    Network net;
    const Graph graph = net.finish({net.b.matmul(net.input(left), net.weights({96, 96}))});
    return candidates_for(to_tasks(graph, target).tasks.at(0), target, 1).front();
  };
  EXPECT_EQ(best_for({49, 1, 96}).estimated_seconds, best_for({49, 96}).estimated_seconds);
  EXPECT_EQ(best_for({1, 7, 7, 96}).config, best_for({49, 96}).config);
}

TEST(StackedRows, AnOpenBatchOfSingleTokensReadsItsWeightsOnce) {
  const Target target = *find_target("x86-64");
  Network net;
  const ValueId tokens = net.input({net.open(1), net.open(64), 96});
  const Task task =
      to_tasks(net.finish({net.b.matmul(tokens, net.weights({96, 96}))}), target).tasks.at(0);
  const Config config = candidates_for(task, target, 1).front().config;
  const Extent blocks = lower(task, target, config, "kernel").launches.at(0).kernel.grid[0];
  EXPECT_EQ(substitute(blocks, {{0, 8}, {1, 1}}), substitute(blocks, {{0, 1}, {1, 8}}));
}

}  // namespace
}  // namespace onnxc::test
