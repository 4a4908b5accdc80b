// The attention of a single query to a cache, as a CPU computes it.

#include <gtest/gtest.h>

#include "ir/evaluator.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

int64_t count_cache_products(const Graph& graph, const Target& target) {
  const TaskGraph program = to_tasks(graph, target);
  return std::ranges::count_if(find_workloads(program, target, 2), [](const Workload& workload) {
    return workload.fallback().config.template_name == "cache_product";
  });
}

class CacheProducts : public MachineTest {};

TEST_P(CacheProducts, AreRightForAnyLengthAndHeadSize) {
  for (const int64_t features : {8, 20, 72}) {
    // Pairs of heads share their keys, and the cache has its keys first, as a state does.
    constexpr int64_t kHeads = 6;
    Network net;
    GraphBuilder& b = net.b;
    const Extent batch = net.open(1);
    const Extent keys = net.open(20);
    const ValueId query = net.input({batch, kHeads, features});
    const ValueId cache = net.input({keys, batch, kHeads / 2, features});
    const ValueId scores =
        net.relu(b.reduce(Combiner::Sum, {batch, kHeads, keys}, {features},
                          [&](const Coordinates& at, const Coordinates& over) {
                            return b.read(query, {at[0], at[1], over[0]}) *
                                   b.read(cache, {at[2], at[0], at[1] / 2, over[0]});
                          }));
    const ValueId result =
        b.reduce(Combiner::Sum, {batch, kHeads, features}, {keys},
                 [&](const Coordinates& at, const Coordinates& over) {
                   return (b.read(scores, {at[0], at[1], over[0]}) + 1) *
                          (b.read(cache, {over[0], at[0], at[1] / 2, at[2]}) + 1);
                 });
    const Graph graph = net.finish({scores, net.relu(result)});
    ASSERT_EQ(count_cache_products(graph, target), 2);
    LoadedModel model = load(graph);
    for (const auto& [rows, length] : {std::pair(1, 0), {1, 1}, {2, 64}, {1, 141}, {12, 13}}) {
      const std::vector inputs = net.random.inputs_for(
          graph, {{batch.as_symbol()->id, rows}, {keys.as_symbol()->id, length}});
      EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs)))
          << features << " " << length;
    }
  }
}

TEST_P(CacheProducts, ServeHeadsThatAreStackedAsRows) {
  const Graph graph = import_text(23, R"(
      (float[1,4,queries,16] q, float[1,2,keys,16] k, float[1,2,keys,16] v) => (float[] y) {
        y = Attention(q, k, v) })");
  EXPECT_EQ(count_cache_products(graph, target), 2);
  Random random(1);
  LoadedModel model = load(graph);
  for (const int64_t queries : {1, 3}) {
    const std::vector inputs{random.tensor(floats({1, 4, queries, 16})),
                             random.tensor(floats({1, 2, 70, 16})),
                             random.tensor(floats({1, 2, 70, 16}))};
    EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs))) << queries;
  }
}

INSTANTIATE_TEST_SUITE_P(On, CacheProducts,
                         testing::Values("avx2", "sixteen_lanes", "sse4", "aarch64", "armv7"),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test
