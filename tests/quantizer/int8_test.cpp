#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "driver/reports/comparison.h"
#include "ir/evaluator.h"
#include "ir/sizes.h"
#include "quantizer/int8/bargains.h"
#include "quantizer/int8/calibrate.h"
#include "quantizer/int8/divide_samples.h"
#include "quantizer/int8/judged_values.h"
#include "quantizer/int8/segments.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::SizeIs;
using Feeds = std::vector<std::vector<Tensor>>;

Program by_evaluator(Graph graph) {
  return [graph = std::move(graph)](const std::vector<Tensor>& inputs) {
    return evaluate(graph, inputs);
  };
}

Samples samples_of(const Feeds& feeds) {
  return {std::vector<std::string>(feeds.size()), [feeds](size_t sample) { return feeds[sample]; }};
}

Tensor changed(const Tensor& tensor, const std::function<double(double, int64_t)>& change) {
  return Tensor::generate(
      tensor.type(), [&](int64_t i) { return Scalar::from_float(change(tensor.float_at(i), i)); });
}

Feeds random_feeds(const Graph& graph, Random& random, size_t count) {
  Feeds feeds(count);
  for (std::vector<Tensor>& feed : feeds) {
    SizeValues sizes;
    for (const SizeSymbol& symbol : symbols_of(graph))
      sizes[symbol.id] = symbol.typical + random.between(0, 2);
    feed = random.inputs_for(graph, sizes);
  }
  return feeds;
}

Target plain_target() { return {.kind = "x86-64", .features = {"avxvnni"}, .vector_bytes = 32}; }

/// Every layer is twice as fast in int8 here, and the reference evaluator runs them.
CalibrationOptions plain_options(const Target& target = plain_target()) {
  return {.target = target,
          .max_error = 1,
          .build = by_evaluator,
          .product_seconds =
              [](const Graph& graph) {
                return std::ranges::any_of(graph.nodes, &Node::is_quantization) ? 1 : 2;
              },
          .on_progress = [](std::string_view, size_t, size_t) {}};
}

struct Quantised {
  Graph graph;
  Calibration calibration;
};

Quantised quantised(Graph graph, const Feeds& feeds,
                    const CalibrationOptions& options = plain_options()) {
  prepare_for_int8(graph, options.precision);
  std::vector<size_t> all(feeds.size());
  std::iota(all.begin(), all.end(), 0);
  Calibration calibration = calibrate(graph, samples_of(feeds), all, options);
  apply_layers(graph, calibration.layers, options.target);
  return {std::move(graph), std::move(calibration)};
}

double error_of(const Program& program, const Graph& original, const Feeds& feeds) {
  VectorSums sums;
  for (const std::vector<Tensor>& feed : feeds)
    sums += compare_tensors(program(feed).at(0), evaluate(original, feed).at(0), 0).sums;
  return sums.relative_distance();
}

/// This has padded, pointwise, grouped and depthwise convolutions, a max pool, a Concat, residual
/// sums of either sign, and a matrix product with a bias.
Graph small_network(unsigned seed, bool is_open = false) {
  Network n(seed);
  const Extent width = is_open ? n.open(6) : 6;
  ValueId x = n.relu(n.per_channel(Op::Add, n.conv(n.input({1, 3, 6, width}), 8, 3)));
  x = n.pool(x, Combiner::Max, Window(2, {3, 2, 1, 1}));
  x = n.b.concat({n.conv(x, 8, 1), n.relu(n.conv(x, 8, 3))}, kChannelAxis);
  x = n.per_channel(Op::Add, n.conv(x, 16, 1));
  x = n.add(n.conv(n.relu(n.conv(x, 8, 1)), 16, Window(2, {3, 1, 1, 1}), 2), x);
  x = n.add(n.conv(x, 16, Window(2, {3, 1, 1, 1}), 16), x);
  const Shape shape = n.b.shape(x);
  x = n.b.map({shape[3], 3, 16},
              [&](const Coordinates& at) { return n.b.read(x, {0, at[2], at[1], at[0]}); });
  return n.finish({n.add(n.b.matmul(x, n.weights({16, 12})), n.weights({12}))});
}

Graph one_product(int64_t rows, int64_t k) {
  Network n;
  return n.finish({n.b.matmul(n.input({rows, k}), n.weights({k, 16}))});
}

TEST(Int8Segments, GiveWhatTheWholeGraphGives) {
  for (unsigned seed = 0; seed < 2 * case_count(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Graph graph = random_graph(seed, seed % 2 == 1);
    std::vector<size_t> cuts;
    for (size_t position = 0; position < graph.nodes.size(); ++position)
      if (random.one_in(3)) cuts.push_back(position);
    std::set<ValueId> watched;
    for (const Port& output : graph.outputs) watched.insert(output.value);
    const std::vector<Tensor> inputs = random.inputs_for(graph, typical_sizes(symbols_of(graph)));
    Activations activations = Activations::at_start(graph, inputs);
    for (const Segment& segment : Segment::cut(graph, cuts, watched))
      segment.run(by_evaluator(segment.graph()), activations);
    std::vector<Tensor> outputs;
    outputs.reserve(graph.outputs.size());
    for (const Port& output : graph.outputs)
      outputs.push_back(activations.tensors.at(output.value));
    EXPECT_TRUE(are_close(outputs, evaluate(graph, inputs), 0));
  }
}

TEST(Int8Calibration, IsCloseOnOtherSamplesAndKnowsHowClose) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Graph graph = small_network(seed, seed % 2 == 1);
    const Quantised result = quantised(graph, random_feeds(graph, random, 16));
    EXPECT_THAT(result.calibration.layers, SizeIs(8));
    const double error =
        error_of(by_evaluator(result.graph), graph, random_feeds(graph, random, 8));
    double predicted = 0;
    for (const LayerCost& cost : result.calibration.costs)
      predicted = std::hypot(predicted, cost.error);
    EXPECT_LT(error, 0.04);
    EXPECT_THAT(error / predicted, testing::AllOf(testing::Gt(0.5), testing::Lt(2.5)));
  }
}

TEST(Int8Calibration, ChannelsOfVeryDifferentSizesKeepTheirDigits) {
  // The weights undo the factor, so each channel matters as much. One range for all would leave
  // most channels less than a step.
  const auto factor = [](int64_t channel) { return channel % 8 == 0 ? 1000.0 : 1.0; };
  Network n;
  const Tensor weights = changed(n.random.tensor(floats({32, 16})),
                                 [&](double w, int64_t i) { return w / factor(i / 16); });
  const Graph graph = n.finish({n.b.matmul(n.input({8, 32}), n.b.constant(weights))});
  const auto feeds = [&](size_t count) {
    Feeds all = random_feeds(graph, n.random, count);
    for (auto& feed : all)
      feed[0] = changed(feed[0], [&](double x, int64_t i) { return x * factor(i % 32); });
    return all;
  };
  EXPECT_LT(error_of(by_evaluator(quantised(graph, feeds(16)).graph), graph, feeds(4)), 0.015);
}

TEST(Int8Calibration, WeightsMakeUpForEachOthersRounding) {
  // All channels carry one signal, so the errors of a filter's weights could cancel entirely.
  Random random(1);
  const Product product = find_products(one_product(64, 64)).at(0);
  const Tensor signal = random.tensor(floats({64}));
  const Tensor input = changed(random.tensor(floats({64, 64})),
                               [&](double, int64_t i) { return signal.float_at(i / 64); });
  PatchMoments moments;
  for (int sample = 0; sample < 16; ++sample)
    moments.observe(product, Patches(product, input, {64, 16}), 64);
  const InputRanges ranges{1, std::vector<float>(64, 0.01F), std::vector<int>(64, 128)};
  const RoundedWeights rounded = WeightRounder(product, ranges, moments).round(std::nullopt);
  for (int64_t n = 0; n < 16; ++n) {
    double steps = 0;
    for (int64_t k = 0; k < 64; ++k)
      steps += product.filter(n)[k] * 0.01 / rounded.scales[n] -
               rounded.codes.float_at(product.offset(n, k));
    EXPECT_LT(std::abs(steps), 1.5) << "Rounding each by itself would be off by about 2.3 steps.";
  }
}

TEST(Int8Calibration, WeightsKeepWithinTheLimitsThatKernelsProve) {
  for (const ElementType activations : {ElementType::UInt8, ElementType::Int8}) {
    for (const int products : {2, 4, 8}) {
      Network n(products);
      const Graph graph = n.finish({n.conv(n.input({1, 20, 5, 5}), 16, 3)});
      const Product product = find_products(graph).at(0);
      PatchMoments moments;
      moments.observe(product, Patches(product, n.random.inputs_for(graph)[0], {1, 16, 5, 5}), 25);
      const InputRanges ranges{1, std::vector<float>(20, 0.01F), std::vector<int>(20, 128)};
      const WeightLimits limits{activations, products};
      const Tensor codes = WeightRounder(product, ranges, moments).round(limits).codes;
      EXPECT_TRUE(split_weights(codes, WeightMatrices::of(product.node, codes.shape()), limits, 0));
    }
  }
}

TEST(Int8Calibration, LeavesNoErrorInTheMeans) {
  // Small positive inputs all round down, which a second layer's bias must make up for too.
  Network n;
  const ValueId hidden = n.relu(n.b.matmul(n.input({1024, 8}), n.weights({8, 16})));
  const Graph graph = n.finish({n.b.matmul(hidden, n.weights({16, 4}))});
  Feeds feeds = random_feeds(graph, n.random, 4);
  for (auto& feed : feeds)
    feed[0] = changed(feed[0], [](double x, int64_t i) { return i < 64 ? x : 0.003; });
  const Quantised result = quantised(graph, feeds);
  ASSERT_THAT(result.calibration.layers, SizeIs(2));
  std::array<double, 4> sums{};
  for (const std::vector<Tensor>& feed : feeds) {
    const Tensor actual = evaluate(result.graph, feed)[0];
    const Tensor expected = evaluate(graph, feed)[0];
    for (int64_t i = 0; i < actual.size(); ++i)
      sums.at(i % 4) += (actual.float_at(i) - expected.float_at(i)) / 4096;
  }
  EXPECT_THAT(sums, Each(testing::DoubleNear(0, 1e-5)));
}

TEST(Int8Calibration, KeepsInFloatALayerWhoseErrorIsMagnified) {
  Network n;
  const ValueId x = n.input({8, 16});
  n.b.set_origin({"", {"angles"}});
  const ValueId angles = n.b.matmul(x, n.weights({16, 16}));
  const ValueId waves = n.b.elementwise({angles}, [](const auto& e) { return sin(e[0] * 50.0); });
  n.b.set_origin({"", {"plain"}});
  const Graph graph = n.finish({n.b.matmul(waves, n.weights({16, 16}))});
  CalibrationOptions options = plain_options();
  options.max_error = 0.1;
  const Quantised result = quantised(graph, random_feeds(graph, n.random, 8), options);
  EXPECT_THAT(result.calibration.costs,
              ElementsAre(Field(&LayerCost::kept_because, "too inexact in int8"),
                          Field(&LayerCost::kept_because, "")));
  EXPECT_LT(error_of(by_evaluator(result.graph), graph, random_feeds(graph, n.random, 4)), 0.02);
}

TEST(Int8Calibration, KeepsWithinTheLimitWhereErrorsAddUpFasterThanForeseen) {
  // All layers err alike, so their errors add up to 16 times one, and not to 4 times.
  Network n;
  const ValueId x = n.input({32, 16});
  const Tensor weights = n.random.tensor(floats({16, 16}));
  ValueId sum = n.b.matmul(x, n.b.constant(weights));
  for (int layer = 1; layer < 16; ++layer) {
    const Tensor scaled =
        changed(weights, [&](double w, int64_t) { return w * (1 + 0.01 * layer); });
    sum = n.add(sum, n.b.matmul(x, n.b.constant(scaled)));
  }
  const Graph graph = n.finish({sum});
  CalibrationOptions options = plain_options();
  options.max_error = 0.003;
  const Quantised result = quantised(graph, random_feeds(graph, n.random, 8), options);
  EXPECT_THAT(result.calibration.layers, testing::Not(IsEmpty()));
  EXPECT_LT(error_of(by_evaluator(result.graph), graph, random_feeds(graph, n.random, 4)), 0.003);
}

TEST(Int8Calibration, SaysWhyALayerStaysInFloat) {
  Network n;
  const ValueId x = n.input({4, 8});
  const auto layer = [&](const std::string& name, double factor, int64_t columns) {
    n.b.set_origin({"", {name}});
    const ValueId scaled =
        n.b.elementwise({x}, [&](const auto& e) { return max(e[0] * factor * factor, 0.0); });
    return n.b.matmul(scaled, n.weights({8, columns}));
  };
  const Graph graph = n.finish({layer("named", 1, 8), layer("slow", 2, 3),
                                layer("silent", 1e-30, 8), layer("huge", 1e30, 8)});
  CalibrationOptions options = plain_options();
  options.precision.keep_fp32 = {"nam*"};
  options.product_seconds = [](const Graph& product) {
    const bool gains = product.shape(product.outputs[0].value).back() != 3;
    return gains && std::ranges::any_of(product.nodes, &Node::is_quantization) ? 1 : 2;
  };
  std::vector<std::string> reasons;
  for (const LayerCost& cost :
       quantised(graph, random_feeds(graph, n.random, 2), options).calibration.costs)
    reasons.push_back(cost.kept_because);
  EXPECT_THAT(reasons, ElementsAre("named by --keep-fp32", "no faster in int8",
                                   "no sample gives it an input",
                                   "its input is huge or not finite on the samples"));
}

TEST(Int8Calibration, TakesAFloat16Model) {
  Network n;
  const auto half = [&](const Shape& shape) {
    return n.random.tensor({ElementType::Float16, shape});
  };
  const ValueId x = n.b.input("x", {ElementType::Float16, {1, 8, 8, 8}});
  const ValueId pooled = n.pool(x, Combiner::Max, Window(2, {3, 1, 1, 1}));
  const ValueId filters = n.b.constant(half({8, 8, 1, 1}));
  const ValueId convolved = n.b.add(Conv{Window(2, {1, 1, 1, 0})}, {pooled, filters},
                                    {ElementType::Float16, n.b.shape(x)});
  const Graph graph = n.finish({n.add(convolved, n.b.matmul(x, n.b.constant(half({8, 8}))))});
  const Quantised result = quantised(graph, random_feeds(graph, n.random, 4));
  EXPECT_THAT(result.calibration.layers, SizeIs(2));
  EXPECT_LT(error_of(by_evaluator(result.graph), graph, random_feeds(graph, n.random, 2)), 0.03);
}

TEST(Int8Calibration, TellsApartLayersWithOneNameAndTheSameWeights) {
  Network n;
  const ValueId x = n.input({8, 16});
  const ValueId weights = n.weights({16, 16});
  n.b.set_origin({"", {"step"}});
  const auto step = [&](double floor) {
    return n.b.matmul(n.b.elementwise({x}, [&](const auto& e) { return max(e[0] - floor, 0.0); }),
                      weights);
  };
  // The first layer sees only zeros and stays in float. It must not take the second's ranges.
  const ValueId silent = step(100);
  const Graph graph = n.finish({silent, step(0)});
  const Quantised result = quantised(graph, random_feeds(graph, n.random, 4));
  EXPECT_THAT(result.calibration.layers, SizeIs(1));
  Feeds loud = random_feeds(graph, n.random, 1);
  loud[0][0] = changed(loud[0][0], [](double value, int64_t) { return value + 200; });
  EXPECT_LT(error_of(by_evaluator(result.graph), graph, loud), 1e-6);
}

TEST(Int8Calibration, ListsTheLayersThatItCannotQuantise) {
  Network n;
  const ValueId x = n.input({2, 8, 8});
  const auto layer = [&](const std::string& name, ValueId left, ValueId right) {
    n.b.set_origin({"", {name}});
    return n.b.matmul(left, right);
  };
  // The rows are too many to be folded, so they are a node's result that no sample changes.
  const ValueId row = n.weights({8});
  const ValueId rows =
      n.b.map({1 << 16, 8}, [&](const Coordinates& at) { return n.b.read(row, {at[1]}); });
  const Graph graph =
      n.finish({layer("left", n.weights({2, 8, 8}), x), layer("batch", x, n.weights({2, 8, 8})),
                layer("attention", x, x), layer("constant", rows, n.weights({8, 1}))});
  EXPECT_THAT(quantised(graph, random_feeds(graph, n.random, 2)).calibration.costs,
              testing::UnorderedElementsAre(Field(&LayerCost::node, "left"),
                                            Field(&LayerCost::node, "batch")));
}

TEST(Int8Calibration, LeavesRoomIfThereAreTooFewValuesToJudgeRanges) {
  // A classifier's head sees one value of each channel in a sample.
  for (const auto& [rows, samples] : {std::pair(1, 1), std::pair(1, 3), std::pair(16, 1)}) {
    Random random(1);
    const Graph graph = one_product(rows, 64);
    const Quantised result = quantised(graph, random_feeds(graph, random, samples));
    EXPECT_THAT(result.calibration.layers, SizeIs(1));
    EXPECT_LT(error_of(by_evaluator(result.graph), graph, random_feeds(graph, random, 16)), 0.03)
        << samples << " samples of " << rows << " rows";
  }
}

TEST(Int8Calibration, KeepsInFloatALayerWhoseExactResultsAThresholdTests) {
  // The counts are whole numbers, so the least error upsets the comparison with one.
  Network n;
  const ValueId x = n.input({64, 8});
  const ValueId whole = n.b.elementwise({x}, [](const auto& e) { return round(e[0] * 3.0); });
  const Tensor ones = changed(n.random.tensor(floats({8, 4})), [](double, int64_t) { return 1; });
  const ValueId counts = n.b.matmul(whole, n.b.constant(ones));
  const Graph graph =
      n.finish({n.b.elementwise({counts}, [](const auto& e) { return equal(e[0], round(e[0])); })});
  CalibrationOptions options = plain_options();
  options.max_error = 0.1;
  EXPECT_THAT(quantised(graph, random_feeds(graph, n.random, 4), options).calibration.costs,
              ElementsAre(Field(&LayerCost::kept_because, "too inexact in int8")));
}

TEST(Int8Calibration, NamesAConvolutionAndNotThePadBeforeIt) {
  Graph graph = import_text(17, R"((float[1, 1, 4] x) => (float[1, 1, 6] y) {
    pads = Constant<value = int64[6] {0, 0, 1, 0, 0, 1}>()
    w = Constant<value = float[1, 1, 1] {2}>()
    padded = Pad(x, pads)
    y = Conv(padded, w)
  })");
  prepare_for_int8(graph, {});
  const Product product = find_products(graph).at(0);
  ASSERT_THAT(product.node.origin.onnx_nodes, SizeIs(2));
  EXPECT_EQ(product.name(), "y");
}

TEST(Int8Calibration, JudgesTensorsBeforeDecisionsAndConcats) {
  const Graph graph =
      import_text(17, R"((float[4, 8] x, float[8, 8] w) => (float[4, 16] both, int64[4, 1] top) {
    scores = MatMul(x, w)
    sure = Sigmoid(scores)
    large = Exp(scores)
    both = Concat<axis = 1>(sure, large)
    bent = Tanh(scores)
    top = ArgMax<axis = 1>(bent)
  })");
  const size_t position =
      std::ranges::find_if(graph.nodes, &Node::is<MatMul>) - graph.nodes.begin();
  const Uses uses(graph);
  std::set<std::string> labels;
  for (const ValueId value : judged_values(graph, position))
    labels.insert(uses.producer(value)->origin.label);
  EXPECT_THAT(labels, testing::IsSupersetOf({"exp", "sigmoid", "tanh"}));
  EXPECT_EQ(labels.count("concat"), 0);
}

TEST(Int8Calibration, FindsTheJudgedTensorBehindManyPaths) {
  Network n;
  const ValueId product = n.b.matmul(n.input({4, 8}), n.weights({8, 8}));
  ValueId x =
      n.b.elementwise({product}, [](const auto& e) { return cast(e[0], ElementType::Float64); });
  for (int block = 0; block < 64; ++block) x = n.add(x, n.relu(x));
  EXPECT_THAT(judged_values(n.finish({x}), 0), SizeIs(1));
}

TEST(Int8Bargains, TradeErrorForTime) {
  const auto layer = [](double error, std::vector<Bargain::Form> forms) {
    return Bargain{10, std::move(forms), {{ValueId{}, error * error}}};
  };
  using Forms = std::vector<std::optional<size_t>>;
  // Of two equal errors that are too large together, the one that saves less time goes.
  EXPECT_EQ(strike_bargains({layer(0.08, {{5}}), layer(0.08, {{6}})}, 0.1),
            (Forms{0, std::nullopt}));
  // A layer that causes half of the error for next to no time goes although the error is allowed.
  EXPECT_EQ(strike_bargains({layer(0.03, {{5}}), layer(0.03, {{9.9}})}, 0.1),
            (Forms{0, std::nullopt}));
  // A faster form is for the layer whose error matters little.
  EXPECT_EQ(strike_bargains({layer(0.05, {{5}, {4, 2}}), layer(0.01, {{5}, {4, 2}, {3, 4}})}, 0.1),
            (Forms{0, 2}));
}

TEST(Int8Samples, WildOnesAreLeftOutAndSomeAreHeldOut) {
  Random random(1);
  Feeds feeds = random_feeds(one_product(4, 8), random, 21);
  feeds[7][0] = changed(feeds[7][0], [](double x, int64_t) { return 255 * x; });
  const SampleRoles roles = divide_samples(samples_of(feeds));
  EXPECT_THAT(roles.wild, ElementsAre(7));
  EXPECT_THAT(roles.held_out, SizeIs(3));
  std::set<size_t> all(roles.fitted.begin(), roles.fitted.end());
  all.insert(roles.held_out.begin(), roles.held_out.end());
  EXPECT_THAT(all, SizeIs(20));
  // Of two samples, either may be the usual one.
  const SampleRoles few = divide_samples(samples_of({feeds[0], feeds[7]}));
  EXPECT_THAT(few.fitted, SizeIs(2));
  EXPECT_THAT(few.held_out, IsEmpty());
}

TEST(Int8Samples, ARepeatedOneIsNeitherFittedNorHeldOut) {
  Random random(1);
  const Feeds two = random_feeds(one_product(4, 8), random, 2);
  const SampleRoles roles = divide_samples(samples_of({two[0], two[0], two[1], two[0], two[1]}));
  EXPECT_THAT(roles.fitted, testing::UnorderedElementsAre(0, 2));
  EXPECT_THAT(roles.repeated, ElementsAre(1, 3, 4));
}

class Int8Artifacts : public MachineTest {};

TEST_P(Int8Artifacts, ComputeWhatTheQuantisedGraphMeans) {
  Random random(2);
  const Graph graph = small_network(2);
  const Feeds feeds = random_feeds(graph, random, 4);
  const Quantised result = quantised(graph, feeds, plain_options(target));
  LoadedModel model = load(result.graph);
  const Program program = [&](const std::vector<Tensor>& inputs) { return model.run(inputs); };
  // A tie may round the other way, which is far less than all the rounding together.
  const double rounding = error_of(by_evaluator(result.graph), graph, feeds);
  EXPECT_LT(rounding, 0.03);
  EXPECT_LT(error_of(program, result.graph, feeds), rounding / 2);
}

INSTANTIATE_TEST_SUITE_P(On, Int8Artifacts,
                         testing::Values("avx2", "sse4", "aarch64", "armv7", "cortex_a76",
                                         "cuda_nano", "cuda_pascal", "cuda_h100", "mali"),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test
