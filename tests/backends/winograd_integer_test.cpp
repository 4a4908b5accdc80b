// Winograd's method on integers must give the direct sum bit for bit, also at the limits of its
// proof.

#include <gmock/gmock.h>

#include "backends/templates.h"
#include "backends/winograd/axis.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/sizes.h"
#include "targets/presets.h"
#include "tests/support/machines.h"
#include "tests/support/random_layers.h"

namespace onnxc::test {
namespace {

constexpr const char* kIntegerWinograd = "winograd_integer_conv";

/// The values that a narrow factor takes.
struct FactorRange {
  ElementType type;
  int64_t least;
  int64_t most;
};
constexpr FactorRange kUnsignedBytes{ElementType::UInt8, 0, 255};
constexpr FactorRange kSignedBytes{ElementType::Int8, -128, 127};
constexpr FactorRange kWideWeights{ElementType::Int16, -255, 255};

FactorRange centred_bytes(int64_t zero_point) {
  return {ElementType::Int16, -zero_point, 255 - zero_point};
}

/// Half the tensors hold only the two ends of the range, which make the largest transforms.
Tensor random_factor(Random& random, const FactorRange& range, const Shape& shape) {
  const bool is_extreme = random.one_in(2);
  return Tensor::generate({range.type, shape}, [&](int64_t) {
    return Scalar::from_integer(is_extreme ? random.pick<int64_t>({range.least, range.most})
                                           : random.between(range.least, range.most));
  });
}

/// Returns a graph of one Conv with Int32 sums. The image is blocked if a pool comes first.
Graph integer_conv(Network& net, const TensorType& image_type, const Tensor& weights,
                   const Window& window, bool is_blocked) {
  ValueId image = net.b.input("image", image_type);
  if (is_blocked) image = net.b.add(Pool{Combiner::Max, Window(2)}, {image}, image_type);
  Shape shape{image_type.shape[0], weights.shape()[0]};
  for (size_t axis = kFirstSpatialAxis; const WindowAxis& along : window)
    shape.push_back(
        max(image_type.shape[axis++] + 2 * along.padding - along.taps + along.stride, 0) /
        along.stride);
  return net.finish(
      {net.b.add(Conv{window}, {image, net.b.constant(weights)}, {ElementType::Int32, shape})});
}

bool offers_integer_winograd(const Workload& workload) {
  return std::ranges::any_of(workload.candidates, [](const Candidate& candidate) {
    return candidate.config.template_name == kIntegerWinograd;
  });
}

Config integer_tiles(int64_t height, int64_t width) {
  return {kIntegerWinograd,
          {{"height", height},
           {"width", width},
           {"rows", 4},
           {"vectors", 2},
           {"k_tile", 8},
           {"chunk_tiles", 2},
           {"launches", 1}}};
}

class IntegerWinograd : public MachineTest {
 protected:
  void check_case(unsigned seed, bool is_open) {
    Network net(seed);
    Random& random = net.random;
    Window window(2, {3});
    for (WindowAxis& axis : window) {
      if (random.one_in(3)) axis = {random.between(1, 5)};
      if (random.one_in(6)) axis = {random.between(5, 7), 2};
      axis.padding = random.between(0, axis.taps);
    }
    if (window[0].taps <= 2 * window[0].stride) window[1] = {3, 1, 1, 1};
    const auto pixels = random.pick<FactorRange>(
        {kUnsignedBytes, kSignedBytes, centred_bytes(random.pick<int64_t>({0, 77, 255}))});
    const auto channels = random.pick<int64_t>({8, 11, 19, 32, 72, 130});
    const auto extent = [&](int64_t least, int64_t most) {
      const int64_t typical = random.between(least, most);
      return is_open && !random.one_in(4) ? net.open(typical) : Extent(typical);
    };
    const Shape image{extent(1, 2), channels, extent(7, 11), extent(7, 14)};
    const Tensor weights =
        random_factor(random, random.one_in(4) ? kWideWeights : kSignedBytes,
                      {random.between(8, 37), channels, window[0].taps, window[1].taps});
    const Graph graph = integer_conv(net, {pixels.type, image}, weights, window, !random.one_in(3));

    std::string trace = fmt::format("seed {}\n{}", seed, print(graph));
    LoadedModel model = load(graph, [&](const Workload& workload) {
      Config config = random_config(random, workload, target, kIntegerWinograd);
      trace += to_string(config) + "\n";
      uses += config.template_name == kIntegerWinograd ? 1 : 0;
      return config;
    });
    for (int run = 0; run < (is_open ? 3 : 1); ++run) {
      const Tensor input =
          random_factor(random, pixels, substitute(image, random.sizes_for(graph)));
      ASSERT_TRUE(are_close(model.run({input}), evaluate(graph, {input}), 0))
          << "at " << to_string(input.shape()) << ", " << trace;
    }
  }

  void expect_exact(const Tensor& image, const Tensor& weights, const Config& config) {
    Network net;
    const Graph graph = integer_conv(net, image.type(), weights, Window(2, {3}), true);
    const std::vector<Tensor> actual = run(graph, {image}, [&](const Workload& workload) {
      if (!offers_integer_winograd(workload)) return workload.fallback().config;
      ++uses;
      return config;
    });
    EXPECT_TRUE(are_close(actual, evaluate(graph, {image}), 0)) << to_string(config);
  }

  unsigned uses = 0;
};

TEST_P(IntegerWinograd, GivesTheDirectSum) {
  const unsigned cases = std::max(case_count() / 2, 1U);
  for (unsigned seed = 0; seed < cases && !HasFailure(); ++seed) check_case(seed, false);
  EXPECT_GE(4 * uses, 3 * cases);
}

TEST_P(IntegerWinograd, GivesTheDirectSumAtOpenSizes) {
  const unsigned cases = std::max(case_count() / 8, 1U);
  for (unsigned seed = 0; seed < cases && !HasFailure(); ++seed) check_case(1000 + seed, true);
  EXPECT_GE(2 * uses, cases);
}

TEST_P(IntegerWinograd, HoldsTheLargestSumsThatItAccepts) {
  const auto check_limit = [&](const FactorRange& taps, int64_t channels) {
    const Tensor image = Tensor::generate({ElementType::UInt8, {1, channels, 6, 6}},
                                          [](int64_t) { return Scalar::from_integer(255); });
    const Tensor weights = Tensor::generate({taps.type, {16, channels, 3, 3}}, [&](int64_t i) {
      return Scalar::from_integer(i / (9 * channels) % 2 == 0 ? taps.least : taps.most);
    });
    expect_exact(image, weights, integer_tiles(4, 4));
  };
  check_limit(kSignedBytes, 1827);
  check_limit(kWideWeights, 917);
  EXPECT_EQ(uses, 2U);
}

TEST_P(IntegerWinograd, HoldsTheLargestTransformedInputs) {
  // Each position has a channel whose pixels follow the signs of its coefficients, and one whose
  // pixels oppose them.
  const WinogradAxis::Matrix matrix = WinogradAxis::exact(4, 3).input_matrix();
  Random random(1);
  for (const FactorRange& range : {kUnsignedBytes, kSignedBytes, centred_bytes(255)}) {
    const Tensor image = Tensor::generate({range.type, {1, 72, 6, 6}}, [&](int64_t i) {
      const int64_t position = i / 36 % 36;
      const bool is_positive = matrix[position / 6][i / 6 % 6] * matrix[position % 6][i % 6] > 0;
      return Scalar::from_integer(is_positive == (i / 36 < 36) ? range.most : range.least);
    });
    expect_exact(image, random_factor(random, kSignedBytes, {16, 72, 3, 3}), integer_tiles(4, 4));
  }
  EXPECT_EQ(uses, 3U);
}

INSTANTIATE_TEST_SUITE_P(On, IntegerWinograd,
                         testing::Values("host", "avx2", "sixteen_lanes", "sse4", "aarch64",
                                         "armv7"),
                         name_of_machine);

Workload workload_of_conv(const TaskGraph& program, const Target& target) {
  for (const Workload& workload : find_workloads(program, target, 1))
    if (workload.task->anchor() != nullptr && workload.task->anchor()->is<Conv>()) return workload;
  throw InternalError("the program has no convolution");
}

TEST(IntegerWinogradChoice, LeavesOutSumsThatCouldExceedThirtyBits) {
  const Target target = *find_target("x86-64:x86-64-v3");
  for (const auto& [taps, channels] :
       {std::pair(kSignedBytes, 1828), std::pair(kWideWeights, 918)}) {
    Network net;
    const Tensor weights = random_factor(net.random, taps, {16, channels, 3, 3});
    const TaskGraph program = to_tasks(
        integer_conv(net, {ElementType::UInt8, {1, channels, 6, 6}}, weights, Window(2, {3}), true),
        target);
    EXPECT_FALSE(offers_integer_winograd(workload_of_conv(program, target))) << channels;
  }
}

TEST(IntegerWinogradChoice, IsTheFallbackOnlyWhereItSavesInstructions) {
  const auto fallback = [](const char* name, ElementType pixels) {
    const Target target = *find_target(name);
    Network net;
    const Tensor weights = random_factor(net.random, kSignedBytes, {128, 128, 3, 3});
    const TaskGraph program = to_tasks(
        integer_conv(net, {pixels, {1, 128, 28, 28}}, weights, Window(2, {3, 1, 1, 1}), true),
        target);
    const Candidate best = workload_of_conv(program, target).fallback();
    EXPECT_EQ(best.extra_weight_bytes, 0);
    return best.config.template_name;
  };
  EXPECT_EQ(fallback("x86-64:x86-64-v3", ElementType::UInt8), kIntegerWinograd);
  EXPECT_EQ(fallback("aarch64:cortex-a72", ElementType::Int16), kIntegerWinograd);
  // One sdot multiplies four times as many bytes as one smlal does Int16.
  EXPECT_EQ(fallback("aarch64:cortex-a76", ElementType::Int8), "direct_conv");
}

TEST(ExactWinogradAxis, KeepsTransformedBytesWithinInt16) {
  std::vector<std::vector<double>> rows;
  for (int64_t outputs = 1; outputs + 1 <= WinogradAxis::kLongestExactSide; ++outputs)
    std::ranges::copy(WinogradAxis::exact(outputs, 2).input_matrix(), std::back_inserter(rows));
  double most = 0;
  for (const std::vector<double>& down : rows) {
    for (const std::vector<double>& across : rows) {
      std::map<bool, double> by_sign;
      for (const double a : down)
        for (const double b : across) by_sign[a * b > 0] += std::abs(a * b);
      most = std::max({most, by_sign[true], by_sign[false]});
    }
  }
  EXPECT_LE(255 * most, INT16_MAX);
}

}  // namespace
}  // namespace onnxc::test
