// Products that round their activations to bytes, and sum blocks in integers.

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <cmath>

#include "ir/evaluator.h"
#include "targets/presets.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"
#include "tests/support/random_layers.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

struct BlockFormat {
  int bits = 4;
  int64_t block = 32;
  bool has_zero_points = true;
};

class BlockNetwork : public Network {
 public:
  using Network::Network;

  /// With `are_largest`, every code has all its bits set.
  ValueId product(ValueId x, int64_t n, const BlockFormat& format, bool are_largest = false) {
    const auto codes = [&](Shape shape, bool largest) {
      const int64_t most = (1 << format.bits) - 1;
      return b.constant(Tensor::generate({ElementType::UInt8, std::move(shape)}, [&](int64_t) {
        return Scalar::from_integer(largest ? most : random.between(0, most));
      }));
    };
    Shape shape = b.shape(x);
    const Extent k = std::exchange(shape.back(), n);
    const Shape blocks{ceil_div(k, format.block), n};
    Quantization quantization{.scale = weights(blocks), .axis = 0, .block = format.block};
    if (format.has_zero_points) quantization.zero_point = codes(blocks, false);
    const ValueId right = b.dequantize(codes({k, n}, are_largest), quantization);
    return b.add(MatMul{FactorRounding::Int8Blocks}, {x, right}, floats(shape));
  }
};

/// Returns rows that lose nothing by being rounded: whole multiples of a power of two, which
/// differs from block to block, with 127 times that in every 16 elements.
Tensor rows_of_bytes(Random& random, const Shape& shape) {
  const int64_t k = shape.back().fixed();
  double unit = 1;
  return Tensor::generate(floats(shape), [&](int64_t offset) {
    if (offset % k % 32 == 0) unit = std::exp2(random.between(-3, 0));
    const int64_t code =
        offset % k % 16 == 0 ? random.pick<int64_t>({-127, 127}) : random.between(-127, 127);
    return Scalar::from_float(unit * static_cast<double>(code));
  });
}

bool sums_in_integers(const Graph& graph, const Target& target,
                      const PrecisionOptions& precision = {}) {
  const TaskGraph program = to_tasks(graph, target, precision);
  return std::ranges::any_of(find_workloads(program, target, 2), [](const Workload& workload) {
    return workload.fallback().config.template_name == "block_matmul";
  });
}

class BlockProducts : public MachineTest {};

TEST_P(BlockProducts, AreRightForAnyFormatAndConfig) {
  for (unsigned seed = 0; seed < case_count(); ++seed) {
    SCOPED_TRACE(seed);
    BlockNetwork net(seed);
    Random& random = net.random;
    const BlockFormat format{std::array{4, 8, 2}.at(seed % 3), random.pick<int64_t>({16, 32, 64}),
                             !random.one_in(3)};
    Shape shape = random.pick<Shape>({{1}, {11}, {net.open(5)}, {net.open(2), net.open(3)}});
    shape.emplace_back(random.one_in(2) ? 96 : random.between(48, 130));
    const Graph graph =
        net.finish({net.relu(net.product(net.input(shape), random.between(30, 70), format))});
    ASSERT_TRUE(sums_in_integers(graph, target));
    LoadedModel model = load(graph, [&](const Workload& workload) {
      return random_config(random, workload, target, "block_matmul");
    });
    for (const int64_t extent : {1, 3, 14}) {
      Shape sized = shape;
      std::ranges::replace_if(sized, &Extent::is_open, extent);
      const std::vector inputs{rows_of_bytes(random, sized)};
      ASSERT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs))) << extent;
    }
  }
}

TEST_P(BlockProducts, TheLargestCodesOverflowNoSum) {
  for (const int bits : {4, 8}) {
    BlockNetwork net;
    const Graph graph = net.finish({net.product(net.input({2, 64}), 32, {bits}, true)});
    const std::vector inputs{Tensor::generate(
        floats({2, 64}), [](int64_t offset) { return Scalar::from_float(offset < 64 ? 3 : -3); })};
    EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs))) << bits;
  }
}

TEST_P(BlockProducts, RoundLittleAndKeepWhatIsNotFinite) {
  constexpr int64_t kLength = 80;
  constexpr int64_t kColumns = 24;
  BlockNetwork net;
  const Graph graph = net.finish({net.product(net.input({5, kLength}), kColumns, {})});
  const Tensor rows = net.random.tensor(floats({5, kLength}));
  EXPECT_TRUE(are_close(run(graph, {rows}), evaluate(graph, {rows}), 0.01));

  // The last row is zeros, and the one before it is ordinary.
  std::vector<float> odd(rows.elements<float>().begin(), rows.elements<float>().end());
  odd[3] = NAN;
  odd[kLength + 40] = INFINITY;
  odd[2 * kLength + 79] = -INFINITY;
  std::fill(odd.end() - kLength, odd.end(), 0);
  const Tensor result = run(graph, {Tensor::from(rows.type(), odd)}).front();
  for (int64_t i = 0; i < result.size(); ++i) {
    EXPECT_EQ(std::isfinite(result.float_at(i)), i >= 3 * kColumns) << i;
    if (i >= 4 * kColumns) EXPECT_EQ(result.float_at(i), 0) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(On, BlockProducts,
                         testing::Values("avx2", "sixteen_lanes", "sse4", "aarch64", "cortex_a76",
                                         "armv7", "host"),
                         name_of_machine);

std::string matmul_n_bits_text(int accuracy_level) {
  std::string codes = "0";
  for (int i = 1; i < 32 * 32; ++i) codes += fmt::format(", {}", i * i % 251);
  return fmt::format(R"((float[1,64] x) => (float[] y)
      <uint8[32,2,16] q = {{{}}}, float[32,2] s = {{{}}}> {{
        y = com.microsoft.MatMulNBits<K = 64, N = 32, block_size = 32, accuracy_level = {}>(x, q, s)
      }})",
                     codes, fmt::join(std::vector(64, 0.5), ", "), accuracy_level);
}

Graph matmul_n_bits(int accuracy_level) {
  return import_text(21, matmul_n_bits_text(accuracy_level));
}

TEST(BlockProductChoice, ActivationsAreRoundedOnlyWhereTheFileAndTheUserAllowIt) {
  const Target cpu = *find_target("x86-64");
  EXPECT_TRUE(sums_in_integers(matmul_n_bits(4), cpu));
  EXPECT_TRUE(sums_in_integers(matmul_n_bits(4), cpu, {Precision::Fp16}));
  for (const int level : {0, 1, 2, 3}) EXPECT_FALSE(sums_in_integers(matmul_n_bits(level), cpu));
  EXPECT_FALSE(sums_in_integers(matmul_n_bits(4), cpu, {Precision::Fp32}));
  EXPECT_FALSE(sums_in_integers(matmul_n_bits(4), cpu, {Precision::AsModel, {"*"}}));
  EXPECT_EQ(to_tasks(matmul_n_bits(4), *find_target("jetson-nano")).tasks.size(), 1);
}

TEST(BlockProductChoice, ReportsKnowWhetherActivationsAreRounded) {
  Workspace workspace;
  workspace.write("m.onnx", model_file(21, matmul_n_bits_text(4)));
  for (const std::string flags : {"", "--precision fp32", "--keep-fp32 '*'"}) {
    const Outcome outcome = workspace.shell("onnxc m.onnx " + flags +
                                            " && onnxc inspect m.tar && onnxc verify m.onnx m.tar");
    EXPECT_EQ(outcome.status, 0) << outcome.output << outcome.errors;
    EXPECT_EQ(count_of(outcome.output, "block_matmul"), flags.empty() ? 1 : 0) << flags;
    EXPECT_EQ(count_of(outcome.output, "the quantised model"), flags.empty() ? 1 : 0) << flags;
    EXPECT_EQ(count_of(outcome.errors, "--keep-fp32 changes nothing"), 0);
  }
}

TEST(BlockProductChoice, ProductsOfOneFactorRoundItOnce) {
  BlockNetwork net;
  const ValueId x = net.input({1, 64});
  const Graph graph = net.finish({net.product(x, 32, {}), net.product(x, 48, {})});
  EXPECT_EQ(to_tasks(graph, *find_target("x86-64")).tasks.size(), 4);
}

}  // namespace
}  // namespace onnxc::test
