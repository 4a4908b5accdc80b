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

ValueId damped_recurrence(Network& net, const Extent& steps, int64_t units,
                          const Extent& sequences = 2) {
  const ValueId terms = net.input({steps, units});
  const ValueId first = net.input({1, sequences, 1, units});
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

/// These tests leave out PoCL, which takes seconds to build each kernel of a team.
using IrregularSizes = Irregular;

TEST_P(Irregular, MixedRandomGraphs) {
  const unsigned cases = std::max(case_count() / (machine.pace == Pace::Quick ? 1 : 4), 1U);
  for (unsigned seed = 0; seed < cases; ++seed) {
    const Graph graph = random_mixed_graph(seed);
    ASSERT_TRUE(is_exact(graph, Random(seed).whole_inputs_for(graph))) << "\nseed " << seed << "\n"
                                                                       << print(graph);
  }
}

TEST_P(Irregular, MixedRandomGraphsOfOpenShape) {
  const unsigned cases = std::max(case_count() / (machine.pace == Pace::Quick ? 2 : 8), 1U);
  for (unsigned seed = 0; seed < cases && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    expect_right_at_several_sizes(random_mixed_graph(seed, /*is_open=*/true), random, 3, 0);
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

/// The lines are long enough to be cut into pieces, and the best elements come late in some.
TEST_P(IrregularSizes, SelectsTheBestOfLongLines) {
  const int64_t length = machine.pace == Pace::SlowToRun ? 2100 : 9001;
  Network net;
  const Graph graph = net.finish({net.b.sort(net.input({1, length}), 1, {true}, 7).indices,
                                  net.b.sort(net.input({length, 1}), 0, {false}, 300).indices});
  const auto line = [&](const Shape& shape, int64_t slope) {
    return Tensor::generate(floats(shape), [&](int64_t i) {
      return Scalar::from_float(static_cast<double>(net.random.between(0, 999) + slope * i));
    });
  };
  EXPECT_TRUE(is_exact(graph, {line({1, length}, 1), line({length, 1}, 0)}));
}

TEST_P(IrregularSizes, SortsTheExtremesOfEveryType) {
  using enum ElementType;
  Network net;
  std::vector<ValueId> outputs;
  for (const ElementType type : {Int8, UInt32, Int64, UInt64, Float64})
    outputs.push_back(
        net.b.sort(net.b.input("x", {type, {90}}), 0, {net.random.one_in(2)}, 20).indices);
  const Graph graph = net.finish(outputs);
  EXPECT_TRUE(is_exact(graph, net.random.whole_inputs_for(graph)));
}

TEST_P(IrregularSizes, CompactsToAsManyIndicesAsAreAskedFor) {
  const int64_t length = machine.pace == Pace::SlowToRun ? 5003 : 70001;
  Network net;
  const ValueId mask = net.b.input("mask", {ElementType::Bool, {length}});
  const Graph graph =
      net.finish({net.b.add(Compact{}, {mask}, {ElementType::Int64, {length / 20}}),
                  net.b.add(Compact{}, {mask}, {ElementType::Int64, {length / 5}})});
  const Tensor flags = Tensor::generate(graph.type(mask), [&](int64_t) {
    return Scalar::from_integer(net.random.one_in(10) ? 1 : 0);
  });
  EXPECT_TRUE(is_exact(graph, {flags}));
}

/// Returns boxes with whole corners in a square of `side`, and their scores, among which are ties.
std::vector<Tensor> boxes_and_scores(Random& random, const Shape& scores, int64_t side) {
  std::array<int64_t, 2> low{};
  const Tensor boxes = Tensor::generate(floats({scores[0], scores[2], 4}), [&](int64_t i) {
    if (i % 4 < 2) low[i % 2] = random.between(0, side);
    return Scalar::from_float(
        static_cast<double>(low[i % 2] + (i % 4 < 2 ? 0 : random.between(0, 9))));
  });
  return {boxes, Tensor::generate(floats(scores), [&](int64_t) {
            return Scalar::from_float(static_cast<double>(random.between(-50, 50)));
          })};
}

ValueId suppressed(Network& net, ValueId boxes, ValueId scores, const Extent& limit,
                   std::optional<float> least_score) {
  const auto scalar = [&](float value) {
    return net.b.constant(Tensor::from(floats({}), std::vector{value}));
  };
  // No overlap of whole boxes is so near this that a division's rounding could matter.
  std::vector inputs{boxes, scores, scalar(0.3007F)};
  if (least_score) inputs.push_back(scalar(*least_score));
  const Shape shape = net.b.shape(scores);
  return net.b.add(Suppress{}, inputs, {ElementType::Int64, {shape[0], shape[1], limit}});
}

/// Crowded boxes take several batches to reach a small limit, and never reach a large one.
TEST_P(Irregular, SuppressesBoxes) {
  const Shape shape = machine.pace == Pace::SlowToRun ? Shape{1, 1, 150} : Shape{2, 2, 700};
  Network net;
  const ValueId boxes = net.input({shape[0], shape[2], 4});
  const ValueId scores = net.input(shape);
  const Graph graph = net.finish({suppressed(net, boxes, scores, 60, std::nullopt),
                                  suppressed(net, boxes, scores, shape[2], -20)});
  EXPECT_TRUE(is_exact(graph, boxes_and_scores(net.random, shape, 4)));
}

TEST_P(IrregularSizes, OneArtifactTakesLinesOfAnyLength) {
  using enum ElementType;
  Network net;
  const Extent length = net.open(40);
  const Extent updates = net.open(3);
  const ValueId x = net.input({2, length, 3});
  const ValueId places = net.b.input("places", {Int64, {2, updates}});
  const ValueId mask = net.b.input("mask", {Bool, {length}});
  const GraphBuilder::Sorted top = net.b.sort(x, 1, {true}, min(length, updates));
  const Graph graph =
      net.finish({top.indices, top.values, net.b.scan(x, 1, Combiner::Sum),
                  net.b.scatter(x, places, net.input({2, updates, 3}), 1, {Combiner::Sum}),
                  net.b.add(Compact{}, {mask}, {Int64, {updates}})});
  LoadedModel model = load(graph);
  const int64_t longest = machine.pace == Pace::SlowToRun ? 300 : 5001;
  for (const FixedShape& sizes : {FixedShape{0, 2}, {1, 1}, {5, 0}, {37, 70}, {longest, 130}}) {
    const std::vector<Tensor> inputs =
        net.random.whole_inputs_for(graph, {{0, sizes[0]}, {1, sizes[1]}});
    EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs), 0)) << to_string(sizes);
  }
}

TEST_P(IrregularSizes, OneArtifactSuppressesAnyNumberOfBoxes) {
  Network net;
  const Shape shape{1, net.open(2), net.open(50)};
  const ValueId boxes = net.input({1, shape[2], 4});
  const Graph graph =
      net.finish({suppressed(net, boxes, net.input(shape), min(shape[2], 70), -45)});
  LoadedModel model = load(graph);
  for (const int64_t count : {0, 1, 33, machine.pace == Pace::SlowToRun ? 140 : 1000}) {
    const std::vector<Tensor> inputs = boxes_and_scores(net.random, {1, 1 + count % 3, count}, 20);
    EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs), 0)) << count;
  }
}

TEST_P(IrregularSizes, OneArtifactTakesAnyNumberOfSteps) {
  Network net;
  const Graph graph = net.finish({damped_recurrence(net, net.open(3), 20)});
  LoadedModel model = load(graph);
  for (const int64_t steps : {0, 1, 6}) {
    const std::vector<Tensor> inputs = net.random.inputs_for(graph, {{0, steps}});
    EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs))) << steps;
  }
}

/// The mask has one strip or none, so the team's barriers lie in a branch.
TEST_P(Irregular, CompactsAShortOpenMask) {
  Network net;
  const Extent length = net.b.new_size({.name = "length", .bounds = {0, 500}, .typical = 50});
  const ValueId mask = net.b.input("mask", {ElementType::Bool, {length}});
  const Graph graph = net.finish({net.b.add(Compact{}, {mask}, {ElementType::Int64, {9}})});
  LoadedModel model = load(graph);
  for (const int64_t size : {0, 3, 333}) {
    const std::vector inputs{Tensor::generate({ElementType::Bool, {size}}, [](int64_t i) {
      return Scalar::from_integer(i % 50 == 1 ? 1 : 0);
    })};
    EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs), 0)) << size;
  }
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

TEST_P(IrregularSizes, ALargeBatchOfSequencesSharesItsLoadsOfWeights) {
  if (target.gpu) return;
  for (const bool is_open : {false, true}) {
    Network net;
    const int64_t many = 3 * std::max(target.cores, 2) + 1;
    const Graph graph =
        net.finish({damped_recurrence(net, 2, 131, is_open ? net.open(many) : many)});
    const Task task = to_tasks(graph, target).tasks.at(0);
    EXPECT_EQ(lower(task, target, {"recurrence"}, "kernel").launches.at(0).kernel.grid[0].typical(),
              ceil_div(many, 3));
    expect_right_at_several_sizes(graph, net.random, is_open ? 5 : 1);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Irregular, testing::ValuesIn(machine_names(Pace::SlowToRun)),
                         name_of_machine);
INSTANTIATE_TEST_SUITE_P(On, IrregularSizes,
                         testing::Values("avx2", "aarch64", "armv7", "cuda_nano",
                                         "small_groups_oclgrind"),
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
