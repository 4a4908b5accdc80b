// Quantised layers, spelled as the importer does, from the graph to the device. Scales are powers
// of two, so no real is rounded and every result must be the reference's very own, ties included.

#include <gmock/gmock.h>

#include <cmath>

#include "backends/common/anchor.h"
#include "backends/module.h"
#include "backends/templates.h"
#include "frontend/ops/quantization.h"
#include "frontend/ops/rearranging.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "passes/merge_common_subexpressions.h"
#include "targets/presets.h"
#include "tests/support/machines.h"
#include "tests/support/operator_network.h"
#include "tests/support/random_layers.h"

namespace onnxc::test {
namespace {

/// A QDQ model under construction. Its methods take and give dequantised tensors.
class QuantizedNetwork : public OperatorNetwork {
 public:
  using OperatorNetwork::OperatorNetwork;

  /// Of the whole range of the type.
  Tensor bytes(ElementType type, Shape shape) {
    return Tensor::generate({type, std::move(shape)},
                            [&](int64_t) { return Scalar::from_integer(random.between(0, 255)); });
  }
  std::vector<Tensor> byte_inputs() {
    std::vector<Tensor> inputs;
    inputs.reserve(graph.inputs.size());
    for (const Port& port : graph.inputs)
      inputs.push_back(bytes(b.type(port.value).element, b.shape(port.value)));
    return inputs;
  }

  ValueId quantized_input(Shape shape) {
    return dequantized(ops, b.input("x", {activation_type, std::move(shape)}),
                       activation_quantization(-6));
  }

  /// Mostly symmetric Int8; else of either type, with zero points.
  ValueId quantized_weights(const Shape& shape, int filter_axis) {
    Shape parameters;
    if (random.one_in(2)) {
      parameters.assign(shape.size() - filter_axis, 1);
      parameters[0] = shape[filter_axis];
    }
    const bool is_symmetric = always_symmetric || !random.one_in(3);
    const ElementType type = is_symmetric ? ElementType::Int8 : any_byte_type();
    const Tensor scales = Tensor::generate(floats(parameters), [&](int64_t) {
      return Scalar::from_float(std::ldexp(1, static_cast<int>(random.between(-8, -7))));
    });
    const Tensor zeros = is_symmetric
                             ? Tensor({type, parameters}, Bytes(element_count(parameters).fixed()))
                             : bytes(type, parameters);
    return dequantized(ops, b.constant(bytes(type, shape)),
                       {b.constant(scales), b.constant(zeros)});
  }

  ValueId quantized_scalar() {
    return dequantized(ops, b.constant(bytes(activation_type, {})), activation_quantization(-4));
  }

  ValueId requantize(ValueId reals, int exponent = -3) {
    const Quantization quantization = activation_quantization(exponent);
    return dequantized(ops, quantized(ops, reals, quantization), quantization);
  }

  ValueId quantized_conv(ValueId image, int64_t filters, const Window& window, int64_t groups = 1) {
    // The float layer settles the geometry.
    const ValueId sums = conv(image, filters, window, groups);
    Node layer = std::move(graph.nodes.back());
    graph.nodes.pop_back();
    layer.inputs[1] = quantized_weights(b.shape(layer.inputs[1]), 0);
    graph.nodes.push_back(std::move(layer));
    Shape per_filter(window.size() + 1, 1);
    per_filter[0] = filters;
    const ValueId biased = add(sums, b.constant(random.whole_tensor(floats(per_filter))));
    return requantize(random.one_in(2) ? relu(biased) : biased);
  }

  ElementType activation_type = any_byte_type();
  bool always_symmetric = false;

 private:
  ElementType any_byte_type() {
    return random.pick<ElementType>({ElementType::Int8, ElementType::UInt8});
  }

  Quantization activation_quantization(int exponent) {
    const Tensor zero = random.one_in(3) && !always_symmetric
                            ? Tensor({activation_type, {}}, Bytes(1))
                            : bytes(activation_type, {});
    return {b.constant(Tensor::from(floats({}), std::vector{std::ldexp(1.0F, exponent)})),
            b.constant(zero)};
  }
};

ValueId quantized_image(QuantizedNetwork& net, int64_t channels, size_t axes) {
  Shape shape{net.random.between(1, 2), channels};
  for (size_t axis = 1; axis <= axes; ++axis)
    shape.push_back(net.random.between(1, axis == axes ? 20 : 5));
  return net.quantized_input(shape);
}

std::vector<Task> products_of(const TaskGraph& program) {
  std::vector<Task> products;
  for (const Task& task : program.tasks)
    if (std::ranges::any_of(task.body.nodes,
                            [](const Node& node) { return node.is<Conv>() || node.is<MatMul>(); }))
      products.push_back(task);
  return products;
}

/// Whether there are products, and all are of narrow integers.
bool multiplies_integers(const TaskGraph& program) {
  const std::vector<Task> products = products_of(program);
  for (const Task& task : products)
    for (const Node& node : task.body.nodes)
      for (const ValueId factor : node.inputs)
        if (const ElementType type = task.body.type(factor).element;
            (node.is<Conv>() || node.is<MatMul>()) && (is_float(type) || byte_size(type) > 2))
          return false;
  return !products.empty();
}

class Quantized : public MachineTest {
 protected:
  void check_seeds(const std::function<ValueId(QuantizedNetwork&)>& make) {
    const unsigned cases = machine.pace == Pace::Quick ? std::max(case_count() / 4, 1U) : 1;
    for (unsigned seed = 0; seed < cases && !HasFailure(); ++seed) {
      QuantizedNetwork net(seed);
      const ValueId result = make(net);
      const std::vector<Tensor> inputs = net.byte_inputs();
      const Graph graph = net.finish({result});
      std::string trace = fmt::format("seed {}\n{}", seed, print(graph));
      EXPECT_TRUE(multiplies_integers(to_tasks(graph, target))) << trace;
      const auto choose = [&](const Workload& workload) {
        Config config = random_config(net.random, workload, target);
        trace += to_string(config) + "\n";
        return config;
      };
      EXPECT_TRUE(are_close(run(graph, inputs, choose), evaluate(graph, inputs), 0)) << trace;
    }
  }
};

TEST_P(Quantized, Convolution) {
  check_seeds([](QuantizedNetwork& net) {
    const Window window = net.random.one_in(4) ? Window(2) : random_window(net.random);
    const int64_t groups = net.random.pick<int64_t>({1, 1, 2});
    const ValueId image = quantized_image(net, groups * net.random.between(1, 19), window.size());
    return net.quantized_conv(image, groups == 1 ? net.random.between(1, 40) : 32, window, groups);
  });
}

TEST_P(Quantized, ConvolutionWhoseZeroPointVariesOverTheImage) {
  // Centred, the pixels are 255 or -255 with the signs of the first row of Winograd's transform.
  const auto by_signs = [](const Shape& shape, int64_t if_positive) {
    return Tensor::generate({ElementType::UInt8, shape}, [&](int64_t i) {
      const auto is_negative = [](int64_t at) { return at == 2 || at == 3; };
      return Scalar::from_integer(is_negative(i % 6) == is_negative(i / 6 % 6) ? if_positive
                                                                               : 255 - if_positive);
    });
  };
  QuantizedNetwork net(1);
  const Tensor pixels = by_signs({1, 16, 6, 6}, 255);
  const ValueId image = centred_integers(net.ops, net.b.input("x", pixels.type()),
                                         net.b.constant(by_signs({6, 6}, 0)));
  const ValueId weights =
      centred_integers(net.ops, net.b.constant(net.bytes(ElementType::Int8, {16, 16, 3, 3})),
                       net.b.constant(Tensor({ElementType::Int8, {}}, Bytes(1))));
  const Graph graph = net.finish({net.b.conv(image, weights, {Window(2, {3})}, {4, 4})});
  EXPECT_TRUE(multiplies_integers(to_tasks(graph, target)));
  const auto largest_tiles = [&](const Workload& workload) {
    Config config = random_config(net.random, workload, target, "winograd_integer_conv");
    if (config.template_name == "winograd_integer_conv")
      config.knobs["height"] = config.knobs["width"] = 4;
    return config;
  };
  EXPECT_TRUE(are_close(run(graph, {pixels}, largest_tiles), evaluate(graph, {pixels}), 0));
}

TEST_P(Quantized, DepthwiseConvolution) {
  check_seeds([](QuantizedNetwork& net) {
    const Window window = random_window(net.random);
    const int64_t channels = net.random.between(2, 36);
    return net.quantized_conv(quantized_image(net, channels, window.size()), channels, window,
                              channels);
  });
}

TEST_P(Quantized, MatrixProduct) {
  check_seeds([](QuantizedNetwork& net) {
    const int64_t terms = net.random.between(1, 70);
    const int64_t columns = net.random.between(1, 40);
    const ValueId lhs = net.quantized_input({2, net.random.between(1, 12), terms});
    if (net.random.one_in(3)) return net.b.matmul(lhs, net.quantized_input({2, terms, columns}));
    if (net.random.one_in(2)) return net.b.matmul(lhs, net.quantized_weights({terms, columns}, 1));
    return net.requantize(
        net.b.matmul(lhs, transposed(net.ops, net.quantized_weights({columns, terms}, 0), {1, 0})));
  });
}

TEST_P(Quantized, ActivationByTable) {
  check_seeds([&](QuantizedNetwork& net) {
    const ValueId x = net.quantized_conv(quantized_image(net, 5, 2), 20, Window(2));
    const ValueId gate = net.requantize(
        unary(net.ops, x, [](const Expr& real) { return 1 / (1 + exp(-real)); }), -7);
    const ValueId result =
        net.quantized_conv(net.requantize(binary(net.ops, x, gate, Op::Mul)), 8, Window(2));
    Graph graph = net.graph;
    graph.outputs.push_back({"y", result});
    EXPECT_THAT(print(to_tasks(graph, target)), testing::Not(testing::HasSubstr("exp(")));
    return result;
  });
}

TEST_P(Quantized, ChainOfRequantisationsByTable) {
  check_seeds([&](QuantizedNetwork& net) {
    ValueId x = net.quantized_conv(quantized_image(net, 5, 2), 20, Window(2));
    for (int link = 0; link < 4; ++link)
      x = net.requantize(net.add(unary(net.ops, x, [](const Expr& real) { return real * 0.75; }),
                                 net.quantized_scalar()));
    const ValueId result = net.quantized_conv(x, 8, Window(2));
    Graph graph = net.graph;
    graph.outputs.push_back({"y", result});
    EXPECT_THAT(print(to_tasks(graph, target)), testing::Not(testing::HasSubstr("0.75")));
    return result;
  });
}

/// A residual block, a Concat and a max pool.
ValueId small_network(QuantizedNetwork& net, int64_t channels) {
  const Window three(2, {3, 1, 1, 1});
  const ValueId stem = net.quantized_conv(net.quantized_input({1, 3, 6, 7}), channels, three);
  const ValueId branch = net.quantized_conv(stem, channels, Window(2));
  const ValueId sum = net.requantize(net.relu(net.add(stem, branch)), -2);
  const ValueId both = net.requantize(
      net.b.concat({sum, net.quantized_conv(stem, channels, three, channels)}, kChannelAxis), -2);
  const ValueId pooled = net.requantize(net.pool(both, Combiner::Max, Window(2, {3, 2, 1, 1})), -2);
  return net.quantized_conv(pooled, channels, Window(2));
}

TEST_P(Quantized, Network) {
  check_seeds(
      [](QuantizedNetwork& net) { return small_network(net, net.random.pick<int64_t>({10, 16})); });
}

INSTANTIATE_TEST_SUITE_P(On, Quantized,
                         testing::Values("host", "avx2", "sse4", "aarch64", "cortex_a76", "i8mm",
                                         "armv7", "cuda_nano", "cuda_h100", "opencl", "mali"),
                         name_of_machine);

TEST(QuantizedGraph, OnlyNarrowIntegersPassBetweenLayers) {
  for (const char* name :
       {"x86-64:x86-64-v3", "x86-64:x86-64-v4-vnni", "aarch64:cortex-a76", "cuda:sm_61"}) {
    for (unsigned seed = 0; seed < 4; ++seed) {
      QuantizedNetwork net(seed);
      net.always_symmetric = true;
      const TaskGraph program = to_tasks(net.finish({small_network(net, 16)}), *find_target(name));
      // The input's layout, four convolutions and the pool.
      EXPECT_EQ(program.tasks.size(), 6U) << name << "\n" << print(program);
      for (const Task& task : std::span(program.tasks).first(program.tasks.size() - 1))
        EXPECT_LE(byte_size(task.result().type.element), 2) << name << " " << task.name;
    }
  }
}

TEST(QuantizedGraph, ScalesAlongASummedAxisLeaveTheProductReal) {
  QuantizedNetwork net;
  const ValueId lhs = net.quantized_input({3, 8});
  const Tensor scales = Tensor::from(floats({8, 1}), std::vector<float>{1, 2, 4, 8, 1, 2, 4, 8});
  const ValueId rhs =
      dequantized(net.ops, net.b.constant(net.bytes(ElementType::Int8, {8, 8})),
                  {net.b.constant(scales), net.b.constant(net.bytes(ElementType::Int8, {}))});
  const std::vector<Tensor> inputs = net.byte_inputs();
  const Graph graph = net.finish({net.b.matmul(lhs, rhs)});
  const TaskGraph program = to_tasks(graph, *find_target("x86-64"));
  EXPECT_FALSE(multiplies_integers(program));
  EXPECT_TRUE(are_close(evaluate(program.graph, inputs), evaluate(graph, inputs), 0));
}

TEST(QuantizedGraph, EachScaleServesItsBlock) {
  Network net;
  const Quantization blocks{
      .scale = net.b.constant(Tensor::from(floats({1, 3}), std::vector<float>{1, 2, 4})),
      .zero_point = net.b.constant(
          Tensor::from({ElementType::UInt8, {1, 3}}, std::vector<uint8_t>{0, 10, 250})),
      .axis = 1,
      .block = 2};
  const ValueId q = net.b.quantize(net.input({1, 5}), blocks);
  const Graph graph = net.finish({q, net.b.dequantize(q, blocks)});
  EXPECT_THAT(print(graph), testing::HasSubstr("= dequantize(%3, %0, %1) axis=1 block=2"));
  const std::vector inputs{Tensor::from(floats({1, 5}), std::vector<float>{-1, 2.5, 7, -7, 40})};
  const std::vector<Tensor> outputs = evaluate(graph, inputs);
  EXPECT_THAT(outputs[0].elements<uint8_t>(), testing::ElementsAre(0, 2, 14, 6, 255));
  EXPECT_THAT(outputs[1].elements<float>(), testing::ElementsAre(0, 2, 8, -8, 20));
  for (const char* name : {"x86-64:x86-64-v3", "aarch64:cortex-a76"})
    EXPECT_TRUE(evaluate(to_tasks(graph, *find_target(name)).graph, inputs) == outputs) << name;
}

TEST(QuantizedGraph, QuantizersWithEqualParametersAreMerged) {
  Network net;
  const ValueId x = net.input({4});
  const auto quantize_by = [&](float scale) {
    return net.b.quantize(x, {net.b.constant(Tensor::from(floats({}), std::vector{scale})),
                              net.b.constant(Tensor({ElementType::Int8, {}}, Bytes(1)))});
  };
  Graph graph = net.finish({quantize_by(0.5), quantize_by(0.5), quantize_by(2)});
  merge_common_subexpressions(graph);
  EXPECT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(graph.outputs[0].value, graph.outputs[1].value);
}

TEST(QuantizedGraph, RepeatedPartsAreQuantisedOnce) {
  QuantizedNetwork net;
  ValueId x = net.input({1, 2});
  for (int level = 0; level < 6; ++level) x = net.b.concat({x, x, x}, 1);
  EXPECT_LT(to_tasks(net.finish({net.requantize(x)}), *find_target("x86-64")).tasks.size(), 30U);
}

TEST(QuantizedGraph, ADilatedConvolutionNeedsOnlySmallTables) {
  QuantizedNetwork net;
  net.always_symmetric = true;
  const ValueId layer =
      net.quantized_conv(net.quantized_input({1, 4, 30, 30}), 16, Window(2, {3, 1, 12, 12}));
  const std::vector<Tensor> inputs = net.byte_inputs();
  const Graph graph = net.finish({layer});
  const Graph lowered = to_tasks(graph, *find_target("x86-64:x86-64-v4-vnni")).graph;
  for (const ValueId value : lowered.value_ids())
    EXPECT_TRUE(!lowered.values[value].constant || lowered.type(value).bytes().fixed() < 1000)
        << print(lowered);
  EXPECT_TRUE(are_close(evaluate(lowered, inputs), evaluate(graph, inputs), 0));
}

TEST(QuantizedGraph, ATinyOutputScaleStillSaturatesEachWay) {
  QuantizedNetwork net;
  const Quantization coarse{net.b.constant(Tensor::from(floats({}), std::vector{16.0F})),
                            net.b.constant(net.bytes(ElementType::Int8, {}))};
  const auto term = [&] {
    return dequantized(net.ops, net.b.input("x", {ElementType::Int8, {64}}), coarse);
  };
  const ValueId sum = net.requantize(net.add(term(), term()), -125);
  const std::vector<Tensor> inputs = net.byte_inputs();
  const Graph graph = net.finish({sum});
  EXPECT_TRUE(evaluate(to_tasks(graph, *find_target("x86-64")).graph, inputs) ==
              evaluate(graph, inputs));
}

TEST(QuantizedGraph, LayersThatDifferInTheirParametersShareAKey) {
  const auto key_with = [](int exponent) {
    QuantizedNetwork net;
    const ValueId lhs = net.quantized_input({4, 16});
    const Quantization output{
        net.b.constant(Tensor::from(floats({}), std::vector{std::ldexp(1.0F, exponent)})),
        net.b.constant(
            Tensor::from({ElementType::Int8, {}}, std::vector{static_cast<int8_t>(exponent)}))};
    const ValueId result =
        quantized(net.ops, net.b.matmul(lhs, net.quantized_weights({16, 16}, 1)), output);
    return products_of(to_tasks(net.finish({result}), *find_target("x86-64"))).at(0).key();
  };
  EXPECT_EQ(key_with(2), key_with(3));
}

TEST(QuantizedModule, EachCpuMultipliesWithItsIntegerInstruction) {
  const std::map<std::string, std::string> instructions{
      {"x86-64:x86-64-v2", "pmaddwd"},
      {"x86-64:x86-64-v3", "vpmaddwd[^\n]*ymm"},
      {"x86-64:x86-64-v3-vnni", "vpdpbusd[^\n]*ymm"},
      {"x86-64:x86-64-v4-vnni", "vpdpbusd[^\n]*zmm"},
      {"aarch64:cortex-a53", R"(smlal.v[0-9]+\.4s, v[0-9]+\.4h, v[0-9]+\.h\[)"},
      {"aarch64:cortex-a76", R"(sdot.v[0-9]+\.4s, v[0-9]+\.16b, v[0-9]+\.4b\[)"},
      {"aarch64:armv8.6", "smmla"},
      {"armv7", R"(vmlal\.s16)"}};
  for (const auto& [name, instruction] : instructions) {
    const Target target = *find_target(name);
    QuantizedNetwork net;
    net.always_symmetric = true;
    // No sum of two of these weights' products fits Int16.
    const Tensor weights =
        Tensor::from({ElementType::Int8, {32, 32, 1, 1}}, std::vector<int8_t>(1024, INT8_MIN));
    const Quantization whole{net.b.constant(Tensor::from(floats({}), std::vector{1.0F})),
                             net.b.constant(Tensor({ElementType::Int8, {}}, Bytes(1)))};
    const ValueId layer = net.b.add(
        Conv{Window(2)},
        {net.quantized_input({1, 32, 6, 6}), dequantized(net.ops, net.b.constant(weights), whole)},
        floats({1, 32, 6, 6}));
    const Task task = products_of(to_tasks(net.finish({layer}), target)).at(0);
    const LoweredTask lowered =
        lower(task, target, candidates_for(task, target, 1).front().config, "kernel");
    const std::string assembly = compile_module(lowered.kernels(), target, true).assembly;
    EXPECT_THAT(assembly, testing::ContainsRegex(instruction)) << name;
    // That one would saturate.
    EXPECT_THAT(assembly, testing::Not(testing::HasSubstr("pmaddubsw"))) << name;
  }
}

}  // namespace
}  // namespace onnxc::test
