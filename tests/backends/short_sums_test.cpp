// Products of bytes that are added in Int16, with weights at and past their limits and activations
// at the ends of their range. The results are Int32, and must be the evaluator's very own.

#include <gmock/gmock.h>

#include "backends/module.h"
#include "backends/templates.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/sizes.h"
#include "ir/weight_limits.h"
#include "targets/presets.h"
#include "tests/support/machines.h"
#include "tests/support/random_layers.h"

namespace onnxc::test {
namespace {

/// A network of ConvInteger and MatMulInteger whose weights are made for some limits.
class LimitedNetwork : public Network {
 public:
  LimitedNetwork(unsigned seed, const WeightLimits& limits) : Network(seed), limits_(limits) {}

  ValueId centred_input(Shape shape) {
    const Tensor zero = Tensor::generate({limits_.activations, {}}, [&](int64_t) {
      return Scalar::from_integer(random.one_in(2) ? 0 : random.between(0, 127));
    });
    return b.dequantize(b.input("x", {limits_.activations, std::move(shape)}),
                        {.zero_point = b.constant(zero)});
  }

  ValueId limited_conv(ValueId image, int64_t filters, const Window& window, int64_t groups = 1) {
    // A float layer settles the geometry.
    Network twin;
    const ValueId like = twin.conv(twin.input(b.shape(image)), filters, window, groups);
    const Node& layer = twin.graph.nodes.back();
    return b.add(layer.primitive, {image, limited_weights(layer, twin.b.shape(layer.inputs[1]))},
                 {ElementType::Int32, twin.b.shape(like)});
  }

  ValueId limited_matmul(ValueId lhs, const Shape& weights) {
    return b.matmul(lhs, limited_weights(Node{MatMul{}}, weights));
  }

  /// The elements are all the highest, all the lowest, or a mix of those and others.
  std::vector<Tensor> extreme_inputs(int kind, const SizeValues& sizes) {
    const TensorType& type = graph.type(graph.inputs.front().value);
    const Scalar low = lowest(type.element);
    const Scalar high = highest(type.element);
    return {Tensor::generate({type.element, substitute(type.shape, sizes)}, [&](int64_t) {
      if (kind < 2) return kind == 0 ? high : low;
      return random.pick<Scalar>(
          {low, high, Scalar::from_integer(random.between(low.integer(), high.integer()))});
    })};
  }

  /// This many groups, picked at random, go past the limits.
  int offenders = 0;

 private:
  /// Returns weights of one sign that reach the limits, or go past them by up to `beyond`.
  std::vector<int> full_group(int64_t size, int64_t beyond) {
    // On NEON only negative weights can go past the limits.
    const bool must_be_negative = beyond > 0 && limits_.activations == ElementType::Int8;
    const int sign = must_be_negative || random.one_in(2) ? -1 : 1;
    const int largest = sign > 0 ? INT8_MAX : -INT8_MIN;
    int64_t left = beyond - limits_.overshoot(0, 0);
    std::vector<int> group(size);
    for (int64_t turn = 0; turn < 3 * size; ++turn) {
      int& weight = group[turn % size];
      const int64_t room = std::min<int64_t>(left, largest - sign * weight);
      const int64_t added = turn < 2 * size ? random.between(0, room) / 2 : room;
      weight += sign * static_cast<int>(added);
      left -= added;
    }
    return group;
  }

  ValueId limited_weights(const Node& product, const Shape& shape) {
    FixedShape fixed;
    for (const Extent& extent : shape) fixed.push_back(extent.fixed());
    const WeightMatrices matrices = WeightMatrices::of(product, fixed);
    std::map<FixedShape, std::vector<int64_t>> groups;
    for (int64_t i = 0; i < element_count(fixed); ++i) {
      const int64_t inner = matrices.are_filters ? matrices.taps : matrices.columns;
      const int64_t channel = i / inner % matrices.channels;
      groups[{i / inner / matrices.channels, i % inner, channel / limits_.run(),
              limits_.group_of(channel)}]
          .push_back(i);
    }
    std::vector<int64_t> beyond(groups.size());
    for (int i = 0; i < offenders; ++i)
      beyond[random.between(0, std::ssize(beyond) - 1)] = random.one_in(2) ? 1 : 100;
    std::vector<int8_t> weights(element_count(fixed));
    for (auto next = beyond.begin(); const auto& [key, places] : groups)
      for (auto place = places.begin(); const int weight : full_group(std::ssize(places), *next++))
        weights[*place++] = static_cast<int8_t>(weight);
    return b.dequantize(b.constant(Tensor::from({ElementType::Int8, shape}, weights)), {});
  }

  WeightLimits limits_;
};

Task product_task(const Graph& graph, const Target& target) {
  for (const Task& task : to_tasks(graph, target).tasks)
    if (task.anchor() != nullptr) return task;
  throw InternalError("the graph has a product");
}

class ShortSumsOfBytes : public MachineTest {
 protected:
  void check_seeds(const std::function<ValueId(LimitedNetwork&)>& make) {
    const std::vector<WeightLimits> all = weight_limits(target);
    ASSERT_FALSE(all.empty());
    int with_excess = 0;
    for (unsigned seed = 0; seed < std::max(case_count() / 4, 6U) && !HasFailure(); ++seed) {
      const WeightLimits& limits = all[seed % all.size()];
      LimitedNetwork net(seed, limits);
      net.offenders = seed / 3 % 2 == 0 ? 0 : 3;
      const ValueId result = make(net);
      const SizeValues sizes = net.random.sizes_for(net.graph);
      std::vector<std::vector<Tensor>> inputs;
      for (const int kind : {0, 1, 2}) inputs.push_back(net.extreme_inputs(kind, sizes));
      const Graph graph = net.finish({result});
      const Task task = product_task(graph, target);
      std::string trace = fmt::format("seed {}\n{}", seed, print(task.body));
      const ShortSums proof = short_sums_of(*task.anchor());
      with_excess += proof.excess_steps > 0 ? 1 : 0;
      EXPECT_GE(proof.products, net.offenders == 0 ? limits.products : 0) << trace;

      LoadedModel model = load(graph, [&](const Workload& workload) {
        Config config = random_config(net.random, workload, target);
        trace += to_string(config) + "\n";
        return config;
      });
      for (const std::vector<Tensor>& input : inputs)
        EXPECT_TRUE(are_close(model.run(input), evaluate(graph, input), 0)) << trace;
    }
    EXPECT_GT(with_excess, 0);
  }
};

TEST_P(ShortSumsOfBytes, Convolution) {
  check_seeds([](LimitedNetwork& net) {
    Random& random = net.random;
    const bool is_open = random.one_in(4);
    Window window = random.one_in(3) ? Window(2) : random_window(random);
    if (is_open) window.back() = {3, random.between(1, 2), 1, 1};
    const int64_t groups = random.pick<int64_t>({1, 1, 2});
    Shape image{random.between(1, 2), groups * random.between(9, 40)};
    for (size_t axis = 1; axis <= window.size(); ++axis)
      image.push_back(random.between(1, axis == window.size() ? 20 : 5));
    if (is_open) image.back() = net.open(12);
    return net.limited_conv(net.centred_input(image), groups == 1 ? random.between(8, 40) : 32,
                            window, groups);
  });
}

TEST_P(ShortSumsOfBytes, MatrixProduct) {
  check_seeds([](LimitedNetwork& net) {
    Random& random = net.random;
    const int64_t k = random.between(9, 90);
    const Extent rows = random.one_in(3) ? net.open(9) : Extent(random.between(1, 14));
    Shape weights{k, random.between(1, 50)};
    if (random.one_in(3)) weights.insert(weights.begin(), 2);
    return net.limited_matmul(net.centred_input({2, rows, k}), weights);
  });
}

INSTANTIATE_TEST_SUITE_P(On, ShortSumsOfBytes,
                         testing::Values("avx2", "sse4", "sixteen_lanes", "aarch64", "armv7"),
                         name_of_machine);

/// Returns what is proven of one column of 64 weights that starts with `first`, and is zero after.
ShortSums proof_for(const std::string& target, std::vector<int8_t> first) {
  first.resize(64);
  return prove_short_sums(Tensor::from({ElementType::Int8, {64, 1}}, first), {.channels = 64},
                          *find_target(target));
}

TEST(WeightLimits, AGroupFitsExactlyUpToItsLimit) {
  const ShortSums whole{8, 0};
  const ShortSums with_a_step{8, 1};
  EXPECT_EQ(proof_for("x86-64", {64, 0, 127, 1, 0, 64, 0, 0, -128}), whole);
  EXPECT_EQ(proof_for("x86-64", {64, 0, 127, 1, 0, 65}), with_a_step);
  EXPECT_EQ(proof_for("x86-64", {-128, 127, 0, 0, -1}), with_a_step);
  EXPECT_EQ(proof_for("aarch64", {127, 127, -128, 127, -128, 0, -127}), (ShortSums{2, 0}));
  EXPECT_EQ(proof_for("aarch64", {-128, 0, -128}), (ShortSums{2, 1}));
  EXPECT_EQ(proof_for("aarch64:cortex-a76", {}), ShortSums{});
}

TEST(WeightLimits, WeightsThatAllOffendGetNoProof) {
  EXPECT_EQ(proof_for("x86-64", std::vector<int8_t>(64, 127)), ShortSums{});
  EXPECT_EQ(proof_for("aarch64", std::vector<int8_t>(64, 127)), (ShortSums{2, 0}));
  EXPECT_EQ(proof_for("aarch64", std::vector<int8_t>(64, -128)), ShortSums{});
}

TEST(WeightLimits, AReaderWithoutAProofMakesItsTensorInt16) {
  const Target target = *find_target("x86-64");
  LimitedNetwork net(1, weight_limits(target).front());
  const ValueId x = net.centred_input({4, 32});
  const Tensor large = Tensor::from({ElementType::Int8, {32, 8}}, std::vector<int8_t>(256, 127));
  const Graph graph = net.finish({net.limited_matmul(x, {32, 8}),
                                  net.b.matmul(x, net.b.dequantize(net.b.constant(large), {}))});
  const TaskGraph program = to_tasks(graph, target);
  EXPECT_EQ(program.tasks.size(), 3U) << print(program);
  for (const Task& task : program.tasks)
    if (const Node* product = task.anchor()) {
      EXPECT_EQ(task.body.type(product->inputs[0]).element, ElementType::Int16);
    }
}

TEST(WeightLimits, EachCpuMultipliesProvenWeightsAsBytes) {
  const std::map<std::string, std::vector<std::string>> instructions{
      {"x86-64:x86-64-v2", {"pmaddubsw", "paddw"}},
      {"x86-64:x86-64-v3", {"vpmaddubsw[^\n]*ymm", "vpaddw"}},
      {"x86-64:x86-64-v4", {"vpmaddubsw[^\n]*zmm", "vpaddw"}},
      {"aarch64:cortex-a53", {R"(smlal2.v[0-9]+\.8h, v[0-9]+\.16b)", "sadalp"}},
      {"armv7", {R"(vmlal\.s8)", R"(vpadal\.s16)"}}};
  for (const auto& [name, wanted] : instructions) {
    const Target target = *find_target(name);
    LimitedNetwork net(1, weight_limits(target).back());
    const ValueId layer = net.limited_conv(net.centred_input({1, 32, 6, 6}), 32, Window(2));
    const Graph graph = net.finish({layer});
    const Task task = product_task(graph, target);
    const LoweredTask lowered =
        lower(task, target, candidates_for(task, target, 1).front().config, "kernel");
    const std::string assembly = compile_module(lowered.kernels(), target, true).assembly;
    for (const std::string& instruction : wanted)
      EXPECT_THAT(assembly, testing::ContainsRegex(instruction)) << name;
  }
}

}  // namespace
}  // namespace onnxc::test
