#include <gmock/gmock.h>

#include "ir/coordinates.h"
#include "ir/evaluator.h"
#include "ir/kernel_builder.h"
#include "ir/printer.h"
#include "ir/scalar_evaluator.h"
#include "ir/verifier.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

using enum ElementType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kLanes = 4;

/// An index expression, with what its lanes would be had nothing been simplified.
struct CheckedIndex {
  Expr expr;
  std::array<int64_t, kLanes> lanes;
};

CheckedIndex random_index(Random& random, const Coordinates& symbols, const FixedShape& point,
                          int depth) {
  const auto uniform = [](const Expr& expr, int64_t value) {
    return CheckedIndex{expr, {value, value, value, value}};
  };
  if (depth == 0) {
    const int64_t axis = random.between(0, 1);
    const int64_t number = random.between(-9, 9);
    const int64_t base = point[axis] * kLanes;
    if (random.one_in(4))
      return {ramp(symbols[axis] * kLanes, kLanes), {base, base + 1, base + 2, base + 3}};
    return random.one_in(3) ? uniform(number, number) : uniform(symbols[axis], point[axis]);
  }
  const Op op = random.pick<Op>(
      {Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Div, Op::Rem, Op::Min, Op::Max, Op::Less});
  const auto factor = random.pick<int64_t>({-2, 1, 2, 3, 4, 8, 12});
  CheckedIndex a = random_index(random, symbols, point, depth - 1);
  const CheckedIndex b =
      random.one_in(2) ? uniform(factor, factor) : random_index(random, symbols, point, depth - 1);
  a.expr = op == Op::Less ? select(a.expr < b.expr, 1, 0) : operate(op, {a.expr, b.expr});
  for (int lane = 0; lane < kLanes; ++lane)
    a.lanes[lane] = evaluate_binary(op, Int64, Scalar::from_integer(a.lanes[lane]),
                                    Scalar::from_integer(b.lanes[lane]))
                        .integer();
  return a;
}

TEST(IndexAlgebra, KeepsValuesAndTrueBounds) {
  Random random(7);
  const Coordinates symbols = axis_symbols(Shape{3, 10});
  for (int round = 0; round < 20000; ++round) {
    const FixedShape point{random.between(0, 2), random.between(0, 9)};
    const CheckedIndex index =
        random_index(random, symbols, point, static_cast<int>(random.between(1, 4)));
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t expected = index.lanes[lane];
      ASSERT_EQ(ScalarEvaluator(lane_of(index.expr, lane), {})(point).integer(), expected)
          << print(index.expr);
      ASSERT_TRUE(index.expr.bounds().contains({expected, expected})) << print(index.expr);
    }
  }
}

TEST(IndexAlgebra, RevealsDenseAccessesAndDisplacements) {
  const Expr i = axis_symbols(Shape{10})[0];
  EXPECT_EQ(print((i + 1) * 8 + 3), "i0 * 8 + 11");
  EXPECT_EQ(print(ramp(i * 8, 8) / 8), "splat<8>(i0)");
  EXPECT_EQ(print(ramp(i * 8, 8) % 8), "ramp<8>(0, 1)");
  EXPECT_EQ(print(i * 2 + 1 < 20), "true");
}

TEST(Coordinates, FlatteningUndoesUnflatteningWithoutDivision) {
  const Shape shape{3, 1, 5, 7};
  const Expr offset = axis_symbols(Shape{105})[0];
  EXPECT_EQ(flatten(unflatten(offset, shape), shape), offset);
  EXPECT_EQ(is_inside(unflatten(offset, shape), shape), boolean(true));
  EXPECT_EQ(is_inside(unflatten(105, shape), shape), boolean(false));
}

TEST(Expr, LeavesFloatingPointAsWritten) {
  const Expr x = element(0, Float32, {});
  EXPECT_EQ(print(x * 0 + 0, {"x"}), "x[] * 0f + 0f");
  EXPECT_EQ(print((x + 1) * (x + 1), {"x"}), "t0 * t0 where t0 = x[] + 1f");
  EXPECT_THROW(x + literal(Int32, 1), InternalError);
}

TEST(Tensor, BlockedLayoutPadsChannelsWithZero) {
  const Tensor blocked =
      to_layout(Tensor::from(floats({1, 3, 2}), std::vector<float>{1, 2, 3, 4, 5, 6}), {2});
  EXPECT_EQ(blocked.shape(), (FixedShape{1, 2, 2, 2}));
  EXPECT_THAT(std::vector(blocked.elements<float>().begin(), blocked.elements<float>().end()),
              ElementsAre(1, 3, 2, 4, 5, 0, 6, 0));
}

TEST(Evaluator, ConvolvesWithStrideDilationAndPadding) {
  Network net;
  const ValueId weights =
      net.b.constant(Tensor::from(floats({1, 1, 2}), std::vector<float>{10, 1}));
  const Graph graph =
      net.finish({net.b.conv(net.input({1, 1, 5}), weights, {{{2, 2, 2, 1}}}, {3})});
  const Tensor image = Tensor::from(floats({1, 1, 5}), std::vector<float>{1, 2, 3, 4, 5});
  EXPECT_EQ(evaluate(graph, {image})[0],
            Tensor::from(floats({1, 1, 3}), std::vector<float>{2, 24, 40}));
}

TEST(Evaluator, ReadsZeroOutsideATensor) {
  Network net;
  const ValueId x = net.input({2});
  const Graph graph = net.finish(
      {net.b.map({4}, [&](const Coordinates& at) { return net.b.read(x, {at[0] - 1}); })});
  EXPECT_EQ(evaluate(graph, {Tensor::from(floats({2}), std::vector<float>{5, 6})})[0],
            Tensor::from(floats({4}), std::vector<float>{0, 5, 6, 0}));
}

TEST(Evaluator, GivesTheSameNaNOnEveryMachine) {
  const Scalar zero = Scalar::from_float(0);
  EXPECT_EQ(evaluate_binary(Op::Div, Float32, zero, zero).integer(), 0x7FF8'0000'0000'0000);
}

TEST(GraphVerifier, FindsBrokenGraphs) {
  Network net;
  const ValueId convolved = net.conv(net.input({1, 3, 4, 4}), 8, 3);
  const Graph good = net.finish({net.relu(convolved)});
  verify(good);

  Graph unsorted = good;
  std::swap(unsorted.nodes[0], unsorted.nodes[1]);
  EXPECT_THAT([&] { verify(unsorted); },
              ThrowsMessage<InternalError>(HasSubstr("made before it is read")));
  Graph misshapen = good;
  misshapen.values[convolved].type.shape[1] = 4;
  EXPECT_THAT([&] { verify(misshapen); }, ThrowsMessage<InternalError>(HasSubstr("weights match")));
}

/// Reverses each block's elements through shared memory.
Kernel reversing_kernel(bool barrier_in_branch) {
  KernelBuilder b;
  b.set_grid({2, 1, 1}, {32, 1, 1});
  const BufferId data = b.add_buffer({"data", Float32, 64, MemorySpace::Argument, true});
  const BufferId tile = b.add_buffer({"tile", Float32, 32, MemorySpace::Shared, true});
  const Expr offset = b.block_index() * 32 + b.thread_index();
  b.store(tile, b.thread_index(), b.load(data, offset));
  b.branch(barrier_in_branch ? b.thread_index() < 16 : boolean(true), [&] { b.barrier(); });
  b.store(data, offset, b.load(tile, 31 - b.thread_index()));
  Kernel kernel = b.finish();
  kernel.name = "reverse";
  return kernel;
}

TEST(KernelIr, HasThreadsSharedMemoryAndBarriers) {
  const Kernel kernel = reversing_kernel(false);
  verify(kernel);
  EXPECT_EQ(kernel.bytes_in(MemorySpace::Shared), 128);
  EXPECT_EQ(print(kernel), R"(kernel reverse grid=[2, 1, 1] block=[32, 1, 1] {
  out data: float32[64]
  shared tile: float32[32]
  let data_6 = data[block_x0 * 32 + thread_x1]
  tile[thread_x1] = data_6
  barrier
  let tile_7 = tile[0 - thread_x1 + 31]
  data[block_x0 * 32 + thread_x1] = tile_7
}
)");
}

TEST(KernelVerifier, FindsABarrierThatOnlySomeThreadsReach) {
  EXPECT_THAT([] { verify(reversing_kernel(true)); },
              ThrowsMessage<InternalError>(HasSubstr("reach a barrier")));
}

/// The first `shuffling` of `threads` threads exchange their indices at the distance `lane_mask`.
Kernel shuffling_kernel(int64_t threads, int64_t shuffling, int lane_mask) {
  KernelBuilder b;
  b.set_grid({1, 1, 1}, {threads, 1, 1});
  b.branch(b.thread_index() < shuffling,
           [&] { b.subgroup_shuffle(cast(b.thread_index(), Int32), lane_mask, 32); });
  return b.finish();
}

TEST(KernelVerifier, AShuffleNeedsWholeSubgroupsAndStaysWithinOne) {
  verify(shuffling_kernel(64, 64, 16));
  EXPECT_THAT(print(shuffling_kernel(64, 64, 16)),
              HasSubstr("= subgroup_shuffle<32>(cast<int32>(thread_x1), xor 16)"));
  EXPECT_THAT([] { verify(shuffling_kernel(64, 16, 1)); },
              ThrowsMessage<InternalError>(HasSubstr("whole subgroups")));
  EXPECT_THAT([] { verify(shuffling_kernel(48, 48, 1)); },
              ThrowsMessage<InternalError>(HasSubstr("whole subgroups")));
  EXPECT_THAT([] { verify(shuffling_kernel(64, 64, 32)); },
              ThrowsMessage<InternalError>(HasSubstr("within its subgroup")));
}

TEST(KernelVerifier, FindsASymbolOutsideItsScope) {
  KernelBuilder b;
  b.set_grid({1, 1, 1});
  const BufferId data = b.add_buffer({"data", Float32, 4, MemorySpace::Argument, true});
  Expr escaped = 0;
  b.loop("i", 4, [&](const Expr& i) { escaped = i; });
  b.store(data, escaped, literal(Float32, 1));
  const Kernel kernel = b.finish();
  EXPECT_THAT([&] { verify(kernel); },
              ThrowsMessage<InternalError>(HasSubstr("bound where it is used")));
}

TEST(Printer, KeepsNamesOnOneLine) { EXPECT_EQ(quote("a\"b\n\x1b"), R"("a\"b\x0a\x1b")"); }

}  // namespace
}  // namespace onnxc::test
