// Products that leave out a ReLU's zeros, against the reference evaluator.

#include <gmock/gmock.h>

#include <cmath>

#include "backends/templates.h"
#include "ir/evaluator.h"
#include "passes/mark_sparse_products.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

/// Rectifies `x` so that about `percent` of its elements stay.
ValueId thinned(Network& net, ValueId x, int64_t percent) {
  return net.b.elementwise(
      {x}, [&](const auto& y) { return max(y[0] + (static_cast<double>(percent) / 50 - 1), 0); });
}

class SparseProducts : public MachineTest {
 protected:
  ConfigChooser any_sparse_config(Random& random) {
    return [&](const Workload& workload) {
      if (workload.task->anchor() == nullptr || !may_skip_zeros(*workload.task->anchor()))
        return candidates_for(*workload.task, target, 2).front().config;
      ++sparse_tasks_;
      return Config{"sparse_product",
                    {{"vectors", random.between(1, 3)},
                     {"panels", random.between(2, 6)},
                     {"k_tile", random.between(1, 4)},
                     {"chunk_rows", random.between(1, 40)},
                     {"parts", random.between(1, 3)}}};
    };
  }

  unsigned sparse_tasks_ = 0;
};

TEST_P(SparseProducts, AreRightAtAnyDensityAndSize) {
  const unsigned cases = std::max(case_count() / 2, 1U);
  for (unsigned seed = 0; seed < cases; ++seed) {
    SCOPED_TRACE(seed);
    Network net(seed);
    Random& random = net.random;
    const auto extent = [&](int64_t most) {
      return random.one_in(3) ? net.open(random.between(1, most)) : random.between(1, most);
    };
    const int64_t k = random.between(8, 200);
    const int64_t n = random.between(40, 130);
    const int64_t percent = random.pick<int64_t>({0, 5, 20, 50, 100});
    ValueId result{};
    if (seed % 2 == 0) {
      const ValueId image = net.pool(net.input({random.between(1, 2), k, extent(5), extent(9)}),
                                     Combiner::Max, Window(2));
      result = net.conv(thinned(net, image, percent), n, Window(2, {1, random.between(1, 2)}));
      result = net.pool(net.per_channel(Op::Add, result), Combiner::Max, Window(2));
    } else {
      result = net.b.matmul(thinned(net, net.input({random.between(1, 2), extent(30), k}), percent),
                            net.weights({k, n}));
    }
    expect_right_at_several_sizes(net.finish({result}), random, 2, 1e-5, any_sparse_config(random));
  }
  EXPECT_GE(sparse_tasks_, cases * 3 / 4);
}

TEST_P(SparseProducts, KeepNaNAndInfinityInTheirOwnRows) {
  Network net;
  const Graph graph =
      net.finish({net.b.matmul(thinned(net, net.input({9, 150}), 10), net.weights({150, 96}))});
  const Tensor plain = net.random.tensor(floats({9, 150}));
  const Tensor input = Tensor::generate(floats({9, 150}), [&](int64_t i) {
    return Scalar::from_float(i == 170 ? NAN : i == 1000 ? INFINITY : plain.float_at(i));
  });
  EXPECT_TRUE(
      are_close(run(graph, {input}, any_sparse_config(net.random)), evaluate(graph, {input})));
  EXPECT_EQ(sparse_tasks_, 1);
}

INSTANTIATE_TEST_SUITE_P(On, SparseProducts,
                         testing::Values("avx2", "sixteen_lanes", "sse4", "aarch64", "armv7"),
                         name_of_machine);

TEST(MarkSparseProducts, NeedsAReluAndFiniteWeights) {
  const auto is_marked = [](bool is_rectified, float weight) {
    Network net;
    const ValueId x = net.input({4, 2});
    const ValueId weights = net.b.constant(Tensor::from(floats({2, 1}), std::vector{1.0F, weight}));
    Graph graph = net.finish({net.b.matmul(is_rectified ? net.relu(x) : x, weights)});
    mark_sparse_products(graph);
    return may_skip_zeros(graph.nodes.back());
  };
  EXPECT_TRUE(is_marked(true, 2));
  EXPECT_FALSE(is_marked(false, 2));
  EXPECT_FALSE(is_marked(true, INFINITY));
  EXPECT_FALSE(is_marked(true, NAN));
}

TEST(MarkSparseProducts, AWideLayerAfterAReluSkipsZerosUnlessLoadsAreSlow) {
  Network net;
  const Graph graph =
      net.finish({net.conv(net.relu(net.conv(net.input({1, 64, 14, 14}), 256, 1)), 512, 1)});
  const auto fallback_on = [&](const char* name) {
    const Target target = *find_target(name);
    for (const Task& task : to_tasks(graph, target).tasks)
      if (task.anchor() != nullptr && may_skip_zeros(*task.anchor()))
        return candidates_for(task, target, 1).front().config.template_name;
    return std::string();
  };
  EXPECT_EQ(fallback_on("x86-64:x86-64-v3"), "sparse_product");
  EXPECT_EQ(fallback_on("aarch64:cortex-a53"), "pointwise_conv");
}

}  // namespace
}  // namespace onnxc::test
