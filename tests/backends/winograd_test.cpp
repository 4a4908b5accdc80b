// Winograd's method on images with values that its transforms would spread over a whole tile.

#include <gmock/gmock.h>

#include <cmath>

#include "backends/winograd/axis.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/scalar_evaluator.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/random_layers.h"

namespace onnxc::test {
namespace {

Tensor mapped(const Tensor& tensor, const std::function<double(int64_t, double)>& function) {
  return Tensor::generate(tensor.type(), [&](int64_t i) {
    return Scalar::from_float(function(i, tensor.float_at(i)));
  });
}

/// Ordinary pixels, a patch of zeros, and here and there `special` in one channel.
Tensor image_with(double special, const TensorType& type, Random& random) {
  const FixedShape shape = fixed(type.shape);
  const int64_t pixels = shape[2] * shape[3];
  const int64_t channel = random.between(0, shape[1] - 1);
  const int64_t zero_rows = random.between(0, shape[2]);
  const int64_t zero_columns = random.between(0, shape[3]);
  const int64_t first = random.between(0, pixels - 1);
  // Two of the largest floats in one window would overflow in one order and not in another.
  const int64_t second = std::abs(special) == 3e38 ? first : random.between(0, pixels - 1);
  return mapped(random.tensor(type), [&](int64_t i, double value) {
    if (i / pixels == channel && (i % pixels == first || i % pixels == second)) return special;
    return i % pixels / shape[3] < zero_rows && i % shape[3] < zero_columns ? 0 : value;
  });
}

class Winograd : public MachineTest {
 protected:
  /// Each output's error must be small beside its own products, whatever else its tile holds.
  void check_case(unsigned seed, double special, double tolerance) {
    Network net(seed);
    Random& random = net.random;
    Window window(2, {3});
    for (WindowAxis& axis : window) {
      if (!target.gpu && random.one_in(2)) axis = {random.between(1, 7), random.between(1, 2)};
      axis.padding = random.between(0, axis.taps);
    }
    if (window[0].taps <= 2 * window[0].stride) window[1] = {7, random.between(1, 3), 1, 3};
    const bool is_small = machine.pace == Pace::SlowToRun;
    const int64_t channels = is_small ? 8 : random.pick<int64_t>({8, 11, 19, 130});
    const ValueId input =
        net.input({is_small ? 1 : random.between(1, 2), channels,
                   random.between(7, is_small ? 7 : 11), random.between(7, is_small ? 7 : 14)});
    const ValueId image = random.one_in(3) ? input : net.pool(input, Combiner::Max, Window(2));
    const ValueId result = net.conv(image, is_small ? 8 : random.between(8, 37), window);
    // An infinity times a weight of zero would be NaN.
    const ValueId weights = net.graph.nodes.back().inputs[1];
    std::optional<Tensor>& taps = net.graph.values[weights].constant;
    taps = mapped(
        *taps, [](int64_t, double weight) { return (weight + std::copysign(0.05, weight)) / 1.1; });
    const Graph graph = net.finish({net.pool(result, Combiner::Max, Window(2))});

    std::string trace = fmt::format("seed {}, special value {}\n{}", seed, special, print(graph));
    const std::string wanted = !target.gpu             ? "winograd_conv"
                               : target.kind == "mali" ? "mali_winograd_conv"
                                                       : "gpu_winograd_conv";
    const Tensor pixels = image_with(special, graph.type(input), random);
    const Tensor actual = run(graph, {pixels}, [&](const Workload& workload) {
      Config config = random_config(random, workload, target, wanted);
      trace += to_string(config) + "\n";
      uses += config.template_name == wanted ? 1 : 0;
      return config;
    })[0];

    const auto absolute = [](int64_t, double value) { return std::abs(value); };
    Graph of_magnitudes = graph;
    of_magnitudes.values[weights].constant = mapped(*graph.values[weights].constant, absolute);
    const Tensor scales = evaluate(of_magnitudes, {mapped(pixels, absolute)})[0];
    const Tensor expected = evaluate(graph, {pixels})[0];
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double got = actual.float_at(i);
      const double right = expected.float_at(i);
      const bool is_right = std::isfinite(right)
                                ? std::abs(got - right) <= tolerance * scales.float_at(i)
                                : got == right || (std::isnan(got) && std::isnan(right));
      ASSERT_TRUE(is_right) << "element " << i << " is " << got << ", not " << right << "\n"
                            << trace;
    }
  }

  unsigned uses = 0;
};

TEST_P(Winograd, ASpecialPixelChangesOnlyTheOutputsThatSeeIt) {
  const std::vector<double> specials{1e10, INFINITY, NAN, -9999, 3e38, -INFINITY, 0};
  const unsigned cases = case_count() / (machine.pace == Pace::Quick ? 1 : 8);
  for (unsigned seed = 0; seed < cases && !HasFailure(); ++seed)
    check_case(seed, specials[seed % specials.size()], 3e-4);
  EXPECT_GE(2 * uses, cases);
}

INSTANTIATE_TEST_SUITE_P(On, Winograd, testing::ValuesIn(machine_names(Pace::SlowToRun)),
                         name_of_machine);

using WinogradInHalves = Winograd;

TEST_P(WinogradInHalves, ASpecialPixelChangesOnlyTheOutputsThatSeeIt) {
  precision.precision = Precision::Fp16;
  const std::vector<double> specials{INFINITY, 2e4, NAN};
  const unsigned cases = case_count() / (machine.pace == Pace::Quick ? 3 : 8);
  for (unsigned seed = 0; seed < cases && !HasFailure(); ++seed)
    check_case(seed, specials[seed % specials.size()], 3e-2);
  EXPECT_GE(2 * uses, cases);
}

INSTANTIATE_TEST_SUITE_P(On, WinogradInHalves, testing::Values("cuda_nano", "cuda_h100", "mali"),
                         name_of_machine);

TEST(WinogradAxis, RecoversTheTapsFromTheirRoundedTransform) {
  Random random(1);
  for (int64_t taps = 1; taps <= 7; ++taps) {
    for (int64_t outputs = 1; outputs + taps - 1 <= WinogradAxis::kLongestSide; ++outputs) {
      const WinogradAxis axis(outputs, taps);
      const Tensor filter = random.tensor(floats({taps}));
      const std::vector<Expr> recovered = axis.recover_taps([&](int64_t number) {
        double sum = 0;
        for (int64_t tap = 0; tap < taps; ++tap)
          sum += axis.weight_matrix()[number][tap] * filter.float_at(tap);
        return literal(ElementType::Float32, sum);
      });
      for (int64_t tap = 0; tap < taps; ++tap)
        EXPECT_NEAR(ScalarEvaluator(recovered.at(tap), {})({}).floating(), filter.float_at(tap),
                    2e-5)
            << "F(" << outputs << ", " << taps << ")";
    }
  }
}

}  // namespace
}  // namespace onnxc::test
