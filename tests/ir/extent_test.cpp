#include <gmock/gmock.h>

#include "ir/coordinates.h"
#include "ir/printer.h"
#include "ir/scalar_evaluator.h"
#include "ir/sizes.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

Extent size_named(int id, const char* name, int64_t least = 0) {
  return Extent(
      SizeSymbol{id, name, {least, kLargestOpenExtent}, 8, fmt::format("--dim {}=N", name)});
}

/// An extent, with what its value would be had nothing been simplified.
struct CheckedExtent {
  Extent extent;
  int64_t value = 0;
};

int64_t rounded_down(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

CheckedExtent random_extent(Random& random, const std::vector<CheckedExtent>& symbols, int depth) {
  if (depth == 0) {
    const int64_t number = random.between(-6, 9);
    return random.one_in(3) ? CheckedExtent{number, number} : random.pick(symbols);
  }
  const auto [a, x] = random_extent(random, symbols, depth - 1);
  const auto [b, y] =
      random_extent(random, symbols, static_cast<int>(random.between(0, depth - 1)));
  const auto step = random.pick<int64_t>({2, 2, 3, 4, 8, -2});
  switch (random.between(0, 11)) {
    case 0: return {a + b, x + y};
    case 1: return {a - b, x - y};
    case 2: return {a * b, x * y};
    case 3: return {a * step, x * step};
    case 4: return {a / step, rounded_down(x, step)};
    case 5: return {a % step, x - rounded_down(x, step) * step};
    case 6: return y == 0 ? CheckedExtent{a, x} : CheckedExtent{a / b, rounded_down(x, y)};
    case 7: return {min(a, b), std::min(x, y)};
    case 8: return {max(a, b), std::max(x, y)};
    case 9: return {is_less(a, b), x < y ? 1 : 0};
    case 10: return {is_equal(a, b), x == y ? 1 : 0};
    default: return {choose(is_less(a, b), b, a - 1), x < y ? y : x - 1};
  }
}

TEST(Extents, KeepValuesAndTrueBounds) {
  Random random(3);
  for (int round = 0; round < 5000; ++round) {
    const std::vector<CheckedExtent> symbols{{size_named(0, "a"), random.between(0, 20)},
                                             {size_named(1, "b", 1), random.between(1, 20)}};
    const auto [extent, value] =
        random_extent(random, symbols, static_cast<int>(random.between(1, 4)));
    const SizeValues values{{0, symbols[0].value}, {1, symbols[1].value}};
    const std::string trace =
        fmt::format("{} at {}, {}", extent, symbols[0].value, symbols[1].value);
    ASSERT_EQ(substitute(extent, values).fixed(), value) << trace;
    ASSERT_TRUE(extent.bounds().contains({value, value})) << trace;
    ASSERT_EQ(extent.divisor() == 0 ? value : value % extent.divisor(), 0) << trace;
  }
}

TEST(Extents, HaveOneFormulaForWhatLayersCompute) {
  const Extent height = size_named(0, "height");
  const Extent past = size_named(1, "past");
  const auto halved = [](const Extent& extent) { return (extent + 2 - 3) / 2 + 1; };
  EXPECT_EQ(to_string(halved(halved(halved(height)))), "(height + 7) / 8");
  EXPECT_EQ(halved(2 * height), height);
  EXPECT_EQ(height * (past + 1) * 64 / ((past + 1) * 16), height * 4);
  EXPECT_EQ(min(min(height, 512), height), min(height, 512));
  EXPECT_EQ(broadcast(broadcast(height, past), past), broadcast(past, height));
  EXPECT_EQ((height % 8).bounds(), (Interval{0, 7}));
}

TEST(Extents, NameTheFlagThatWouldFixThem) {
  EXPECT_THAT([] { (size_named(0, "seq") + 1).fixed(); },
              testing::ThrowsMessage<OpenExtentError>(testing::HasSubstr("--dim seq=N")));
}

TEST(OpenIndices, NeedNoCheckWhereFixedOnesNeedNone) {
  const Extent rows = size_named(0, "rows", 1);
  const Extent width = size_named(1, "width", 1);
  const Coordinates at = axis_symbols(Shape{rows, width});
  const Expr tile = axis_symbols(Shape{width / 8})[0];
  const Expr halved = axis_symbols(Shape{(width + 1) / 2})[0];
  const Expr flat = axis_symbols(Shape{rows * width})[0];
  EXPECT_TRUE((ramp(tile * 8, 8) < width).is_integer(1));
  EXPECT_TRUE((halved * 2 < width).is_integer(1));
  const Extent upsampled = 2 * ((width + 3) / 4);
  EXPECT_TRUE((ramp(axis_symbols(Shape{upsampled / 8})[0] * 8, 8) < upsampled).is_integer(1));
  EXPECT_TRUE(is_inside(unflatten(flat, Shape{rows, width}), Shape{rows, width}).is_integer(1));
  EXPECT_EQ(unflatten(flatten(at, Shape{rows, width}), Shape{rows, width}), at);
  EXPECT_FALSE((at[1] + 1 < width).constant());
}

/// An index, with what its value would be had nothing been simplified.
struct OpenIndex {
  Expr expr;
  int64_t value = 0;
};

OpenIndex random_open_index(Random& random, const std::vector<OpenIndex>& leaves, int depth) {
  if (depth == 0) {
    const auto number = random.pick<int64_t>({-3, -1, 1, 2, 4, 8});
    return random.one_in(4) ? OpenIndex{number, number} : random.pick(leaves);
  }
  const Op op = random.pick<Op>({Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Div, Op::Rem,
                                 Op::Min, Op::Max, Op::Less, Op::LessEqual, Op::Equal});
  const OpenIndex a = random_open_index(random, leaves, depth - 1);
  const OpenIndex b =
      random_open_index(random, leaves, static_cast<int>(random.between(0, depth - 1)));
  const Expr result = operate(op, {a.expr, b.expr});
  return {result.element() == ElementType::Bool ? select(result, 1, 0) : result,
          evaluate_binary(op, ElementType::Int64, Scalar::from_integer(a.value),
                          Scalar::from_integer(b.value))
              .integer()};
}

TEST(OpenIndices, KeepValuesAndTrueRanges) {
  Random random(11);
  const Extent m = size_named(0, "m");
  const Extent n = size_named(1, "n", 1);
  const Extent spare = size_named(2, "spare");
  const Coordinates axes = axis_symbols(Shape{m, n, (n + 1) / 2, m * n});
  for (int round = 0; round < 10000; ++round) {
    const int64_t rows = random.between(1, 9);
    const int64_t columns = random.between(1, 9);
    const int64_t more = random.between(0, 2);
    const FixedShape point{random.between(0, rows - 1), random.between(0, columns - 1),
                           random.between(0, (columns - 1) / 2),
                           random.between(0, rows * columns - 1)};
    std::vector<OpenIndex> leaves{{m, rows}, {n, columns}, {spare, more}};
    for (size_t axis = 0; axis < axes.size(); ++axis) leaves.push_back({axes[axis], point[axis]});

    const auto [index, value] =
        random_open_index(random, leaves, static_cast<int>(random.between(1, 4)));
    const SizeValues sizes{{0, rows}, {1, columns}, {2, more}};
    const std::string trace =
        fmt::format("{} at {} of {}, {}, {}", print(index), to_string(point), rows, columns, more);
    ASSERT_EQ(ScalarEvaluator(substitute(index, sizes), {})(point).integer(), value) << trace;
    ASSERT_TRUE(index.bounds().contains({value, value})) << trace;
    ASSERT_LE(substitute(index.range().least, sizes).fixed(), value) << trace;
    ASSERT_GE(substitute(index.range().greatest, sizes).fixed(), value) << trace;
  }
}

}  // namespace
}  // namespace onnxc::test
