// Products of a few rows, which read their weights in several streams, and of stacked matrices.

#include "backends/templates.h"
#include "ir/evaluator.h"
#include "targets/presets.h"
#include "tests/support/machines.h"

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
    const Shape left = random.one_in(2) ? Shape{1, rows, k} : Shape{rows, 1, k};
    const ValueId product = net.b.matmul(net.relu(net.input(left)), net.weights({k, n}));
    const Graph graph = net.finish({net.add(product, net.weights({n}))});
    LoadedModel model = load(
        graph, [&](const Workload& workload) { return random.pick(workload.candidates).config; });
    for (const int64_t count :
         is_open ? std::vector<int64_t>{1, 2, 3, 4, 7, 33} : std::vector<int64_t>{0}) {
      const std::vector<Tensor> inputs = random.inputs_for(graph, {{0, count}});
      EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs),
                            precision.precision == Precision::Fp32 ? 1e-5 : 1e-2))
          << count;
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

}  // namespace
}  // namespace onnxc::test
