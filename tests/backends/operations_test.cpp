// Every operation, on every type and machine, against the reference evaluator.

#include <cmath>
#include <limits>
#include <numbers>

#include "ir/evaluator.h"
#include "ir/printer.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

using enum ElementType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Tensor tensor_of(ElementType type, const Shape& shape, const std::vector<Scalar>& values) {
  return Tensor::generate({type, shape}, [&](int64_t i) { return narrow(values[i], type); });
}

std::vector<Scalar> reals(const std::vector<double>& values) {
  std::vector<Scalar> scalars;
  scalars.reserve(values.size());
  for (const double value : values) scalars.push_back(Scalar::from_float(value));
  return scalars;
}

std::vector<Scalar> edge_values(ElementType type) {
  if (is_float(type))
    return reals({0, -0.0, 1, -1, 0.5, -2.5, 3.5, 7, -300.7, 5e9, -3e12, 1e19, -1e30, kInfinity,
                  -kInfinity, kNaN});
  std::vector<Scalar> values{lowest(type), highest(type)};
  // The last rounds to another float32 if it is rounded to a double first.
  for (const int64_t value : FixedShape{0, 1, -1, 2, -7, 100, 123456789, -(int64_t{1} << 40),
                                        (int64_t{1} << 60) + (int64_t{1} << 36) + 1})
    values.push_back(Scalar::from_integer(value));
  return values;
}

class Operations : public MachineTest {
 protected:
  /// Applies each formula to all pairs of edge values, and expects the evaluator's very results.
  void expect_exact(ElementType type,
                    const std::vector<GraphBuilder::ElementwiseFormula>& formulas) {
    std::vector<Scalar> values = edge_values(type);
    // Oclgrind itself converts integers to float32 by way of a double.
    if (machine.name.ends_with("oclgrind") && !is_float(type)) values.pop_back();
    const std::vector<Tensor> inputs{tensor_of(type, {std::ssize(values)}, values),
                                     tensor_of(type, {std::ssize(values), 1}, values)};
    Network net;
    const std::vector<ValueId> operands{net.b.input("a", inputs[0].type()),
                                        net.b.input("b", inputs[1].type())};
    std::vector<ValueId> outputs;
    outputs.reserve(formulas.size());
    for (const auto& formula : formulas) outputs.push_back(net.b.elementwise(operands, formula));
    const Graph graph = net.finish(outputs);
    const std::vector<Tensor> actual = run(graph, inputs);
    const std::vector<Tensor> expected = evaluate(graph, inputs);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(is_close(actual[i], expected[i], 0))
          << to_string(type) << ": " << print_node(graph, graph.nodes[i]);
  }
};

TEST_P(Operations, AreExactOnEdgeValues) {
  for (const ElementType type : kTensorElementTypes) {
    std::vector<Op> unary;
    std::vector<Op> binary{Op::Min, Op::Max, Op::Less, Op::LessEqual, Op::Equal};
    std::vector<GraphBuilder::ElementwiseFormula> formulas{
        [](const auto& x) { return select(x[0] < x[1], x[1], 1); }};
    if (type != Bool) {
      unary.insert(unary.end(), {Op::Neg, Op::Abs});
      binary.insert(binary.end(), {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Rem});
      formulas.emplace_back([](const auto& x) { return clamp(x[0] / 7, 0, 6); });
    }
    if (is_float(type)) unary.insert(unary.end(), {Op::Sqrt, Op::Floor, Op::Round});
    if (!is_float(type)) unary.push_back(Op::Not);
    if (!is_float(type)) binary.insert(binary.end(), {Op::And, Op::Or, Op::Xor});
    if (!is_float(type) && type != Bool) {
      formulas.emplace_back(
          [](const auto& x) { return (x[0] << (x[1] & 7)) ^ (x[0] >> (x[1] & 7)); });
    }
    for (const Op op : unary)
      formulas.emplace_back([op](const auto& x) { return operate(op, {x[0]}); });
    for (const Op op : binary)
      formulas.emplace_back([op](const auto& x) { return operate(op, {x[0], x[1]}); });
    expect_exact(type, formulas);
  }
}

TEST_P(Operations, CastsAreExactOnEdgeValues) {
  for (const ElementType from : kTensorElementTypes) {
    std::vector<GraphBuilder::ElementwiseFormula> formulas;
    formulas.reserve(kTensorElementTypes.size());
    for (const ElementType to : kTensorElementTypes)
      formulas.emplace_back([to](const auto& x) { return cast(x[0], to); });
    expect_exact(from, formulas);
  }
}

TEST_P(Operations, QuantisingIsExactOnEdgeValues) {
  std::vector<GraphBuilder::ElementwiseFormula> formulas;
  for (const ElementType to : {Int8, UInt8, Int16, UInt16}) {
    formulas.emplace_back([to](const auto& x) { return cast(round(x[0] * x[1]), to); });
    formulas.emplace_back([to](const auto& x) { return cast(round(max(x[0] * x[1], 0)), to); });
  }
  expect_exact(Float32, formulas);
}

TEST_P(Operations, EveryHalfWidensAndEveryTieBetweenTwoRounds) {
  const Tensor halves = Tensor::generate(
      {Float16, {1 << 16}}, [](int64_t bits) { return Scalar::from_float(from_half_bits(bits)); });
  // Just below, at and just above the middle between neighbours, of either sign.
  const auto near_ties = [](ElementType type, double nudge) {
    return Tensor::generate({type, {0x7C00 / 7 + 1, 6}}, [&](int64_t i) {
      const int64_t below = 0x7BFF - i / 6 * 7;
      const double above = below == 0x7BFF ? 0x1p16 : from_half_bits(below + 1);
      const double tie = (from_half_bits(below) + above) / (i % 2 == 0 ? 2 : -2);
      return Scalar::from_float(tie * (1 + static_cast<double>(i % 3 - 1) * nudge));
    });
  };
  const std::vector<Tensor> inputs{halves, near_ties(Float32, 0x1p-22),
                                   near_ties(Float64, 0x1p-50)};
  Network net;
  std::vector<ValueId> outputs;
  outputs.reserve(inputs.size());
  for (const Tensor& input : inputs)
    outputs.push_back(net.b.elementwise({net.b.input("x", input.type())}, [](const auto& x) {
      return cast(x[0], x[0].element() == Float16 ? Float32 : Float16);
    }));
  const Graph graph = net.finish(outputs);
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), 0));
}

/// The bounds are those of backends/math/vector_math.h. armv7's NEON flushes subnormal results to
/// zero.
bool is_accurate(ElementType type, double got, double wanted, double growth = 1) {
  if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
  const double least =
      type == Float32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
  return std::abs(got - wanted) <=
         (type == Float32 ? 3e-7 : 6e-16) * growth * std::abs(wanted) + least;
}

Tensor function_arguments(ElementType type) {
  std::vector<Scalar> values = edge_values(type);
  for (int step = -12000; step <= 12000; ++step)
    values.push_back(Scalar::from_float(std::sinh(step / (type == Float32 ? 2200.0 : 1640.0))));
  for (int step = -1200; step <= 1200; ++step)
    values.push_back(Scalar::from_float(std::exp2(step / (type == Float32 ? 9.7 : 1.173))));
  // Multiples of pi / 2, and the closest miss of one that float32 has.
  for (int64_t quarters = 1; quarters < int64_t{1} << 40; quarters += 1 + quarters / 20)
    values.push_back(Scalar::from_float(static_cast<double>(quarters) * std::numbers::pi / 2));
  values.push_back(Scalar::from_float(std::ldexp(16367173, 72)));
  return tensor_of(type, {std::ssize(values)}, values);
}

TEST_P(Operations, ElementaryFunctionsKeepTheirErrorBound) {
  for (const ElementType type : {Float32, Float64}) {
    const Tensor input = function_arguments(type);
    Network net;
    const ValueId x = net.b.input("x", input.type());
    std::vector<ValueId> outputs;
    for (const Op op : {Op::Exp, Op::Log, Op::Tanh, Op::Erf, Op::Sin, Op::Cos, Op::Atan})
      outputs.push_back(net.b.elementwise({x}, [&](const auto& y) { return operate(op, {y[0]}); }));
    if (type == Float32)
      outputs.push_back(net.b.elementwise({x}, [](const auto& y) { return 1 / (1 + exp(-y[0])); }));
    const Graph graph = net.finish(outputs);
    const std::vector<Tensor> actual = run(graph, {input});
    const std::vector<Tensor> expected = evaluate(graph, {input});
    for (size_t op = 0; op < outputs.size(); ++op) {
      for (int64_t i = 0; i < input.size(); ++i)
        ASSERT_TRUE(is_accurate(type, actual[op].float_at(i), expected[op].float_at(i)))
            << fmt::format("{}: {} gives {}, not {}", print_node(graph, graph.nodes[op]),
                           input.float_at(i), actual[op].float_at(i), expected[op].float_at(i));
    }
  }
}

// The C library is off by eight units here, so the value is from exact rational arithmetic.
TEST_P(Operations, CosineKeepsItsBoundAtTheDoubleClosestToAZero) {
  const Tensor input = tensor_of(Float64, {1}, reals({std::ldexp(6381956970095103, 797)}));
  Network net;
  const Graph graph = net.finish({net.b.elementwise({net.b.input("x", input.type())},
                                                    [](const auto& x) { return cos(x[0]); })});
  EXPECT_TRUE(is_accurate(Float64, run(graph, {input})[0].float_at(0), -4.687165924254628e-19));
}

TEST_P(Operations, PowKeepsItsErrorBoundAndSpecialCases) {
  const std::vector<Scalar> values = reals({0, -0.0, 1, -1, 0.5, -0.3, 2, -2, 3, -3, 2.5, -2.5,
                                            17.25, 1e-3, kInfinity, -kInfinity, kNaN});
  const int64_t count = std::ssize(values);
  for (const ElementType type : {Float32, Float64}) {
    const std::vector<Tensor> inputs{tensor_of(type, {count}, values),
                                     tensor_of(type, {count, 1}, values)};
    Network net;
    const Graph graph = net.finish(
        {net.b.elementwise({net.b.input("x", inputs[0].type()), net.b.input("y", inputs[1].type())},
                           [](const auto& x) { return pow(x[0], x[1]); })});
    const Tensor actual = run(graph, inputs)[0];
    const Tensor expected = evaluate(graph, inputs)[0];
    for (int64_t i = 0; i < count * count; ++i) {
      const double x = inputs[0].float_at(i % count);
      const double y = inputs[1].float_at(i / count);
      const double growth = 1 + std::abs(y * std::log(std::abs(x)));
      EXPECT_TRUE(is_accurate(type, actual.float_at(i), expected.float_at(i),
                              std::isfinite(growth) ? growth : 1))
          << x << " ^ " << y << " gives " << actual.float_at(i);
      if (std::abs(x) == 3 && y == 3) {
        EXPECT_EQ(actual.float_at(i), x * x * x);
      }
    }
  }
}

TEST_P(Operations, TheRemainderOfRealsIsExactAtAnyRatio) {
  const std::vector<Scalar> values =
      reals({1.7e308, -3e300, 7.7, -0.1, 3e-308, 1e-310, 1.5e-323, 5e-324});
  const std::vector<Tensor> inputs{tensor_of(Float64, {8}, values),
                                   tensor_of(Float64, {8, 1}, values)};
  Network net;
  const Graph graph = net.finish(
      {net.b.elementwise({net.b.input("x", inputs[0].type()), net.b.input("y", inputs[1].type())},
                         [](const auto& x) { return x[0] % x[1]; })});
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), 0));
}

TEST_P(Operations, AnIndexOutOfRangeReadsZero) {
  Network net;
  const ValueId table = net.input({4, 9});
  const Tensor indices = Tensor::from(
      {Int64, {6}}, FixedShape{3, -1, 4, INT64_MAX, INT64_MIN, (int64_t{1} << 32) + 1});
  const ValueId rows = net.b.input("rows", indices.type());
  const auto row = [&](const Expr& i) { return cast(net.b.read(rows, {i}), Index); };
  const Graph graph = net.finish(
      {net.b.map({6, 9},
                 [&](const Coordinates& at) { return net.b.read(table, {row(at[0]), at[1]}); }),
       net.b.map({6}, [&](const Coordinates& at) {
         return net.b.read(table, {row(at[0]), row(at[0])});
       })});
  const std::vector<Tensor> inputs{net.random.tensor(floats({4, 9})), indices};
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), 0));
}

TEST_P(Operations, ARunTimeIndexPicksChannelsOfABlockedTensor) {
  Network net;
  const ValueId blocked = net.pool(net.input({1, 9, 5, 6}), Combiner::Max, Window(2));
  const Tensor indices = Tensor::from({Int64, {5}}, FixedShape{8, 0, -1, INT64_MAX, INT64_MIN});
  const ValueId channels = net.b.input("channels", indices.type());
  const Graph graph = net.finish({net.b.map({1, 5, 5, 6}, [&](Coordinates at) {
    at[1] = cast(net.b.read(channels, {at[1]}), Index);
    return net.b.read(blocked, at);
  })});
  const std::vector<Tensor> inputs{net.random.tensor(floats({1, 9, 5, 6})), indices};
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), 0));
}

INSTANTIATE_TEST_SUITE_P(On, Operations, testing::ValuesIn(machine_names()), name_of_machine);
// The OpenCL machines share one emitter, and PoCL would take minutes to build these kernels.
INSTANTIATE_TEST_SUITE_P(OnOpenCl, Operations, testing::Values("opencl_oclgrind"), name_of_machine);

}  // namespace
}  // namespace onnxc::test
