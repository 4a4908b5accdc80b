// The irregular primitives at sizes that take their longer ways, and random graphs that mix them
// with all else, on every machine against the reference evaluator.

#include <cmath>

#include "backends/templates.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

ValueId damped_recurrence(Network& net, int64_t steps, int64_t units) {
  const ValueId terms = net.input({steps, units});
  const ValueId first = net.input({1, 2, 1, units});
  return net.b.recurrence(
      first, net.weights({1, 1, units, units}), steps, [&](const StepSymbols& at) {
        const Expr sum = at.products[0] / 16 + net.b.read(terms, {at.step, at.unit});
        return std::vector<Recurrence::Phase>{{0, 1, {tanh(sum)}}};
      });
}

class Irregular : public MachineTest {
 protected:
  testing::AssertionResult is_exact(const Graph& graph, const std::vector<Tensor>& inputs) {
    try {
      return are_close(run(graph, inputs), evaluate(graph, inputs), 0);
    } catch (const std::exception& error) {
      return testing::AssertionFailure() << error.what();
    }
  }
};

TEST_P(Irregular, MixedRandomGraphs) {
  const unsigned cases = std::max(case_count() / (machine.pace == Pace::Quick ? 1 : 4), 1U);
  for (unsigned seed = 0; seed < cases; ++seed) {
    const Graph graph = random_mixed_graph(seed);
    ASSERT_TRUE(is_exact(graph, Random(seed).whole_inputs_for(graph))) << "\nseed " << seed << "\n"
                                                                       << print(graph);
  }
}

TEST_P(Irregular, ALongSortKeepsTiesInOrderAndTakesNaNForGreatest) {
  Network net;
  const Tensor scores = Tensor::generate(floats({2, 1237}), [&](int64_t) {
    const double special = net.random.pick<double>({NAN, INFINITY, -INFINITY, -0.0});
    return Scalar::from_float(
        net.random.one_in(40) ? special : static_cast<double>(net.random.between(-200, 200)));
  });
  const ValueId x = net.input(scores.type().shape);
  const GraphBuilder::Sorted top = net.b.sort(x, 1, {true}, 100);
  // Nothing reads the values of the second sort, but its kernel still has to put them somewhere.
  const ValueId order = net.b.sort(x, 1, {false}, 1237).indices;
  EXPECT_TRUE(is_exact(net.finish({top.indices, top.values, order}), {scores}));
}

TEST_P(Irregular, UpdatesThatMeetApplyInOrderAndStrayOnesNowhere) {
  Network net;
  const ValueId data = net.input({7, 11});
  const ValueId places = net.b.input("places", {ElementType::Int64, {90}});
  const ValueId updates = net.input({90, 11});
  const Graph graph = net.finish({net.b.scatter(data, places, updates, 0, {}),
                                  net.b.scatter(data, places, updates, 0, {Combiner::Sum})});
  EXPECT_TRUE(is_exact(graph, net.random.whole_inputs_for(graph)));
}

TEST_P(Irregular, LongRunningSums) {
  Network net;
  const Graph graph = net.finish({net.b.scan(net.input({2, 1001, 3}), 1, Combiner::Sum)});
  EXPECT_TRUE(is_exact(graph, net.random.whole_inputs_for(graph)));
}

TEST_P(Irregular, ARecurrenceWithMoreUnitsThanABlockHasThreads) {
  Network net;
  const Graph graph = net.finish({damped_recurrence(net, 3, 261)});
  const std::vector<Tensor> inputs = net.random.inputs_for(graph);
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs)));
}

INSTANTIATE_TEST_SUITE_P(On, Irregular, testing::ValuesIn(machine_names(Pace::SlowToRun)),
                         name_of_machine);

TEST(Recurrence, ItsCodeDoesNotGrowWithTheSequence) {
  const Target& target = find_preset("x86-64", "")->target;
  const auto lines_of_code = [&](int64_t steps) {
    Network net;
    const Task task = to_tasks(net.finish({damped_recurrence(net, steps, 20)}), target).tasks.at(0);
    const LoweredTask lowered = lower(task, target, {"recurrence"}, "kernel");
    EXPECT_EQ(lowered.launches.size(), 1);
    return std::ranges::count(print(lowered.launches[0].kernel), '\n');
  };
  EXPECT_EQ(lines_of_code(100000), lines_of_code(5));
}

}  // namespace
}  // namespace onnxc::test
