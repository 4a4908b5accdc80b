#include <gmock/gmock.h>

#include <cfloat>

#include "driver/artifact/layer_precision.h"
#include "driver/pipeline.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "passes/half_hazards.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/shell.h"
#include "tests/support/spelled_layers.h"

namespace onnxc::test {
namespace {

class StoreHalves : public testing::Test {
 protected:
  using enum ElementType;

  TaskGraph lowered(const Graph& graph) {
    StepLog steps;
    return optimize(graph, target, steps, options, &unfit);
  }

  static std::vector<std::string> precisions(const TaskGraph& program) {
    std::vector<std::string> all;
    all.reserve(program.tasks.size());
    for (const Task& task : program.tasks) all.push_back(precision_of(task));
    return all;
  }

  ValueId apply(ValueId x, const std::function<Expr(const Expr&)>& formula) {
    return b.elementwise({x}, [&](const auto& elements) { return formula(elements[0]); });
  }

  /// Rows in a tensor that must be written, since a product reads it.
  ValueId stored(ValueId rows) {
    const int64_t size = b.shape(rows).back().fixed();
    return b.matmul(rows, b.constant(Tensor::generate(floats({size, size}), [&](int64_t i) {
      return Scalar::from_float(i % (size + 1) == 0 ? 1 : 0);
    })));
  }

  ValueId row_sums(ValueId rows, Combiner combiner = Combiner::Sum) {
    return b.reduce(
        combiner, {b.shape(rows)[0], 1}, {b.shape(rows)[1]},
        [&](const auto& at, const auto& over) { return b.read(rows, {at[0], over[0]}); });
  }

  ValueId binary(Op op, ValueId x, ValueId y) {
    return b.elementwise({x, y}, [&](const auto& both) { return operate(op, {both[0], both[1]}); });
  }

  void expect_near_float32(ValueId output, double tolerance = 2e-3) {
    const Graph graph = net.finish({output});
    const TaskGraph program = lowered(graph);
    const std::vector<Tensor> inputs = net.random.inputs_for(graph);
    EXPECT_TRUE(are_close(evaluate(program.graph, inputs), evaluate(graph, inputs), tolerance))
        << print(program);
    EXPECT_THAT(precisions(program), testing::Contains("fp16"));
  }

  Network net;
  GraphBuilder& b = net.b;
  Target target = *find_target("x86-64");
  PrecisionOptions options{Precision::Fp16};
  std::vector<UnfitWeights> unfit;
};

TEST_F(StoreHalves, OnAGpuAProductRoundsAnInputUnlessThatMustBeExact) {
  target = *find_target("jetson-orin-nano");
  const ValueId x = net.input({8, 32});
  const ValueId angles = b.matmul(net.input({8, 4}), net.weights({4, 32}));
  const ValueId waves = apply(angles, [](const Expr& angle) { return cos(angle); });
  const ValueId huge = apply(x, [](const Expr& element) { return element * 1e9; });
  const Graph graph = net.finish({b.matmul(x, net.weights({32, 16})), waves, stored(huge)});
  const auto roundings = [&](Precision precision) {
    options.precision = precision;
    std::vector<FactorRounding> all;
    for (const Task& task : lowered(graph).tasks)
      if (task.anchor() != nullptr) all.push_back(rounding_of(*task.anchor()));
    return all;
  };
  using testing::UnorderedElementsAre;
  constexpr FactorRounding kExact = FactorRounding::None;
  EXPECT_THAT(roundings(Precision::Fp16),
              UnorderedElementsAre(FactorRounding::Float16, kExact, kExact));
  EXPECT_THAT(roundings(Precision::Tf32),
              UnorderedElementsAre(FactorRounding::Tf32, kExact, kExact));
  EXPECT_THAT(roundings(Precision::AsModel), testing::Each(kExact));
}

TEST_F(StoreHalves, AProductKeepsItsRoundingWhenItsTaskIsJoined) {
  target = *find_target("jetson-orin-nano");
  options.precision = Precision::Tf32;
  const ValueId wide = net.conv(net.conv(net.input({1, 3, 56, 56}), 16, 3), 96, 1);
  const Graph graph = net.finish({net.conv(net.conv(wide, 96, Window(2, {3, 1, 1, 1}), 96), 8, 1)});
  const Task task = lowered(graph).tasks.at(1);
  EXPECT_EQ(task.stages.size(), 2U);
  EXPECT_EQ(precision_of(task), "tf32");
}

TEST_F(StoreHalves, TheFactorsOfAnAngleKeepTheirDigits) {
  const ValueId positions = apply(net.input({8, 1}), [](const Expr& x) { return x * 4000; });
  const ValueId angles = b.matmul(positions, net.weights({1, 32}));
  expect_near_float32(stored(apply(angles, [](const Expr& x) { return cos(x); })));
}

TEST_F(StoreHalves, SoDoThoseOfAChainOfTransformsBeforeADivision) {
  const ValueId points =
      b.matmul(b.matmul(net.input({200, 4}), net.weights({4, 3})), net.weights({3, 3}));
  expect_near_float32(stored(apply(points, [](const Expr& x) { return tanh(0.01 / x); })));
}

TEST_F(StoreHalves, SoDoThoseOfANegativePower) {
  const ValueId product = b.matmul(net.input({200, 4}), net.weights({4, 3}));
  const Graph graph = net.finish({apply(product, [](const Expr& x) { return pow(abs(x), -1.5); })});
  EXPECT_THAT(precisions(lowered(graph)), testing::Each("fp32"));
}

TEST_F(StoreHalves, AnAnglesNeedPassesThroughSumsAndExponentials) {
  const ValueId product = b.matmul(net.input({8, 32}), net.weights({32, 400}));
  const ValueId sums = b.reduce(Combiner::Sum, {8}, {400}, [&](const auto& at, const auto& over) {
    return exp(b.read(product, {at[0], over[0]}));
  });
  const Graph graph = net.finish({apply(sums, [](const Expr& x) { return sin(x); })});
  EXPECT_THAT(precisions(lowered(graph)), testing::Each("fp32"));
}

TEST_F(StoreHalves, ScoresStayFloat32IfTheirMaskIsAnInput) {
  const ValueId scores = b.matmul(net.input({8, 32}), net.weights({32, 8}));
  const ValueId masked = net.add(scores, net.input({8, 8}));
  const Graph graph = net.finish({SpelledLayers(net).softmax(masked)});
  const PerValue<bool> hazards = find_half_hazards(graph);
  EXPECT_TRUE(hazards[masked]);
  EXPECT_FALSE(hazards[scores]);
}

TEST_F(StoreHalves, TheLayersBeforeSuchAProductAreStillHalved) {
  ValueId x = net.input({4, 32});
  for (int layer = 0; layer < 3; ++layer) x = net.relu(b.matmul(x, net.weights({32, 32})));
  const Graph graph = net.finish({apply(x, [](const Expr& angle) { return sin(angle); })});
  EXPECT_THAT(precisions(lowered(graph)), testing::ElementsAre("fp16", "fp16", "fp32"));
}

TEST_F(StoreHalves, AddsNoTaskAndRoundsOnlyWhatIsWritten) {
  const ValueId stem = net.relu(net.per_channel(Op::Add, net.conv(net.input({1, 3, 6, 6}), 16, 3)));
  const ValueId joined = b.concat({net.conv(stem, 8, 1), net.add(net.conv(stem, 16, 3), stem)}, 1);
  const ValueId pooled = net.pool(joined, Combiner::Max, Window(2, {6, 1, 1, 0}));
  const Graph graph = net.finish({b.matmul(b.reshape(pooled, {1, 24}), net.weights({24, 5}))});
  const TaskGraph program = lowered(graph);
  ASSERT_EQ(program.tasks.size(), to_tasks(graph, target).tasks.size());
  EXPECT_THAT(precisions(program), testing::Each("fp16"));
  for (const Task& task : program.tasks) {
    EXPECT_EQ(task.result().type.element, &task == &program.tasks.back() ? Float32 : Float16);
    for (const Node& node : std::span(task.body.nodes).first(task.body.nodes.size() - 1))
      EXPECT_EQ(task.body.type(node.output()).element, Float32) << task.key();
  }
  std::vector<ElementType> image_weights_and_bias;
  for (ValueId input : program.tasks[0].inputs)
    image_weights_and_bias.push_back(program.graph.type(input).element);
  EXPECT_THAT(image_weights_and_bias, testing::ElementsAre(Float32, Float16, Float32));
}

TEST_F(StoreHalves, AFactorThatTheCpuBroadcastsStaysFloat32) {
  const ValueId rows = net.relu(b.matmul(net.input({4, 32}), net.weights({32, 32})));
  const Graph graph = net.finish({b.matmul(rows, net.weights({32, 256}))});
  for (const auto& [name, of_rows] : {std::pair("x86-64", Float32), {"aarch64", Float16}}) {
    target = *find_target(name);
    const TaskGraph program = lowered(graph);
    EXPECT_EQ(program.graph.type(program.tasks.back().inputs[0]).element, of_rows) << name;
    EXPECT_EQ(program.graph.type(program.tasks.back().inputs[1]).element, Float16) << name;
  }
}

TEST_F(StoreHalves, LowersNothingUnlessAsked) {
  options = {};
  for (unsigned seed = 0; seed < case_count(); ++seed)
    EXPECT_THAT(precisions(lowered(random_graph(seed))), testing::Each("fp32"));
}

TEST_F(StoreHalves, ARowThatIsAllMaskedStillHasASoftmax) {
  const ValueId mask = b.constant(Tensor::generate(
      floats({4, 1}), [](int64_t row) { return Scalar::from_float(row == 0 ? -FLT_MAX : 0); }));
  const ValueId scores = binary(Op::Add, stored(net.input({4, 8})), mask);
  const ValueId powers = apply(binary(Op::Sub, scores, row_sums(scores, Combiner::Max)),
                               [](const Expr& x) { return exp(x); });
  const ValueId shares = binary(Op::Div, powers, row_sums(powers));
  expect_near_float32(stored(shares));
  const TaskGraph program = lowered(net.graph);
  EXPECT_EQ(program.graph.type(program.tasks.back().inputs[0]).element, Float16);
}

TEST_F(StoreHalves, SquaresAndTheirSumsMayPassTheLargestHalf) {
  const ValueId x = apply(stored(net.input({4, 64})), [](const Expr& y) { return y * 1000; });
  const ValueId squares = apply(x, [](const Expr& y) { return y * y; });
  const ValueId total = binary(Op::Add, row_sums(squares), row_sums(squares, Combiner::Max));
  expect_near_float32(
      stored(binary(Op::Div, x, apply(total, [](const Expr& y) { return sqrt(y); }))));
}

TEST_F(StoreHalves, AnEpsilonSurvivesUntilItIsDividedBy) {
  const ValueId guarded =
      apply(net.relu(stored(stored(net.input({4, 32})))), [](const Expr& x) { return x + 1e-12; });
  expect_near_float32(
      binary(Op::Add, apply(guarded, [](const Expr& x) { return log(x); }), row_sums(guarded)),
      1e-2);
}

TEST_F(StoreHalves, FloatsThatBecomeIndicesKeepTheirDigits) {
  const ValueId places = apply(net.input({4, 8}), [](const Expr& x) { return x * 1499 + 1500; });
  const ValueId table = stored(net.input({3000, 2}));
  const ValueId picked = b.map({4, 8}, [&](const Coordinates& at) {
    return b.read(table, {cast(b.read(places, at), Index), 0});
  });
  expect_near_float32(
      binary(Op::Add, picked, apply(row_sums(places), [](const Expr& x) { return x * 1e-5; })));
}

TEST_F(StoreHalves, WeightsThatDoNotFitAreKeptAndReported) {
  const auto scaled_weights = [&](double scale) {
    return apply(net.weights({8, 8}), [&](const Expr& x) { return x * scale; });
  };
  const ValueId x = stored(net.input({4, 8}));
  const ValueId large = scaled_weights(1e6);
  const ValueId small = scaled_weights(1e-7);
  b.set_origin({"matmul", {"up"}});
  const ValueId up = b.matmul(x, large);
  b.set_origin({"matmul", {"down"}});
  expect_near_float32(b.matmul(up, small));
  ASSERT_EQ(unfit.size(), 2);
  EXPECT_TRUE(unfit[0].onnx_node == "up" && unfit[0].fit.overflows());
  EXPECT_TRUE(unfit[1].onnx_node == "down" && unfit[1].fit.underflows());
}

TEST_F(StoreHalves, AKeptNodeKeepsItsWholeLayer) {
  ValueId x = net.input({1, 8, 5, 5});
  for (const std::string name : {"/a/", "/b/", "/c/", "/d/"}) {
    b.set_origin({"", {name + "Conv"}});
    x = net.conv(x, 8, 3);
    b.set_origin({"", {name + "Relu[0]"}});
    x = net.relu(x);
  }
  const Graph graph = net.finish({x});
  for (const char* pattern : {"*b/C*", "/b/Relu[0]"}) {
    options.keep_fp32 = {pattern};
    const TaskGraph program = lowered(graph);
    EXPECT_THAT(precisions(program), testing::ElementsAre("fp16", "fp32", "fp16", "fp16"));
    EXPECT_THAT(program.tasks[1].key(), testing::Not(testing::HasSubstr("float16")));
  }
  options.keep_fp32 = {"*"};
  target = *find_target("aarch64:cortex-a76");
  EXPECT_EQ(print(lowered(graph)), print(to_tasks(graph, target)));
}

TEST_F(StoreHalves, AFloat16ModelKeepsItsOwnFloat32Parts) {
  const auto halves = [&](Shape shape) {
    return b.constant(net.random.tensor({Float16, std::move(shape)}));
  };
  const auto conv = [&](ValueId image, ValueId weights) {
    return b.conv(image, weights, {Window(2)}, {4, 4});
  };
  const ValueId first = conv(b.input("x", {Float16, {1, 8, 4, 4}}), halves({8, 8, 1, 1}));
  const ValueId second = conv(binary(Op::Mul, first, halves({8, 1, 1})), halves({8, 8, 1, 1}));
  const ValueId wide = conv(apply(second, [](const Expr& x) { return cast(x, Float32); }),
                            net.weights({8, 8, 1, 1}));
  const Graph graph = net.finish({wide, b.reshape(conv(second, halves({8, 8, 1, 1})), {128})});
  options = {};
  const TaskGraph program = lowered(graph);
  EXPECT_THAT(precisions(program), testing::ElementsAre("fp16", "fp16", "fp16", "fp32"));
  EXPECT_EQ(count_of(program.tasks[0].key(), " * "), 0) << "the scale is folded into the weights";
}

TEST_F(StoreHalves, OnlyAGpuThatComputesHalvesRoundsTheInput) {
  const Graph graph = net.finish({net.conv(net.input({1, 3, 5, 5}), 8, 3)});
  for (const std::string name : {"cuda:sm_53", "cuda:sm_61"}) {
    target = *find_target(name);
    const Task task = lowered(graph).tasks.at(0);
    EXPECT_EQ(rounding_of(*task.anchor()),
              name == "cuda:sm_53" ? FactorRounding::Float16 : FactorRounding::None);
  }
}

TEST_F(StoreHalves, AConcatThatWouldBeMisalignedOnAGpuStaysFloat32) {
  target = *find_target("cuda");
  const ValueId x = net.input({1, 4, 3, 3});
  const TaskGraph program =
      lowered(net.finish({net.conv(b.concat({net.conv(x, 4, 1), net.conv(x, 4, 3)}, 1), 4, 1)}));
  ASSERT_EQ(program.tasks.size(), 3);
  EXPECT_EQ(program.tasks[0].result().type.element, Float32);
}

}  // namespace
}  // namespace onnxc::test
