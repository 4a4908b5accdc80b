// The Mali templates on Float16 and on narrow integers.

#include <gmock/gmock.h>

#include "backends/opencl/opencl_module.h"
#include "backends/templates.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

constexpr std::array kMaliTemplates{"mali_spatial_conv", "mali_implicit_gemm_conv",
                                    "mali_winograd_conv", "mali_depthwise_conv", "mali_matmul"};

/// A layer for the template `name`, of factors that `make` makes, and with sums of
/// `accumulator_type`.
Graph narrow_layer(Network& net, const std::string& name, ElementType left, ElementType right,
                   const std::function<Tensor(const TensorType&)>& make) {
  GraphBuilder& b = net.b;
  Random& random = net.random;
  const ElementType sum = accumulator_type(left);
  const int64_t channels = random.pick<int64_t>({9, 20, 44});
  const int64_t width = random.between(3, 7);
  int64_t filters = random.pick<int64_t>({6, 8, 20});
  ValueId layer{};
  if (name == "mali_matmul") {
    const TensorType rhs{right, {channels, filters}};
    const ValueId lhs = b.input("x", {left, {width, channels}});
    layer = b.add(MatMul{}, {lhs, random.one_in(3) ? b.input("y", rhs) : b.constant(make(rhs))},
                  {sum, {width, filters}});
  } else {
    const int64_t groups = name == "mali_depthwise_conv" ? filters = channels : 1;
    const int64_t taps = name == "mali_implicit_gemm_conv" && random.one_in(2) ? 1 : 3;
    const TensorType type{left, {1, channels, 3, width}};
    ValueId image = b.input("x", type);
    // A depthwise layer of ones changes nothing but the layout.
    if (!random.one_in(4)) {
      const Tensor ones = Tensor::generate({right, {channels, 1, 1, 1}},
                                           [&](int64_t) { return *literal(right, 1).constant(); });
      const ValueId wide =
          b.add(Conv{Window(2), channels}, {image, b.constant(ones)}, {sum, type.shape});
      image = b.elementwise({wide}, [&](const auto& x) { return cast(x[0], left); });
    }
    layer = b.add(Conv{Window(2, {taps, 1, 1, taps / 2}), groups},
                  {image, b.constant(make({right, {filters, channels / groups, taps, taps}}))},
                  {sum, {1, filters, 3, width}});
  }
  return net.finish({layer});
}

Tensor random_bytes(Random& random, const TensorType& type) {
  return Tensor::generate(type, [&](int64_t) {
    return narrow(Scalar::from_integer(random.between(-255, 255)), type.element);
  });
}

std::vector<Tensor> inputs_by(const Graph& graph,
                              const std::function<Tensor(const TensorType&)>& make) {
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Port& input : graph.inputs) inputs.push_back(make(graph.type(input.value)));
  return inputs;
}

/// Any knobs for `name`, with half arithmetic if there can be any.
Config config_of(const std::string& name, const Workload& workload, const Target& target,
                 Random& random) {
  const KernelTemplate& family = *find_template(target, name);
  if (!family.accepts(*workload.task)) return workload.fallback().config;
  Config config{name, {}};
  for (const KnobLimits& knob : family.knobs)
    config.knobs[std::string(knob.name)] =
        random.between(knob.min, std::min(knob.max, knob.min + 3));
  config.knobs["half_math"] = 1;
  if (config.knobs.contains("vectors") && !random.one_in(4)) config.knobs["vectors"] = 2;
  return config;
}

/// PoCL and Oclgrind compute no halves, but the CUDA stand-in does, and runs the same kernels.
class NarrowMali : public MachineTest {
 protected:
  NarrowMali() {
    target.gpu->has_shared_memory = false;
    precision.precision = Precision::Fp16;
  }

  unsigned cases() const {
    return std::max(case_count() / (machine.pace == Pace::Quick ? 4 : 16), 1U);
  }

  void check_layer(Network& net, const std::string& name, const Graph& graph,
                   const std::vector<Tensor>& inputs, double tolerance) {
    std::string trace = print(graph);
    const auto choose = [&](const Workload& workload) {
      Config config = config_of(name, workload, target, net.random);
      trace += to_string(config) + "\n";
      return config;
    };
    EXPECT_TRUE(are_close(run(graph, inputs, choose), evaluate(graph, inputs), tolerance)) << trace;
    EXPECT_THAT(trace, testing::HasSubstr(name));
  }
};

TEST_P(NarrowMali, Halves) {
  for (unsigned seed = 0; seed < cases() * kMaliTemplates.size(); ++seed) {
    Network net(seed);
    const std::string name = kMaliTemplates.at(seed % kMaliTemplates.size());
    const Graph graph =
        narrow_layer(net, name, ElementType::Float16, ElementType::Float16,
                     [&](const TensorType& type) { return net.random.tensor(type); });
    check_layer(net, name, graph, net.random.inputs_for(graph), 2e-3);
  }
}

TEST_P(NarrowMali, IntegersAreExact) {
  using enum ElementType;
  for (unsigned seed = 0; seed < cases() * kMaliTemplates.size(); ++seed) {
    Network net(seed);
    const std::string name = kMaliTemplates.at(seed % kMaliTemplates.size());
    if (name == "mali_winograd_conv") continue;
    const auto any_bytes = [&](const TensorType& type) { return random_bytes(net.random, type); };
    const ElementType left =
        name == "mali_depthwise_conv" ? net.random.pick<ElementType>({UInt8, Int8, Int16}) : Int16;
    const Graph graph =
        narrow_layer(net, name, left, net.random.pick<ElementType>({Int8, Int16}), any_bytes);
    check_layer(net, name, graph, inputs_by(graph, any_bytes), 0);
  }
}

using ByteDotsOnMali = NarrowMali;

TEST_P(ByteDotsOnMali, AreExact) {
  ASSERT_EQ(target.byte_dot(), ByteDot::OfInt8);
  constexpr std::array kDense{"mali_spatial_conv", "mali_implicit_gemm_conv", "mali_matmul"};
  for (unsigned seed = 0; seed < 2 * cases() * kDense.size(); ++seed) {
    Network net(seed);
    const std::string name = kDense.at(seed % kDense.size());
    const auto any_bytes = [&](const TensorType& type) { return random_bytes(net.random, type); };
    const ElementType left = net.random.one_in(4) ? ElementType::UInt8 : ElementType::Int8;
    const Graph graph = narrow_layer(net, name, left, ElementType::Int8, any_bytes);
    check_layer(net, name, graph, inputs_by(graph, any_bytes), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(On, ByteDotsOnMali, testing::Values("cuda_pascal", "mali"),
                         name_of_machine);

TEST_P(NarrowMali, ARunThatOverflowsIsSummedAgain) {
  for (unsigned seed = 0; seed < kMaliTemplates.size(); ++seed) {
    Network net(seed);
    // Whole numbers would keep a convolution from Winograd's method.
    const auto large = [&](const TensorType& type) {
      return Tensor::generate(type, [&](int64_t) {
        return Scalar::from_float(static_cast<double>(net.random.between(-1000, 1000)) * 0.9993);
      });
    };
    const Graph graph = narrow_layer(net, kMaliTemplates.at(seed), ElementType::Float16,
                                     ElementType::Float16, large);
    check_layer(net, kMaliTemplates.at(seed), graph, inputs_by(graph, large), 2e-3);
  }
}

INSTANTIATE_TEST_SUITE_P(On, NarrowMali, testing::Values("cuda_nano", "mali", "mali_oclgrind"),
                         name_of_machine);

TEST(OpenClHalves, ClangAcceptsTheSourceWithAndWithoutTheExtension) {
  const Workspace workspace;
  if (may_skip() && workspace.shell("command -v clang-19").status != 0)
    GTEST_SKIP() << "no clang-19";
  const Target target = *find_target("mali:t860");
  std::vector<LoweredTask> lowered;
  for (unsigned seed = 0; seed < 2 * kMaliTemplates.size(); ++seed) {
    Network net(seed);
    const std::string name = kMaliTemplates.at(seed % kMaliTemplates.size());
    const Graph graph =
        seed >= kMaliTemplates.size()
            ? random_graph(seed)
            : narrow_layer(net, name, ElementType::Float16, ElementType::Float16,
                           [&](const TensorType& type) { return net.random.tensor(type); });
    const TaskGraph program = to_tasks(graph, target, {Precision::Fp16});
    for (const Workload& workload : find_workloads(program, target, 1))
      lowered.push_back(lower(*workload.task, target, config_of(name, workload, target, net.random),
                              fmt::format("kernel_{}", lowered.size())));
  }
  std::vector<const Kernel*> kernels;
  for (const LoweredTask& task : lowered)
    std::ranges::copy(task.kernels(), std::back_inserter(kernels));
  const Module module = opencl::write_module(kernels, target);
  EXPECT_THAT(module.extensions, testing::IsEmpty());
  workspace.write("module.cl", {module.bytes.begin(), module.bytes.end()});

  const auto llvm_ir = [&](const std::string& extensions) {
    const Outcome outcome = workspace.shell(
        "clang-19 -target spir -cl-std=CL1.1 -O0 -Werror -S -emit-llvm -o - module.cl -Xclang "
        "-cl-ext=" +
        extensions);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return outcome.output;
  };
  EXPECT_GT(count_of(llvm_ir("-all,+cl_khr_fp16"), "call <8 x half> @llvm.fmuladd"), 0);
  EXPECT_EQ(count_of(llvm_ir("-all"), " x half>"), 0);
  // Mesa's compiler for Midgard aborts on a loop that keeps such a sum.
  EXPECT_EQ(count_of(llvm_ir("-all"), "call <8 x float> @llvm.fmuladd"), 0);
}

}  // namespace
}  // namespace onnxc::test
