// Every template, on seeded random shapes and configs, against the reference evaluator.

#include "backends/templates.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "backends/module.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/random_layers.h"

namespace onnxc::test {
namespace {

using testing::ContainsRegex;
using testing::Not;

int64_t flops_of(const TaskGraph& program) {
  int64_t flops = 0;
  for (const Task& task : program.tasks) flops += task.flops();
  return flops;
}

ValueId random_image(Network& net, int64_t channels, size_t axes) {
  Shape shape{net.random.between(1, 2), channels};
  for (size_t axis = 1; axis <= axes; ++axis)
    shape.push_back(net.random.between(1, axis == axes ? 30 : 6));
  const ValueId image = net.input(shape);
  // A pool of one tap changes nothing but the layout.
  return net.random.one_in(3) ? image : net.pool(image, Combiner::Max, Window(axes));
}

/// Gives the layer an epilogue and, mostly, a reader that wants it blocked.
Graph finish_layer(Network& net, ValueId layer) {
  if (net.random.one_in(2)) layer = net.per_channel(Op::Add, layer);
  if (net.random.one_in(3)) layer = net.relu(net.add(layer, net.input(net.b.shape(layer))));
  return net.finish({net.random.one_in(3)
                         ? layer
                         : net.pool(layer, Combiner::Max, Window(net.b.shape(layer).size() - 2))});
}

class Templates : public MachineTest {
 protected:
  std::string by_target(const char* cpu, const char* gpu, const char* mali) const {
    if (!target.gpu) return cpu;
    return target.kind == "mali" ? mali : gpu;
  }

  /// Goes on until the template `wanted` has had a quarter of the cases at least.
  void check_random_cases(const std::string& wanted, const std::function<Graph(Network&)>& make) {
    constexpr int64_t kMostFlopsIfSlow = 60000;
    constexpr std::array<unsigned, 3> kDivisorByPace{1, 16, 8};
    const unsigned cases =
        std::max(case_count() / kDivisorByPace.at(static_cast<size_t>(machine.pace)), 1U);
    unsigned done = 0;
    unsigned with_wanted = 0;
    for (unsigned seed = 0; (done < cases || 4 * with_wanted < cases) && !HasFailure(); ++seed) {
      ASSERT_LT(seed, 100 * case_count()) << wanted << " is hardly ever used";
      Network net(seed);
      const Graph graph = make(net);
      const TaskGraph program = to_tasks(graph, target);
      if (machine.pace == Pace::SlowToRun && flops_of(program) > kMostFlopsIfSlow) continue;
      // On a slow machine, every case has to count.
      const bool insists = machine.pace != Pace::Quick || done >= cases;
      if (insists && !offers(program, wanted)) continue;
      ++done;
      const std::vector<Tensor> inputs = net.random.inputs_for(graph);
      std::string trace = fmt::format("seed {}\n{}", seed, print(graph));
      const auto choose = [&](const Workload& workload) {
        Config config = random_config(net.random, workload, target, insists ? wanted : "");
        with_wanted += config.template_name == wanted ? 1 : 0;
        trace += to_string(config) + "\n";
        return config;
      };
      try {
        EXPECT_TRUE(are_close(run(graph, inputs, choose), evaluate(graph, inputs))) << trace;
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what() << "\n" << trace;
      }
    }
  }

  bool offers(const TaskGraph& program, const std::string& name) const {
    return std::ranges::any_of(program.tasks, [&](const Task& task) {
      return std::ranges::any_of(candidates_for(task, target, 2), [&](const Candidate& one) {
        return one.config.template_name == name;
      });
    });
  }
};

TEST_P(Templates, DirectConvolution) {
  check_random_cases(
      by_target("direct_conv", "gpu_implicit_gemm_conv", "mali_implicit_gemm_conv"),
      [](Network& net) {
        const Window window = random_window(net.random);
        const int64_t groups = net.random.pick<int64_t>({1, 1, 1, 2});
        const ValueId image = random_image(net, groups * net.random.between(1, 20), window.size());
        return finish_layer(
            net, net.conv(image, groups == 1 ? net.random.between(8, 44) : 32, window, groups));
      });
}

TEST_P(Templates, ConvolutionAlongOneAxis) {
  check_random_cases(
      by_target("direct_conv", "gpu_implicit_gemm_conv", "mali_spatial_conv"), [](Network& net) {
        Window window(2);
        window[net.random.between(0, 1)] = {7, net.random.between(1, 2), 1, 3};
        return finish_layer(net, net.conv(random_image(net, net.random.between(8, 14), 2),
                                          net.random.between(8, 20), window));
      });
}

TEST_P(Templates, PointwiseConvolution) {
  check_random_cases(
      by_target("pointwise_conv", "gpu_implicit_gemm_conv", "mali_implicit_gemm_conv"),
      [](Network& net) {
        const Window window(net.random.between(1, 3), {1, net.random.pick<int64_t>({1, 1, 2})});
        const int64_t groups = net.random.pick<int64_t>({1, 1, 1, 3});
        const ValueId image = random_image(net, groups * net.random.between(1, 35), window.size());
        return finish_layer(
            net, net.conv(image, groups == 1 ? net.random.between(8, 70) : 48, window, groups));
      });
}

TEST_P(Templates, ConvolutionWithFewFiltersOrRunTimeWeights) {
  check_random_cases(
      by_target("planar_conv", "gpu_direct_conv", "gpu_direct_conv"), [](Network& net) {
        const Window window = random_window(net.random);
        const int64_t groups = net.random.between(1, 3);
        const ValueId image = random_image(net, groups * net.random.between(2, 4), window.size());
        const bool has_run_time_weights = net.random.one_in(3);
        const ValueId result = net.conv(
            image, groups * net.random.between(1, has_run_time_weights ? 9 : 3), window, groups);
        if (has_run_time_weights) {
          const ValueId weights = net.input(net.b.shape(net.graph.nodes.back().inputs[1]));
          net.graph.nodes.back().inputs[1] = weights;
        }
        return finish_layer(net, result);
      });
}

TEST_P(Templates, DepthwiseConvolution) {
  check_random_cases(
      by_target("depthwise_conv", "gpu_channelwise", "mali_depthwise_conv"), [](Network& net) {
        const Window window = random_window(net.random);
        const int64_t channels = net.random.between(8, 35);
        return finish_layer(
            net, net.conv(random_image(net, channels, window.size()), channels, window, channels));
      });
}

TEST_P(Templates, Pooling) {
  check_random_cases(by_target("pool", "gpu_channelwise", "gpu_channelwise"), [](Network& net) {
    const Window window = random_window(net.random);
    const ValueId image =
        random_image(net, net.random.pick<int64_t>({1, 8, 13, 32}), window.size());
    return finish_layer(
        net, net.pool(image, net.random.pick<Combiner>({Combiner::Max, Combiner::Sum}), window));
  });
}

TEST_P(Templates, MatrixProduct) {
  check_random_cases(by_target("matmul", "gpu_matmul", "mali_matmul"), [](Network& net) {
    Random& random = net.random;
    const int64_t terms = random.between(1, 70);
    const ValueId lhs =
        net.input({random.between(1, 2), 1, random.pick<int64_t>({1, 1, 5, 17, 40}), terms});
    const Shape right{random.between(1, 3), terms, random.between(1, 70)};
    const ValueId product =
        net.b.matmul(lhs, random.one_in(2) ? net.weights(right) : net.input(right));
    return net.finish({net.relu(net.add(product, net.weights({right.back()})))});
  });
}

TEST_P(Templates, ThreeByThreeConvolution) {
  check_random_cases(
      by_target("winograd_conv", "gpu_winograd_conv", "mali_winograd_conv"), [](Network& net) {
        const Window window{{3, 1, 1, net.random.between(0, 2)},
                            {3, 1, 1, net.random.between(0, 2)}};
        return finish_layer(net, net.conv(random_image(net, net.random.between(8, 40), 2),
                                          net.random.between(8, 70), window));
      });
}

TEST_P(Templates, ConvolutionOfLongWindows) {
  check_random_cases(
      by_target("winograd_conv", "gpu_implicit_gemm_conv", "mali_implicit_gemm_conv"),
      [](Network& net) {
        Window window(2);
        for (WindowAxis& axis : window) {
          axis = {net.random.between(1, 8), net.random.pick<int64_t>({1, 1, 2, 3})};
          axis.padding = net.random.between(0, axis.taps - 1);
        }
        return finish_layer(net, net.conv(random_image(net, net.random.between(2, 20), 2),
                                          net.random.between(8, 30), window));
      });
}

TEST_P(Templates, ConvolutionOfOneVectorOfFiltersInEachGroup) {
  check_random_cases(
      by_target("direct_conv", "gpu_implicit_gemm_conv", "mali_implicit_gemm_conv"),
      [this](Network& net) {
        const Window window = random_window(net.random);
        const int64_t groups = net.random.between(1, 3);
        const ValueId image = random_image(net, groups * net.random.between(2, 12), window.size());
        const int64_t filters = target.blocked_layout(ElementType::Float32).channel_block;
        return finish_layer(net, net.conv(image, groups * filters, window, groups));
      });
}

TEST_P(Templates, ConvolutionOfFewChannels) {
  check_random_cases(by_target("direct_conv", "gpu_direct_conv", "mali_spatial_conv"),
                     [](Network& net) {
                       const Window window = random_window(net.random);
                       return finish_layer(
                           net, net.conv(random_image(net, net.random.between(1, 4), window.size()),
                                         net.random.between(8, 40), window));
                     });
}

TEST_P(Templates, ProductOfOneRow) {
  check_random_cases(by_target("matmul", "gpu_matrix_vector", "mali_matmul"), [](Network& net) {
    const int64_t terms = net.random.between(2, 300);
    if (net.random.one_in(2))
      return finish_layer(net, net.conv(net.input({1, terms, 1, 1}), net.random.between(8, 70), 1));
    return net.finish({net.relu(
        net.b.matmul(net.input({1, terms}), net.weights({terms, net.random.between(1, 70)})))});
  });
}

TEST_P(Templates, Reduction) {
  check_random_cases(
      by_target("generic", "gpu_row_reduction", "gpu_row_reduction"), [](Network& net) {
        const ValueId x = random_image(net, net.random.between(1, 40), 2);
        const int64_t first = net.random.between(1, 3);
        const int64_t last = net.random.between(first, 3);
        Shape shape = net.b.shape(x);
        Shape extents;
        for (int64_t axis = first; axis <= last; ++axis)
          extents.push_back(std::exchange(shape[axis], 1));
        const ValueId reduced = net.b.reduce(
            net.random.pick<Combiner>({Combiner::Sum, Combiner::Max}), shape, extents,
            [&](Coordinates at, const Coordinates& over) {
              std::ranges::copy(over, at.begin() + first);
              return net.b.read(x, at) - 2;  // Shows a term that is wrongly taken from outside.
            });
        return net.finish({net.per_channel(Op::Mul, reduced)});
      });
}

TEST_P(Templates, RandomGraphs) {
  check_random_cases(by_target("generic", "gpu_generic", "gpu_generic"),
                     [](Network& net) { return random_graph(net.random.between(0, 1 << 30)); });
}

// Loops over such rows step their pointers by other amounts than they load. LLVM's load and store
// optimiser for armv7 has got that wrong.
TEST_P(Templates, NarrowRowsThatAreJoinedOrStrided) {
  check_random_cases(by_target("generic", "gpu_generic", "gpu_generic"), [](Network& net) {
    Random& random = net.random;
    const int64_t rows = random.between(20, 100);
    const auto narrow_part = [&] {
      const int64_t width = random.between(1, 7);
      if (random.one_in(2)) return net.input({rows, width});
      const int64_t stride = random.between(1, 3);
      const ValueId wider = net.input({rows, width * stride + random.between(0, 3)});
      return net.b.map({rows, width}, [&](const Coordinates& at) {
        return net.b.read(wider, {at[0], at[1] * stride});
      });
    };
    std::vector<ValueId> outputs;
    while (outputs.size() < 3) {
      std::vector<ValueId> parts{narrow_part()};
      while (parts.size() < 2 || random.one_in(3)) parts.push_back(narrow_part());
      ValueId joined = net.b.concat(parts, 1);
      if (random.one_in(3)) joined = net.per_channel(Op::Mul, joined);
      outputs.push_back(random.one_in(4) ? net.add(joined, net.input(net.b.shape(joined)))
                                         : net.relu(joined));
    }
    return net.finish(outputs);
  });
}

TEST_P(Templates, TwoRowsOfThreeJoinedBeforeARelu) {
  Network net;
  const Graph graph =
      net.finish({net.relu(net.b.concat({net.input({100, 3}), net.input({100, 3})}, 1))});
  const std::vector<Tensor> inputs = net.random.inputs_for(graph);
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), 0));
}

TEST_P(Templates, IntegerConvolutionPoolingAndProduct) {
  Network net;
  const auto integers = [&](Shape shape) {
    return net.b.input("x", {ElementType::Int32, std::move(shape)});
  };
  const ValueId convolved = net.b.conv(integers({1, 4, 5, 9}), integers({6, 2, 3, 3}),
                                       {Window(2, {3, 1, 1, 1}), 2}, {5, 9});
  const Graph graph = net.finish({net.b.matmul(
      net.pool(convolved, Combiner::Max, Window(2, {2, 1, 1, 1})), integers({10, 3}))});
  const std::vector<Tensor> inputs = net.random.inputs_for(graph);
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs)));
}

TEST_P(Templates, PaddingLanesHoldZeroAfterAPlainLayer) {
  Network net;
  const ValueId plain = net.b.matmul(net.input({1, 9, 3, 4}), net.weights({4, 5}));
  const ValueId pooled = net.pool(plain, Combiner::Sum, Window(2));
  const Graph graph = net.finish({net.conv(pooled, 8, 1)});
  for (const Task& task : to_tasks(graph, target).tasks)
    EXPECT_FALSE(task.anchor() != nullptr && task.anchor()->is<MatMul>() &&
                 task.result().has_padding());
  const std::vector<Tensor> inputs = net.random.inputs_for(graph);
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs)));
}

TEST_P(Templates, NaNReachesExactlyTheOutputsThatReadIt) {
  Network net;
  const ValueId x = net.input({1, 11, 9, 9});
  const Graph graph = net.finish({net.conv(
      net.pool(net.relu(net.conv(x, 11, 1)), Combiner::Max, Window(2, {3, 1, 1, 1})), 9, 1)});
  const Tensor finite = net.random.tensor(net.b.type(x));
  const Tensor input = Tensor::generate(
      finite.type(), [&](int64_t i) { return i == 40 ? Scalar::from_float(NAN) : finite.at(i); });
  const Tensor expected = evaluate(graph, {input})[0];
  ASSERT_TRUE(std::isnan(expected.float_at(40)) && !std::isnan(expected.float_at(0)));
  EXPECT_TRUE(is_close(run(graph, {input})[0], expected));
}

INSTANTIATE_TEST_SUITE_P(On, Templates, testing::ValuesIn(machine_names(Pace::SlowToRun)),
                         name_of_machine);
INSTANTIATE_TEST_SUITE_P(OnInOrder, Templates, testing::Values("cortex_a53", "cortex_a55"),
                         name_of_machine);

TEST(Presets, AnImpossibleNumberOfCoresIsNoTarget) {
  for (const char* name : {"cuda:sm_75x0", "cuda:sm_75x99999", "mali:t860x0", "mali:t860x99999"})
    EXPECT_FALSE(find_target(name)) << name;
}

TEST(Module, DoesNotDependOnWhatWasCompiledBefore) {
  const auto compile_for = [](const char* name) {
    const Target target = *find_target(name);
    Network net;
    const Task task =
        to_tasks(net.finish({net.conv(net.input({1, 16, 30, 30}), 16, 5)}), target).tasks.at(0);
    const LoweredTask lowered =
        lower(task, target, candidates_for(task, target, 1).front().config, "kernel");
    return compile_module(lowered.kernels(), target).bytes;
  };
  const auto first_gpu = compile_for("cuda");
  const auto first_cpu = compile_for("x86-64");
  EXPECT_TRUE(compile_for("x86-64") == first_cpu);
  EXPECT_TRUE(compile_for("cuda") == first_gpu);
}

TEST(CpuModule, EveryPresetMultipliesWholeVectorsAndCallsNothing) {
  const std::map<std::string, std::string> instructions{
      {"x86-64:x86-64-v2", "mulps"},
      {"x86-64:x86-64-v3", "vfmadd231ps[^\n]*ymm"},
      {"x86-64:x86-64-v3-vnni", "vfmadd231ps[^\n]*ymm"},
      {"x86-64:x86-64-v4-vnni", "vfmadd231ps[^\n]*zmm"},
      {"x86-64:x86-64-v4", "vfmadd231ps[^\n]*zmm"},
      {"aarch64", R"(fmla.v[0-9]+\.4s, v[0-9]+\.4s, v[0-9]+\.s\[)"},
      {"armv7", R"(vfma\.f32.q)"}};
  for (const Preset& preset : presets()) {
    const Target& target = preset.target;
    if (target.gpu) continue;
    Network net;
    const Task task =
        to_tasks(net.finish({net.conv(net.conv(net.input({1, 3, 14, 14}), 32, 1), 64, 3)}), target)
            .tasks.at(1);
    const LoweredTask lowered =
        lower(task, target, candidates_for(task, target, 1).front().config, "kernel");
    const std::string assembly = compile_module(lowered.kernels(), target, true).assembly;
    EXPECT_THAT(assembly, ContainsRegex(instructions.at(target.kind == "x86-64" ? target.name()
                                                                                : target.kind)))
        << target.name();
    EXPECT_THAT(assembly, Not(ContainsRegex("\t(callq|bl|blx)\t"))) << target.name();
  }
}

TEST(CpuModule, ALittleCoreLoadsHalvesOfVectorsBetweenItsMultiplyAdds) {
  Network net;
  const Graph graph = net.finish({net.conv(net.conv(net.input({1, 3, 6, 7}), 32, 1), 8, 1)});
  const auto assembly_for = [&](const Target& target) {
    const Task task = to_tasks(graph, target).tasks.at(1);
    const Config config{"pointwise_conv",
                        {{"rows", 7}, {"vectors", 2}, {"chunk_tiles", 6}, {"prefetch", 0}}};
    return compile_module(lower(task, target, config, "kernel").kernels(), target, true).assembly;
  };
  const auto three_beats_of = [](std::initializer_list<const char*> instructions) {
    std::string beat;
    for (const char* instruction : instructions)
      beat += fmt::format("\t{}[^\n]*\n(\\.Lannotation[^\n]*\n|\t*//[^\n]*\n)*", instruction);
    return ContainsRegex("(" + beat + "){3}");
  };
  EXPECT_THAT(assembly_for(*find_target("aarch64:cortex-a53")),
              three_beats_of({"ldr\td", "mov\tv", "fmla", "ldr\tx", "fmla", "fmla"}));
  EXPECT_THAT(assembly_for(*find_target("aarch64:cortex-a55")),
              three_beats_of({"ldr\td", "fmla", "ldr\tx", "fmla", "mov\tv", "fmla"}));
  EXPECT_THAT(assembly_for(*find_target("aarch64:cortex-a72")), Not(ContainsRegex("ldr\td")));
}

TEST(CpuModule, ATargetFileOfAnyKindMaySetEitherFlag) {
  Network net;
  const Graph graph = net.finish({net.conv(net.conv(net.input({1, 3, 6, 7}), 32, 1), 16, 3)});
  for (const char* kind : {"x86-64", "aarch64", "armv7"}) {
    for (const int flags : {0, 1, 2, 3}) {
      Target target = *find_target(kind);
      target.multiplies_by_lane = (flags & 1) != 0;
      target.overlaps_loads = (flags & 2) != 0;
      const Task task = to_tasks(graph, target).tasks.at(1);
      const LoweredTask lowered =
          lower(task, target, candidates_for(task, target, 1).front().config, "kernel");
      EXPECT_THAT(compile_module(lowered.kernels(), target, true).assembly,
                  ContainsRegex("fmla|vfma|vfmadd|mulps"))
          << kind << " " << flags;
    }
  }
}

TEST(CpuModule, HalvesAreMultipliedEightAtATimeByALane) {
  const Target target = *find_target("aarch64:cortex-a76");
  Network net;
  const Graph graph = net.finish({net.conv(net.conv(net.input({1, 3, 14, 14}), 32, 1), 64, 3)});
  const Task task = to_tasks(graph, target, {Precision::Fp16}).tasks.at(1);
  const LoweredTask lowered =
      lower(task, target, candidates_for(task, target, 1).front().config, "kernel");
  EXPECT_THAT(compile_module(lowered.kernels(), target, true).assembly,
              ContainsRegex(R"(fmla.v[0-9]+\.8h, v[0-9]+\.8h, v[0-9]+\.h\[)"));
}

}  // namespace
}  // namespace onnxc::test
