// Winograd's method on images with values that its transforms would spread over a whole tile.

#include <gmock/gmock.h>

#include <cmath>

#include "backends/templates.h"
#include "backends/winograd/tiles.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/scalar_evaluator.h"
#include "targets/presets.h"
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
  const int64_t width = shape.back();
  const int64_t pixels = element_count(std::span(shape).subspan(kFirstSpatialAxis));
  const int64_t channel = random.between(0, shape[1] - 1);
  const int64_t zero_rows = random.between(0, pixels / width);
  const int64_t zero_columns = random.between(0, width);
  const int64_t first = random.between(0, pixels - 1);
  // Two of the largest floats in one window would overflow in one order and not in another.
  const int64_t second = std::abs(special) == 3e38 ? first : random.between(0, pixels - 1);
  return mapped(random.tensor(type), [&](int64_t i, double value) {
    if (i / pixels == channel && (i % pixels == first || i % pixels == second)) return special;
    return i % pixels / width < zero_rows && i % width < zero_columns ? 0 : value;
  });
}

class Winograd : public MachineTest {
 protected:
  Window long_window(Random& random) const {
    Window window(2, {3});
    for (WindowAxis& axis : window) {
      if (!target.gpu && random.one_in(2)) axis = {random.between(1, 7), random.between(1, 2)};
      axis.padding = random.between(0, axis.taps);
    }
    if (window[0].taps <= 2 * window[0].stride) window[1] = {7, random.between(1, 3), 1, 3};
    return window;
  }

  /// Each output's error must be small beside its own products, whatever else its tile holds.
  void check_case(unsigned seed, double special, double tolerance) {
    Network net(seed);
    Random& random = net.random;
    const Window window = takes_any_window ? overlapping_window(random) : long_window(random);
    const bool is_small = machine.pace == Pace::SlowToRun;
    const int64_t channels = is_small ? 8 : random.pick<int64_t>({8, 11, 19, 130});
    Shape shape{is_small ? 1 : random.between(1, 2), channels, random.between(7, is_small ? 7 : 11),
                random.between(7, is_small ? 7 : 14)};
    if (window.size() == 1) shape = {shape[0], channels, shape[2] * shape[3]};
    for (size_t axis = 0; takes_any_window && axis < window.size(); ++axis) {
      Extent& extent = shape[kFirstSpatialAxis + axis];
      extent = extent + (window[axis].taps - 1) * window[axis].dilation;
    }
    const Window one_tap(window.size());
    const ValueId input = net.input(shape);
    const ValueId image = random.one_in(3) ? input : net.pool(input, Combiner::Max, one_tap);
    const ValueId result = net.conv(image, is_small ? 8 : random.between(8, 37), window);
    // An infinity times a weight of zero would be NaN.
    const ValueId weights = net.graph.nodes.back().inputs[1];
    std::optional<Tensor>& taps = net.graph.values[weights].constant;
    taps = mapped(
        *taps, [](int64_t, double weight) { return (weight + std::copysign(0.05, weight)) / 1.1; });
    const Graph graph = net.finish({net.pool(result, Combiner::Max, one_tap)});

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

  bool takes_any_window = false;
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

using WinogradOnCpus = Winograd;

TEST_P(WinogradOnCpus, ASpecialPixelChangesOnlyTheOutputsThatSeeItInAnyWindow) {
  takes_any_window = true;
  const std::vector<double> specials{1e10, INFINITY, NAN, -9999, 3e38, -INFINITY, 0};
  const unsigned cases = case_count() / 2;
  // Each machine has cases of its own.
  const auto first = 1000 * static_cast<unsigned>(&machine - all_machines().data());
  for (unsigned seed = first; seed < first + cases && !HasFailure(); ++seed)
    check_case(seed, specials[seed % specials.size()], 3e-4);
  EXPECT_GE(2 * uses, cases);
}

INSTANTIATE_TEST_SUITE_P(On, WinogradOnCpus, testing::Values("host", "avx2", "cortex_a76", "armv7"),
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

TEST(TileAxis, ThreeTapsWithStrideTwoTakeTwoProductsForEachOutputAndShareWeights) {
  const TileAxis axis({3, 2}, 5, /*is_exact=*/false);
  EXPECT_EQ(axis.folds(), 1);
  EXPECT_EQ(axis.side(), 2 * 5 + 1);
  EXPECT_EQ(axis.weights(), 5 + 2);
}

TEST(TileAxis, EveryDilatedTileHasAnOutput) {
  const TileAxis axis({3, 1, 24}, 4, /*is_exact=*/false);
  EXPECT_EQ(axis.tiles(8), 8);
  EXPECT_EQ(axis.tiles(96), 24);
  EXPECT_EQ(axis.tiles(100), 28);
}

TEST(WinogradFallback, ServesStridedAndOneDimensionalLayersUnlessTheMapIsTooSmall) {
  const Target target = *find_target("x86-64:x86-64-v3");
  const auto fallback_for = [&](const Shape& shape, const Window& window) {
    Network net;
    const Window one_tap(window.size());
    const ValueId image = net.pool(net.input(shape), Combiner::Max, one_tap);
    const ValueId result = net.conv(image, shape[kChannelAxis].fixed(), window);
    const TaskGraph program =
        to_tasks(net.finish({net.pool(result, Combiner::Max, one_tap)}), target);
    const auto conv = std::ranges::find_if(program.tasks, is_dense_conv);
    return candidates_for(*conv, target, 1).front().config.template_name;
  };
  EXPECT_EQ(fallback_for({1, 128, 56, 56}, Window(2, {3, 2, 1, 1})), "winograd_conv");
  EXPECT_EQ(fallback_for({1, 128, 4, 4}, Window(2, {3, 2, 1, 1})), "direct_conv");
  EXPECT_EQ(fallback_for({1, 64, 4000}, {{7, 1, 12, 36}}), "winograd_conv");
}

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
