// Weights that stay packed, from the graph to the device.

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <map>

#include "frontend/narrow_types.h"
#include "frontend/ops/indices.h"
#include "frontend/ops/rearranging.h"
#include "ir/evaluator.h"
#include "targets/presets.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"
#include "tests/support/operator_network.h"
#include "tests/support/random_layers.h"

namespace onnxc::test {
namespace {

class PackedNetwork : public OperatorNetwork {
 public:
  using OperatorNetwork::OperatorNetwork;

  ValueId codes(ElementType type, int bits, Shape shape) {
    const int64_t least = is_unsigned(type) ? 0 : -(1 << (bits - 1));
    return b.constant(Tensor::generate({type, std::move(shape)}, [&](int64_t) {
      return Scalar::from_integer(least + random.between(0, (1 << bits) - 1));
    }));
  }

  /// Returns [rows, length], with a scale for each block of a row.
  ValueId blocked_rows(int64_t rows, int64_t length, int bits, int64_t block,
                       bool has_zero_points) {
    const ElementType type = random.one_in(2) ? ElementType::Int8 : ElementType::UInt8;
    const Shape blocks{rows, ceil_div(length, block)};
    Quantization quantization{.scale = weights(blocks), .axis = 1, .block = block};
    if (has_zero_points) quantization.zero_point = codes(type, bits, blocks);
    return b.dequantize(codes(type, bits, {rows, length}), quantization);
  }

  /// Takes ONNX's code of the type. The codes stand for numbers below 2.
  ValueId narrow_floats(int64_t data_type, const Shape& shape) {
    const NarrowType& type = *narrow_type_of(data_type);
    const ValueId stored = b.constant(Tensor::generate({code_type(type), shape}, [&](int64_t) {
      const int64_t one = type.exponent_bias << type.mantissa_bits;
      const int64_t magnitude = std::max<int64_t>(one - random.between(0, 100), 1);
      return Scalar::from_integer(magnitude + (random.between(0, 1) << (type.bits - 1)));
    }));
    return b.map(shape,
                 [&](const Coordinates& at) { return value_of_code(type, b.read(stored, at)); });
  }

  ValueId any_weights(int64_t k, int64_t n) {
    if (random.one_in(3)) return narrow_floats(random.pick<int64_t>({16, 17, 19, 23}), {k, n});
    const int bits = random.pick<int>({2, 4, 4, 8});
    const auto block = random.pick<int64_t>({16, 24, 32, k});
    return transposed(ops, blocked_rows(n, k, bits, block, random.one_in(2)), {1, 0});
  }
};

int64_t bytes_of_constants(const TaskGraph& program) {
  std::map<std::vector<std::byte>, int64_t> distinct;
  for (const Task* task : program.kernel_tasks())
    for (const Port& input : task->body.inputs)
      if (const std::optional<Tensor>& constant = task->body.values[input.value].constant)
        distinct[{constant->bytes().begin(), constant->bytes().end()}] =
            std::ssize(constant->bytes());
  int64_t total = 0;
  for (const auto& [bytes, size] : distinct) total += size;
  return total;
}

class PackedWeights : public MachineTest {};

TEST_P(PackedWeights, ProductsAreRightForAnyFormatAndConfig) {
  const unsigned cases = machine.pace == Pace::Quick ? case_count() : 3;
  for (unsigned seed = 0; seed < cases; ++seed) {
    SCOPED_TRACE(seed);
    PackedNetwork net(seed);
    const int64_t k = net.random.between(48, 80);
    const Extent rows = net.random.pick<Extent>({1, 9, net.open(5)});
    const ValueId x = net.input({rows, k});
    const Graph graph =
        net.finish({net.relu(net.b.matmul(x, net.any_weights(k, net.random.between(30, 50))))});
    expect_right_at_several_sizes(graph, net.random, 3, 1e-5, [&](const Workload& workload) {
      EXPECT_TRUE(workload.task->decodes_weights());
      return random_config(net.random, workload, target);
    });
  }
}

TEST_P(PackedWeights, GathersDecodeOnlyTheirRows) {
  PackedNetwork net;
  const ValueId indices = net.b.input("ids", {ElementType::Int64, {net.open(4)}});
  const Graph graph =
      net.finish({gathered(net.ops, net.blocked_rows(37, 50, 4, 16, true), indices, 0)});
  const std::vector<Tensor> ids{
      Tensor::from({ElementType::Int64, {5}}, std::vector<int64_t>{0, 36, -2, 37, 17})};
  EXPECT_TRUE(are_close(run(graph, ids), evaluate(graph, ids)));
  EXPECT_LT(bytes_of_constants(to_tasks(graph, target)), 37 * 50 * 2);
}

TEST_P(PackedWeights, AProductWithHugeWeightsStaysFloat32) {
  PackedNetwork net;
  const ValueId scale = net.b.constant(Tensor::from(floats({}), std::vector{3000.0F}));
  const ValueId huge =
      net.b.dequantize(net.codes(ElementType::Int8, 8, {40, 32}), {.scale = scale});
  const Graph graph =
      net.finish({net.b.matmul(net.b.matmul(net.input({2, 40}), huge), net.weights({32, 4}))});
  precision.precision = Precision::Fp16;
  expect_right_at_several_sizes(graph, net.random, 1, 1e-2);
}

INSTANTIATE_TEST_SUITE_P(On, PackedWeights,
                         testing::Values("avx2", "sse4", "aarch64", "armv7", "cuda_nano", "opencl",
                                         "mali"),
                         name_of_machine);

TEST(PackedWeightsSize, WeightsStayPackedForABranchAndWithBlocksAlongN) {
  std::string codes = "0";
  for (int i = 1; i < 64 * 32; ++i) codes += fmt::format(", {}", i * i % 15);
  const Graph graph = import_text(21, fmt::format(R"((bool c, float[1,32] x) => (float[] y)
      <uint8[64,32] q = {{{}}}, float[2,32] s = {{{}}}> {{
        rows = DequantizeLinear<axis = 0, block_size = 32>(q, s)  w = Transpose(rows)
        y = If<then_branch = t () => (float[] a) {{ a = MatMul(x, w) }},
               else_branch = e () => (float[] b) {{ n = Neg(x)  b = MatMul(n, w) }}>(c) }})",
                                                  codes, fmt::join(std::vector(64, 0.5), ", ")));
  EXPECT_LT(bytes_of_constants(to_tasks(graph, *find_target("x86-64"))), 64 * 32);
}

TEST(PackedWeightsSize, FourBitsTakeFourBitsAndATiedTableIsStoredOnce) {
  constexpr int64_t kRows = 256;
  constexpr int64_t kLength = 128;
  PackedNetwork net;
  const ValueId table = net.blocked_rows(kRows, kLength, 4, 32, false);
  const ValueId ids = net.b.input("ids", {ElementType::Int64, {net.open(4)}});
  const ValueId columns = transposed(net.ops, table, {1, 0});
  const ValueId rows = gathered(net.ops, table, ids, 0);
  const Graph graph =
      net.finish({net.b.matmul(rows, columns), net.b.matmul(net.relu(rows), columns)});
  for (const char* name : {"x86-64", "jetson-nano"}) {
    const TaskGraph program = to_tasks(graph, *find_target(name));
    EXPECT_EQ(bytes_of_constants(program), kRows * kLength / 2 + kRows * kLength / 32 * 4) << name;
    // No task writes the weights out as floats.
    for (const Task& task : program.tasks) EXPECT_TRUE(task.result().type.size().is_open()) << name;
  }
}

}  // namespace
}  // namespace onnxc::test
