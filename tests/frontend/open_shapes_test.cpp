// Models whose inputs have open axes, and operands that decide a shape at run time.

#include <gmock/gmock.h>

#include "ir/evaluator.h"
#include "ir/sizes.h"
#include "text_model.h"

namespace onnxc::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const UserError& error) {
    return error.what();
  }
  return "no error";
}

std::string input_shape(const Graph& graph, int position) {
  return to_string(graph.shape(graph.inputs[position].value));
}
std::string output_shape(const Graph& graph) {
  return to_string(graph.shape(graph.outputs.back().value));
}

SizeSymbol symbol_at(const Graph& graph, int input, int axis) {
  return symbols_of(graph.shape(graph.inputs[input].value)[axis]).at(0);
}

int64_t sizes_read(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, &Node::is<ReadSize>);
}

TEST(OpenShapes, ArithmeticOnShapesIsSymbolic) {
  const Graph graph = import_text(13, R"(
      (float[batch,seq,6] x) => (float[] y) <int64[1] zero = {0}, int64[1] one = {1},
                                             int64[1] two = {2}, int64[1] rest = {-1}> {
        shape = Shape(x)  front = Slice(shape, zero, two)  rows = ReduceProd(front)
        flat = Concat<axis = 0>(rows, rest, two)  y = Reshape(x, flat) })");
  EXPECT_EQ(output_shape(graph), "[batch * seq, 3, 2]");
  EXPECT_EQ(sizes_read(graph), 0);
  EXPECT_TRUE(graph.requirements.empty());
  EXPECT_THAT(graph.inputs[0].labels, ElementsAre("batch", "seq", ""));
  EXPECT_THAT(run_on(graph, {{{0, 5, 6}}}).shape(), ElementsAre(0, 3, 2));
}

std::string scaled_length(const std::string& factor, const std::string& arithmetic) {
  return fmt::format(R"((float[n] x) => (float[] y) <float c = {{{}}}> {{
      shape = Shape(x)  f = Cast<to = 1>(shape)  {}  length = Cast<to = 7>(whole)
      y = ConstantOfShape(length) }})",
                     factor, arithmetic);
}

TEST(OpenShapes, ExactFloatArithmeticIsSymbolicToo) {
  EXPECT_EQ(output_shape(import_text(13, scaled_length("3", "q = Div(f, c)  whole = Ceil(q)"))),
            "[(n + 2) / 3]");
  EXPECT_EQ(output_shape(import_text(13, scaled_length("0.25", "q = Mul(f, c)  whole = Floor(q)"))),
            "[n / 4]");
}

TEST(OpenShapes, InexactFloatArithmeticRoundsAsFloatsDo) {
  // The float nearest to 0.7 is below it, but its product with 10 rounds to 7.
  const Graph graph = import_text(13, scaled_length("0.7", "q = Mul(f, c)  whole = Floor(q)"));
  EXPECT_EQ(sizes_read(graph), 1);
  EXPECT_THAT(run_on(graph, {{{10}}}).shape(), ElementsAre(7));
}

TEST(OpenShapes, ASizeStandsInItsReadersFormula) {
  const Graph graph = import_text(13, R"((float[n] x) => (float[] y) {
      size = Size(x)  count = Cast<to = 1>(size)  root = Sqrt(count)  y = Div(x, root) })");
  EXPECT_THAT(graph.nodes.back().inputs, ElementsAre(graph.inputs[0].value));
  EXPECT_THAT(numbers_of(run_on(graph, {{{4}}})), ElementsAre(0.5, 1, 1.5, 2));
}

TEST(OpenShapes, EqualitiesBecomeTheInputsTypes) {
  const Graph graph = import_text(13, R"(
      (float[b,past] cache, float[?,new] x, float[b,total] mask, float[?,3] w) => (float[] y) {
        all = Concat<axis = 1>(cache, x)  masked = Mul(all, mask)  y = MatMul(masked, w) })");
  EXPECT_EQ(input_shape(graph, 1), "[b, new]");
  EXPECT_EQ(input_shape(graph, 2), "[b, past + new]");
  EXPECT_EQ(input_shape(graph, 3), "[past + new, 3]");
  EXPECT_EQ(graph.nodes.size(), 3) << "no operand is copied to make it fit";
}

TEST(OpenShapes, OneLabelDoesNotMakeAxesEqual) {
  const Graph graph =
      import_text(13, "(float[n] a, float[n] b) => (float[] y) { y = Concat<axis = 0>(a, b) }");
  EXPECT_THAT(numbers_of(run_on(graph, {{{1}}, {{2}}})), ElementsAre(1, 1, 2));
}

TEST(OpenShapes, EitherOfTwoUnrelatedAxesMayBeBroadcast) {
  const Graph graph = import_text(13, "(float[?] a, float[?] b) => (float[] y) { y = Add(a, b) }");
  EXPECT_THAT(numbers_of(run_on(graph, {{{2}}, {{2}}})), ElementsAre(2, 4));
  EXPECT_THAT(numbers_of(run_on(graph, {{{1}}, {{2}}})), ElementsAre(2, 3));
  EXPECT_THAT(numbers_of(run_on(graph, {{{2}}, {{1}}})), ElementsAre(2, 3));
  EXPECT_THAT(run_on(graph, {{{1}}, {{0}}}).shape(), ElementsAre(0));
  EXPECT_THAT(error_of([&] { run_on(graph, {{{2}}, {{3}}}); }),
              AllOf(HasSubstr(R"(node "y" (Add): the shapes [2] and [3])"),
                    HasSubstr(R"(axis 0 of the input "a" is 2)"),
                    HasSubstr(R"(axis 0 of the input "b" is 3)")));
}

TEST(OpenShapes, APartOfAnUnrelatedAxisMayBeBroadcast) {
  const Graph graph =
      import_text(13, R"((float[a] x, float[b] gains) => (float[] y) <int64[2] s = {2, -1}> {
      heads = Reshape(x, s)  scales = Reshape(gains, s)  y = Mul(heads, scales) })");
  EXPECT_THAT(numbers_of(run_on(graph, {{{4}}, {{4}}})), ElementsAre(1, 4, 9, 16));
  EXPECT_THAT(numbers_of(run_on(graph, {{{4}}, {{2}}})), ElementsAre(1, 2, 6, 8));
}

TEST(OpenShapes, TheFirstRowOfAnOpenAxisBroadcasts) {
  const Graph graph =
      import_text(13, R"((float[n] x) => (float[] y) <int64[1] zero = {0}, int64[1] one = {1}> {
      first = Slice(x, zero, one)  y = Sub(x, first) })");
  EXPECT_EQ(output_shape(graph), "[n]");
  EXPECT_THAT(numbers_of(run_on(graph, {{{3}}})), ElementsAre(0, 1, 2));
  EXPECT_THAT(run_on(graph, {{{0}}}).shape(), ElementsAre(0));
}

const std::string kPositions = R"(
    (float[seq] x) => (float[] y) <float[4] table = {10, 20, 30, 40}, int64[1] zero = {0}> {
      length = Shape(x)  positions = Slice(table, zero, length)  y = Add(x, positions) })";

TEST(OpenShapes, RequirementsBecomeBounds) {
  const Graph graph = import_text(13, kPositions);
  EXPECT_EQ(symbol_at(graph, 0, 0).bounds, (Interval{0, 4}));
  EXPECT_FALSE(symbol_at(graph, 0, 0).has_declared_range);
  EXPECT_TRUE(graph.requirements.empty());

  const Graph conv =
      import_text(13, "(float[1,c,w] x, float[1,2,7] k) => (float[] y) { y = Conv(x, k) }");
  EXPECT_EQ(input_shape(conv, 0), "[1, 2, w]");
  EXPECT_EQ(symbol_at(conv, 0, 2).bounds.min, 7);
}

TEST(OpenShapes, ManyCachesShareOneSymbol) {
  constexpr int kLayers = 60;
  std::string inputs = "float[past] c0";
  std::string nodes = "m0 = Identity(c0) ";
  for (int i = 1; i <= kLayers; ++i) {
    inputs += fmt::format(", float[past] c{}", i);
    nodes += fmt::format(
        "n{0} = Shape(c{0})  s{0} = Slice(m{1}, zero, n{0})  m{0} = Add(s{0}, c{0}) ", i, i - 1);
  }
  const Graph graph =
      import_text(13, fmt::format("({}) => (float[] m{}) <int64[1] zero = {{0}}> {{ {} }}", inputs,
                                  kLayers, nodes));
  EXPECT_EQ(symbols_of(graph).size(), 1);
}

TEST(OpenShapes, AFlipKeepsTheExtent) {
  const Graph graph = import_text(13, R"(
      (float[n] x) => (float[] y) <int64[1] zero = {0}, int64[1] last = {-1},
                                   int64[1] end = {-9223372036854775808}, int64[2] pads = {-1, -1}> {
        inner = Pad(x, pads)  y = Slice(inner, last, end, zero, last) })");
  EXPECT_EQ(output_shape(graph), "[n - 2]");
  EXPECT_THAT(numbers_of(run_on(graph, {{{4}}})), ElementsAre(3, 2));
}

TEST(OpenShapes, SamePaddingFollowsTheSize) {
  const Graph graph = import_text(13, R"((float[1,1,w] x) => (float[] y) {
      negative = Neg(x)
      y = MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_UPPER">(negative) })");
  EXPECT_THAT(numbers_of(run_on(graph, {{{1, 1, 4}}})), ElementsAre(-1, -3));
  EXPECT_THAT(numbers_of(run_on(graph, {{{1, 1, 5}}})), ElementsAre(-1, -2, -4));
}

TEST(OpenShapes, UpsamplingByAWholeFactorUsesNoFloats) {
  const Graph graph =
      import_text(10, "(float[n] x) => (float[] y) <float[1] s = {2}> { y = Resize(x, s) }");
  EXPECT_EQ(output_shape(graph), "[2 * n]");
  const Expr& source = graph.nodes.back().body()->operand(0);
  EXPECT_TRUE(source.is(Op::Div) && source.operand(1).is_integer(2));
}

TEST(OpenShapes, SqueezingWithoutAxesRefusesAnotherRank) {
  const Graph graph = import_text(13, "(float[n,1] x) => (float[] y) { y = Squeeze(x) }");
  EXPECT_THAT(run_on(graph, {{{3, 1}}}).shape(), ElementsAre(3));
  EXPECT_THAT(error_of([&] { run_on(graph, {{{1, 1}}}); }), HasSubstr("rank"));
}

TEST(OpenShapes, IndicesAreCheckedAgainstTheRunsExtent) {
  const Graph graph =
      import_text(13, "(float[n] x, int64[m] i) => (float[] y) { y = Gather(x, i) }");
  EXPECT_THAT(numbers_of(run_on(graph, {{{3}}, {{2}, {-1, 0}}})), ElementsAre(3, 1));
  EXPECT_THAT(run_on(graph, {{{0}}, {{0}}}).shape(), ElementsAre(0));
  EXPECT_THROW(run_on(graph, {{{3}}, {{2}, {0, 3}}}), FailedCheck);
}

TEST(OpenShapes, IndicesThatSizesBoundNeedNoCheck) {
  const Graph graph = import_text(
      13, R"((float[n] x) => (float[] y, float[] z) <int64 zero = {0}, int64 one = {1}> {
      n = Size(x)  all = Range(zero, n, one)  y = Gather(x, all)
      last = Sub(n, one)  z = Gather(x, last) })");
  EXPECT_TRUE(graph.checks.empty());
  EXPECT_EQ(symbol_at(graph, 0, 0).bounds.min, 1);
}

TEST(OpenShapes, WhatMustBeFixedNamesItsFlag) {
  const auto refusal = [](const std::string& weights) {
    return error_of([&] {
      import_text(13, "(float[1,1,w] x, " + weights + " k) => (float[] y) { y = Conv(x, k) }");
    });
  };
  EXPECT_THAT(refusal("float[1,1,taps]"), HasSubstr("--dim taps=N"));
  EXPECT_THAT(refusal("float[1,1,?]"), HasSubstr("--shape k=1x1xN"));
}

TEST(SizesFromData, ASliceReadsOnlyItsLength) {
  const Graph graph = import_text(
      13, "(float[5] x, int64[1] from, int64[1] to) => (float[] y) { y = Slice(x, from, to) }");
  const auto slice = [&](double from, double to) {
    return numbers_of(run_on(graph, {{{5}}, {{1}, {from}}, {{1}, {to}}}));
  };
  EXPECT_EQ(sizes_read(graph), 1);
  EXPECT_THAT(slice(1, 3), ElementsAre(2, 3));
  EXPECT_THAT(slice(-2, 0x1p62), ElementsAre(4, 5));
  EXPECT_THAT(slice(4, 2), ElementsAre());
}

TEST(SizesFromData, OneNumberIsOneSize) {
  const Graph graph = import_text(13, R"((int64[1] n) => (float[] y) <int64[1] three = {3}> {
      wide = Concat<axis = 0>(n, three)  tall = Concat<axis = 0>(three, n)
      a = ConstantOfShape(wide)  b = ConstantOfShape(tall)  y = MatMul(b, a) })");
  EXPECT_EQ(sizes_read(graph), 1);
  EXPECT_EQ(output_shape(graph), "[3, 3]");
  EXPECT_THAT(error_of([&] { run_on(graph, {{{1}, {-1}}}); }), HasSubstr("is -1"));
}

TEST(SizesFromData, AReshapeTakesZeroAndMinusOne) {
  const Graph graph =
      import_text(13, "(float[2,6] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }");
  const auto reshaped = [&](const Numbers& shape) {
    return run_on(graph, {{{2, 6}}, {{2}, shape}}).shape();
  };
  EXPECT_THAT(reshaped({-1, 4}), ElementsAre(3, 4));
  EXPECT_THAT(reshaped({0, -1}), ElementsAre(2, 6));
  EXPECT_THAT(error_of([&] { reshaped({5, 5}); }), HasSubstr("do not fit the shape [5, 5]"));
  EXPECT_THROW(reshaped({-1, -1}), UserError);
}

TEST(SizesFromData, AStepOfZeroFailsTheRun) {
  const Graph graph =
      import_text(13, "(int64 a, int64 b, int64 c) => (int64[] y) { y = Range(a, b, c) }");
  EXPECT_THAT(numbers_of(run_on(graph, {{{}, {7}}, {{}, {2}}, {{}, {-2}}})), ElementsAre(7, 5, 3));
  EXPECT_THROW(run_on(graph, {{{}, {0}}, {{}, {2}}, {{}, {0}}}), UserError);
}

TEST(SizeFlags, ARangeBoundsItsSymbol) {
  const std::string model =
      "(float[n] a, float[?] b) => (float[] y) { y = Concat<axis = 0>(a, b) }";
  const Graph graph =
      import_text(13, model, {.shapes = {{"b", {{2, 9}}}}, .ranges = {{"n", {1, 5}}}});
  EXPECT_EQ(symbol_at(graph, 0, 0).bounds, (Interval{1, 5}));
  EXPECT_EQ(symbol_at(graph, 1, 0).bounds, (Interval{2, 9}));
  EXPECT_TRUE(symbol_at(graph, 1, 0).has_declared_range);
}

TEST(SizeFlags, ARangeStillHoldsForAnAxisThatBecomesAFormula) {
  const Graph graph =
      import_text(13, R"((float[a] x, float[b] z, float[total] mask) => (float[] y) {
      all = Concat<axis = 0>(x, z)  y = Add(all, mask) })",
                  {.ranges = {{"total", {0, 4}}}});
  EXPECT_NO_THROW(run_on(graph, {{{2}}, {{2}}, {{4}}}));
  EXPECT_THAT(error_of([&] { run_on(graph, {{{2}}, {{3}}, {{5}}}); }),
              HasSubstr(R"("mask" must lie between 0 and 4)"));
}

TEST(SizeFlags, TypicalSizesMeetTheRequirements) {
  const std::string model =
      "(float[batch,n] x) => (float[] y) <int64[3] s = {0, -1, 7}> { y = Reshape(x, s) }";
  EXPECT_EQ(symbol_at(import_text(13, model), 0, 0).typical, 1);
  EXPECT_EQ(symbol_at(import_text(13, model), 0, 1).typical % 7, 0);
  EXPECT_EQ(symbol_at(import_text(13, model, {.typical = {{"n", {21}}}}), 0, 1).typical, 21);
  EXPECT_EQ(symbol_at(import_text(13, model, {.typical = {{"x", {4, 14}}}}), 0, 0).typical, 4);
  EXPECT_THAT(error_of([&] { import_text(13, model, {.typical = {{"n", {20}}}}); }),
              HasSubstr("--typical"));
  EXPECT_THAT(error_of([&] { import_text(13, kPositions, {.typical = {{"seq", {9}}}}); }),
              HasSubstr("try 4"));
}

TEST(SizeFlags, AxesThatMayBeBroadcastAreTypicallyEqual) {
  const Graph graph =
      import_text(13, "(float[?,4] x, float[2,?,4] state) => (float[] y) { y = Add(x, state) }");
  EXPECT_EQ(symbol_at(graph, 1, 1).typical, 1);
}

TEST(SizeFlags, TypicalSizesSuitTheBranches) {
  const Graph graph = import_text(13, R"(
      (float[1,1,?] x, bool c) => (float[] y) {
        y = If<then_branch = t () => (float[] a) { a = MaxPool<kernel_shape = [300]>(x) },
               else_branch = e () => (float[] b) { b = Neg(x) }>(c) })");
  EXPECT_EQ(symbol_at(graph, 0, 2).bounds.min, 0);
  EXPECT_GE(symbol_at(graph, 0, 2).typical, 300);
}

TEST(SizeFlags, AConstantInputLeavesTheInterface) {
  const std::string model = "(float[6] x, int64[n] s) => (float[] y) { y = Reshape(x, s) }";
  const Graph graph = import_text(13, model, {.constants = {{"s", {"3", "-1"}}}});
  EXPECT_EQ(graph.inputs.size(), 1);
  EXPECT_EQ(output_shape(graph), "[3, 2]");
  EXPECT_THAT(error_of([&] { import_text(13, model, {.constants = {{"s", {"1.5"}}}}); }),
              HasSubstr(R"("1.5" is no value of its type, int64)"));
  EXPECT_THAT(error_of([&] { import_text(13, model, {.constants = {{"x", {"1", "2"}}}}); }),
              HasSubstr("2 numbers do not fill the shape [6]"));
  const std::string of_no_elements = "(float[0,n] x) => (float[] y) { y = Neg(x) }";
  EXPECT_THAT(error_of([&] { import_text(13, of_no_elements, {.constants = {{"x", {"1"}}}}); }),
              HasSubstr("do not fill the shape"));
}

}  // namespace
}  // namespace onnxc::test
