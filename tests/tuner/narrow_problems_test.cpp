// The tuner's test problems for tasks of Float16 and of bytes.

#include <algorithm>
#include <set>

#include "ir/evaluator.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tuner/test_problem.h"

namespace onnxc::test {
namespace {

/// A product of constant weights as a lone task, with `epilogue` after it.
TestProblem product_problem(
    ElementType left, ElementType right,
    const std::function<Expr(const Expr& sum, const Expr& scale)>& epilogue) {
  Network net;
  GraphBuilder& b = net.b;
  const ValueId sums = b.add(
      MatMul{}, {b.input("x", {left, {20, 64}}), b.constant(net.random.tensor({right, {64, 20}}))},
      {accumulator_type(left), {20, 20}});
  const ValueId scales = b.constant(Tensor::from(floats({20}), std::vector(20, 0.002F)));
  const ValueId result =
      b.elementwise({sums, scales}, [&](const auto& x) { return epilogue(x[0], x[1]); });
  Task task{.body = net.finish({result})};
  task.body.inputs.push_back({"", task.body.nodes[0].inputs[1]});
  task.body.inputs.push_back({"", scales});
  return TestProblem(task);
}

Tensor right_output(const TestProblem& problem) {
  const Graph& body = problem.task().body;
  return evaluate(body, {problem.inputs().at(0), *body.values[body.inputs[1].value].constant,
                         *body.values[body.inputs[2].value].constant})[0];
}

/// Whether the problem takes its right output with `error` added to the first `count` elements.
bool takes(const TestProblem& problem, double error, int64_t count) {
  const Tensor right = right_output(problem);
  const Tensor changed = Tensor::generate(right.type(), [&](int64_t i) {
    const double value = right.float_at(i) + (i < count ? error : 0);
    return is_float(right.type().element) ? Scalar::from_float(value)
                                          : Scalar::from_integer(static_cast<int64_t>(value));
  });
  return !problem.find_fault(changed.bytes());
}

TEST(NarrowProblems, OnlyAFewRoundedIntegersMayBeOffByOne) {
  using enum ElementType;
  const TestProblem requantised =
      product_problem(UInt8, Int8, [](const Expr& sum, const Expr& scale) {
        return cast(round(cast(sum, Float32) * scale), Int8);
      });
  EXPECT_TRUE(takes(requantised, 1, 2));
  EXPECT_FALSE(takes(requantised, 2, 1));
  EXPECT_FALSE(takes(requantised, 1, 40));
  const TestProblem exact =
      product_problem(UInt8, Int8, [](const Expr& sum, const Expr&) { return sum; });
  EXPECT_FALSE(takes(exact, 1, 1));

  const std::span<const uint8_t> bytes = requantised.inputs()[0].elements<uint8_t>();
  EXPECT_GT(std::set(bytes.begin(), bytes.end()).size(), 240);
  const Tensor output = right_output(requantised);
  EXPECT_EQ(std::ranges::count(output.elements<int8_t>(), INT8_MAX), 0)
      << "the model's scales are kept";
}

TEST(NarrowProblems, HalvesMayRoundButLoseNoTerm) {
  using enum ElementType;
  const TestProblem problem = product_problem(
      Float16, Float16, [](const Expr& sum, const Expr&) { return cast(sum, Float16); });
  constexpr double kLeastTerm = 1.0 / 4 * (1.0 / 4 / 2);
  EXPECT_TRUE(takes(problem, 0.002, 400));
  EXPECT_FALSE(takes(problem, kLeastTerm, 1));
}

}  // namespace
}  // namespace onnxc::test
