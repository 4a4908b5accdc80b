#include "quantizer/weight_blocks.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "ir/evaluator.h"
#include "ir/verifier.h"
#include "passes/remove_dead_code.h"
#include "quantizer/block_codes.h"
#include "targets/presets.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

using testing::HasSubstr;

/// Returns numbers that are about normally distributed, as trained weights are.
Tensor bell_shaped(Random& random, const Shape& shape, double factor = 1) {
  return Tensor::generate(floats(shape), [&](int64_t) {
    int64_t sum = 0;
    for (int i = 0; i < 6; ++i) sum += random.between(-1000, 1000);
    return narrow(Scalar::from_float(factor * static_cast<double>(sum) / 1e4),
                  ElementType::Float32);
  });
}

WeightRows rows_of(const Tensor& matrix) {
  return {matrix, matrix.shape()[0], matrix.shape()[1], 0, matrix.shape()[1], 1};
}

double distance_from(const Tensor& exact, const Tensor& rounded) {
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    errors += std::pow(rounded.float_at(i) - exact.float_at(i), 2);
    squares += std::pow(exact.float_at(i), 2);
  }
  return std::sqrt(errors / squares);
}

Tensor decoded(const BlockCodes& codes) {
  Network net;
  const ValueId weights = net.b.map(codes.codes.type().shape, [&](const Coordinates& at) {
    return codes.weight(net.b, at[0], at[1]);
  });
  return evaluate(net.finish({weights}), {}).front();
}

/// Rounds each block to the 16 numbers that span it evenly.
Tensor rounded_plainly(const Tensor& weights) {
  return Tensor::generate(weights.type(), [&](int64_t offset) {
    const auto [least, most] =
        std::ranges::minmax(weights.elements<float>().subspan(offset / 32 * 32, 32));
    const double step = (most - least) / 15;
    return Scalar::from_float(least + step * std::round((weights.float_at(offset) - least) / step));
  });
}

TEST(BlockCodes, TheSearchBeatsTheGridThatSpansEachBlock) {
  Random random(1);
  const Tensor weights = bell_shaped(random, {64, 128});
  EXPECT_LT(encode_in_blocks(rows_of(weights), 4).value().error,
            0.95 * distance_from(weights, rounded_plainly(weights)));
}

TEST(BlockCodes, TheErrorIsSmallAtAnyMagnitudeAndIsReportedTruly) {
  Random random(2);
  for (const double factor : {1e-30, 1e-6, 1e-3, 1.0, 1e5, 1e30}) {
    for (const int bits : {4, 8}) {
      const Tensor weights = bell_shaped(random, {19, 75}, factor);
      const BlockCodes codes = encode_in_blocks(rows_of(weights), bits).value();
      EXPECT_NEAR(codes.error, distance_from(weights, decoded(codes)), 1e-5) << factor;
      EXPECT_LT(codes.error, bits == 4 ? 0.08 : 0.008) << factor;
    }
  }
}

TEST(BlockCodes, BlocksOfOneNumberOrOneSignAreKept) {
  const Tensor weights = Tensor::generate(floats({4, 32}), [](int64_t offset) {
    const double slope = 1 + static_cast<double>(offset % 32) / 32;
    return Scalar::from_float(std::array{0.0, -1.5, slope, -slope}.at(offset / 32));
  });
  const Tensor result = decoded(encode_in_blocks(rows_of(weights), 4).value());
  for (int64_t i = 0; i < weights.size(); ++i)
    EXPECT_NEAR(result.float_at(i), weights.float_at(i), i < 32 ? 0 : i < 64 ? 1e-3 : 0.1) << i;
}

constexpr int64_t kWidth = 64;
constexpr int64_t kHidden = 160;

/// A language model without attention. Its head is its table, stored a second time as exporters do.
Graph tied_model(int64_t tokens, ElementType type = ElementType::Float32) {
  Network net;
  GraphBuilder& b = net.b;
  const auto constant = [&](const Shape& shape, const std::function<double(int64_t)>& element) {
    return b.constant(Tensor::generate(
        {type, shape}, [&](int64_t at) { return narrow(Scalar::from_float(element(at)), type); }));
  };
  const auto layer = [&](const char* name, ValueId x, int64_t n) {
    const Tensor weights = bell_shaped(net.random, {b.shape(x).back(), n});
    b.set_origin({"matmul", {name}});
    return b.matmul(x, constant(weights.type().shape, std::bind_front(&Tensor::float_at, weights)));
  };
  const Tensor rows = bell_shaped(net.random, {tokens, kWidth});
  const ValueId table = constant({tokens, kWidth}, std::bind_front(&Tensor::float_at, rows));
  const ValueId head = constant({kWidth, tokens}, [&](int64_t at) {
    return rows.float_at(at % tokens * kWidth + at / tokens);
  });
  const ValueId ids = b.input("ids", {ElementType::Int64, {net.open(3)}});
  b.set_origin({"gather", {"embed"}});
  const ValueId x = b.map({b.shape(ids)[0], kWidth}, [&](const Coordinates& at) {
    return b.read(table, {cast(b.read(ids, {at[0]}), ElementType::Index), at[1]});
  });
  const ValueId mixed = layer("down", net.relu(layer("up", x, kHidden)), kWidth);
  b.set_origin({"matmul", {"head"}});
  return net.finish({b.matmul(mixed, head)});
}

std::vector<Tensor> some_ids(int64_t count) {
  return {Tensor::generate({ElementType::Int64, {count}},
                           [](int64_t i) { return Scalar::from_integer(i * 37 % 96); })};
}

WeightReport quantize_in_place(Graph& graph, const PrecisionOptions& options = {}) {
  WeightReport report = quantize_weights(graph, options);
  remove_dead_code(graph);
  verify(graph);
  return report;
}

int64_t distinct_weight_bytes(const TaskGraph& program) {
  std::set<Bytes> distinct;
  for (const Task* task : program.kernel_tasks())
    for (const Port& input : task->body.inputs)
      if (const std::optional<Tensor>& constant = task->body.values[input.value].constant)
        distinct.emplace(constant->bytes().begin(), constant->bytes().end());
  int64_t total = 0;
  for (const Bytes& bytes : distinct) total += std::ssize(bytes);
  return total;
}

TEST(WeightBlocks, ATiedTableGetsEightBitsAndIsStoredOnce) {
  for (const ElementType type : {ElementType::Float32, ElementType::Float16}) {
    const Graph model = tied_model(96, type);
    Graph graph = model;
    const WeightReport report = quantize_in_place(graph);
    EXPECT_EQ(report.in_4_bits, 2 * kWidth * kHidden);
    EXPECT_EQ(report.in_8_bits, 96 * kWidth);
    ASSERT_EQ(report.costs.size(), 4);
    EXPECT_LT(distance_from(evaluate(model, some_ids(9))[0], evaluate(graph, some_ids(9))[0]),
              0.12);
    // Scales and zero points add less than a bit to each weight.
    for (const char* target : {"x86-64", "jetson-nano"})
      EXPECT_LE(distinct_weight_bytes(to_tasks(model, *find_target(target), {Precision::Int4})),
                (5 * report.in_4_bits + 9 * report.in_8_bits) / 8);
  }
}

TEST(WeightBlocks, ATableWithMostOfTheWeightsGetsFourBits) {
  Graph graph = tied_model(400);
  const WeightReport report = quantize_in_place(graph);
  EXPECT_EQ(report.in_4_bits, (2 * kHidden + 400) * kWidth);
  EXPECT_EQ(report.in_8_bits, 0);
}

TEST(WeightBlocks, KeptNodesAreNamedAndNothingIsQuantisedTwice) {
  Graph graph = tied_model(96);
  const WeightReport report = quantize_in_place(graph, {Precision::Int4, {"u*"}});
  EXPECT_EQ(report.in_4_bits, kWidth * kHidden);
  EXPECT_THAT(report.summary(), HasSubstr("--keep-fp32 names it: \"up\""));
  const WeightReport again = quantize_in_place(graph);
  EXPECT_EQ(again.in_4_bits + again.in_8_bits, kWidth * kHidden);
}

TEST(WeightBlocks, WeightsThatAreFewOrNotFiniteStay) {
  for (const double odd : {double{NAN}, double{INFINITY}}) {
    Network net;
    const ValueId x = net.input({2, 64});
    const ValueId weights = net.b.constant(Tensor::generate(
        floats({64, 64}), [&](int64_t at) { return Scalar::from_float(at == 999 ? odd : 0.5); }));
    Graph graph = net.finish({net.b.matmul(x, weights), net.b.matmul(x, net.weights({64, 8}))});
    const WeightReport report = quantize_in_place(graph);
    EXPECT_EQ(report.in_4_bits, 0);
    EXPECT_THAT(report.summary(), AllOf(HasSubstr("not finite"), HasSubstr("small")));
  }
}

TEST(WeightBlocks, TransposedAndComputedWeightsAreFoundInBranches) {
  Random random(3);
  const Tensor weights = bell_shaped(random, {48, 96});
  const Graph model = import_text(21, fmt::format(R"((bool c, float[1,96] x) => (float[] y)
      <float[48,96] w = {{{:.6f}}}> {{
        y = If<then_branch = t () => (float[] a) {{ a = Gemm<transB = 1>(x, w) }},
               else_branch = e () => (float[] b) {{
                 n = Neg(w)  m = Transpose(n)  b = MatMul(x, m) }}>(c) }})",
                                                  fmt::join(weights.elements<float>(), ", ")));
  Graph graph = model;
  EXPECT_EQ(quantize_in_place(graph).in_4_bits, 2 * weights.size());
  for (const int64_t condition : {0, 1}) {
    const std::vector inputs{
        Tensor::generate({ElementType::Bool, {}},
                         [&](int64_t) { return Scalar::from_integer(condition); }),
        random.tensor(floats({1, 96}))};
    EXPECT_LT(distance_from(evaluate(model, inputs)[0], evaluate(graph, inputs)[0]), 0.12);
  }
}

TEST(WeightBlocks, OnlyLargeTablesAreQuantisedByThemselves) {
  for (const int64_t tokens : {96, 4096}) {
    Graph model = tied_model(tokens);
    model.outputs[0].value = model.nodes.front().output();
    Graph graph = model;
    quantize_tables(graph, {});
    const double error =
        distance_from(evaluate(model, some_ids(9))[0], evaluate(graph, some_ids(9))[0]);
    const int64_t bytes = distinct_weight_bytes(to_tasks(graph, *find_target("x86-64")));
    EXPECT_LE(error, tokens == 96 ? 0 : 0.008);
    EXPECT_EQ(bytes, tokens * kWidth * (tokens == 96 ? 64 : 17) / 16);
  }
}

TEST(WeightBlocks, TheRowsOfACausalMaskStayExact) {
  constexpr int64_t kPositions = 512;
  Network net;
  GraphBuilder& b = net.b;
  const ValueId mask =
      b.constant(Tensor::generate(floats({kPositions, kPositions}), [](int64_t at) {
        return Scalar::from_float(at % kPositions <= at / kPositions ? 1 : 0);
      }));
  const ValueId positions = b.input("positions", {ElementType::Int64, {9}});
  const Graph model = net.finish({b.map({9, kPositions}, [&](const Coordinates& at) {
    return b.read(mask, {cast(b.read(positions, {at[0]}), ElementType::Index), at[1]});
  })});
  Graph in_int4 = model;
  EXPECT_THAT(quantize_in_place(in_int4).summary(), HasSubstr("whole numbers"));
  Graph in_int8 = model;
  quantize_tables(in_int8, {});
  for (const Graph& graph : {in_int4, in_int8})
    EXPECT_EQ(distance_from(evaluate(model, some_ids(9))[0], evaluate(graph, some_ids(9))[0]), 0);
}

class Int4Models : public MachineTest {};

TEST_P(Int4Models, GiveWhatTheirWeightsMeanForOneRowAndForMany) {
  const Graph model = tied_model(96);
  Graph quantized = model;
  quantize_in_place(quantized);
  precision.precision = Precision::Int4;
  LoadedModel loaded = load(model);
  // Only a CPU rounds the activations.
  for (const int64_t count : {1, 7})
    EXPECT_TRUE(are_close(loaded.run(some_ids(count)), evaluate(quantized, some_ids(count)),
                          target.gpu ? 1e-5 : 0.02))
        << count;
}

INSTANTIATE_TEST_SUITE_P(On, Int4Models,
                         testing::Values("avx2", "aarch64", "cortex_a76", "armv7", "cuda_nano",
                                         "cuda_h100", "opencl", "mali", "mali_oclgrind"),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test
