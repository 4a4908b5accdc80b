// The operators whose fast forms look nothing like their definitions, against those definitions.

#include <fmt/format.h>

#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <random>

#include "examples.h"
#include "ir/work.h"

namespace onnxc::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;
using ComplexNumbers = std::vector<std::complex<double>>;

class Definition : public ::testing::Test {
 protected:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  Numbers whole_numbers(int64_t count, int64_t low = -8, int64_t high = 8) {
    Numbers numbers(count);
    for (double& number : numbers) number = static_cast<double>(between(low, high));
    return numbers;
  }

 private:
  std::mt19937 engine_{1};
};

struct DftCase {
  int64_t length;
  int64_t inputs;
  int64_t parts;
  bool is_inverse;
  bool is_one_sided;

  Graph import(std::string_view type = "double", std::string_view lines = "2") const {
    return import_text(20,
                       fmt::format(R"(({0}[{1},{2},{3}] x) => ({0}[] y) <int64 n = {{{4}}}> {{
        y = DFT<inverse = {5:d}, onesided = {6:d}>(x, n) }})",
                                   type, lines, inputs, parts, length, is_inverse, is_one_sided));
  }

  Numbers transformed(const Numbers& x) const {
    const bool gives_reals = is_inverse && is_one_sided;
    const int64_t outputs = is_one_sided && !is_inverse ? length / 2 + 1 : length;
    ComplexNumbers roots;
    for (int64_t i = 0; i < length; ++i)
      roots.push_back(std::polar(is_inverse ? 1.0 / length : 1.0,
                                 (is_inverse ? 2 : -2) * std::numbers::pi * i / length));
    Numbers y;
    for (int64_t first = 0; first < std::ssize(x); first += inputs * parts) {
      for (int64_t f = 0; f < outputs; ++f) {
        std::complex<double> sum;
        for (int64_t t = 0; t < std::min(inputs, gives_reals ? length / 2 + 1 : length); ++t) {
          const double* number = &x[first + t * parts];
          const double copies = gives_reals && t > 0 && 2 * t < length ? 2 : 1;
          sum +=
              std::complex(number[0], parts == 2 ? number[1] : 0) * copies * roots[f * t % length];
        }
        y.push_back(sum.real());
        if (!gives_reals) y.push_back(sum.imag());
      }
    }
    return y;
  }
};

/// The lengths have one stage, two and three, a large radix, and a prime that is too large for one.
TEST_F(Definition, OfDft) {
  for (const int64_t length : {1, 2, 7, 64, 66, 135, 251, 400, 521, 1152}) {
    for (const DftCase& dft :
         {DftCase{length, length, 1, false, true}, DftCase{length, length + 3, 2, false, false},
          DftCase{length, length / 3 + 1, 2, true, false},
          DftCase{length, length / 2 + 1, 2, true, true}}) {
      const Numbers x = whole_numbers(2 * dft.inputs * dft.parts);
      ASSERT_THAT(numbers_of(run(dft.import(), {x})[0]),
                  Pointwise(DoubleNear(1e-9), dft.transformed(x)))
          << length << " of " << dft.inputs;
    }
  }
}

TEST_F(Definition, OfDftOnOpenAxes) {
  const Graph graph = import_text(20, R"((double[lines,time,1] x) => (double[] y) <int64 n = {96}> {
      y = DFT<onesided = 1>(x, n) })");
  for (const auto& [lines, inputs] : {std::pair{1, 5}, {3, 96}, {2, 120}}) {
    const Numbers x = whole_numbers(int64_t{lines} * inputs);
    EXPECT_THAT(numbers_of(run_on(graph, {{{lines, inputs, 1}, x}})),
                Pointwise(DoubleNear(1e-9), DftCase{96, inputs, 1, false, true}.transformed(x)));
  }
}

/// A rounding error there would turn a phase of pi into -pi.
TEST_F(Definition, MakesTheEndsOfARealSignalsSpectrumReal) {
  for (const int64_t length : {20, 90, 400, 514, 1042, 2048}) {
    const Graph graph = DftCase{length, length, 1, false, true}.import("float", "1");
    const Numbers y = numbers_of(run(graph, {whole_numbers(length)})[0]);
    EXPECT_EQ(y[1], 0) << length;
    EXPECT_EQ(y.back(), 0) << length;
  }
}

TEST(Dft, TakesFewStepsForEachNumberAtAnyLength) {
  for (const int64_t length : {32768, 44100, 10007}) {
    const Graph graph = DftCase{length, length, 2, false, false}.import("float", "1");
    double steps = 0;
    for (const Node& node : graph.nodes) steps += iteration_count(graph, node);
    EXPECT_LT(steps / length, 2000) << length;
  }
  EXPECT_THAT([] { DftCase({(1 << 20) + 1, 4, 2, false, false}).import(); },
              ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("at most 1048576")));
}

/// Returns how many windows fit `extent`, with the same padding at both ends.
int64_t window_count(const WindowAxis& axis, int64_t extent) {
  const int64_t room = extent + 2 * axis.padding - (axis.taps - 1) * axis.dilation - 1;
  return room < 0 ? 0 : room / axis.stride + 1;
}

TEST_F(Definition, OfCol2Im) {
  for (int round = 0; round < 200; ++round) {
    const auto any_axis = [&] {
      return WindowAxis{between(1, 4), between(1, 4), between(1, 3), between(0, 3)};
    };
    const WindowAxis down = any_axis();
    const WindowAxis across = any_axis();
    const int64_t height = between(1, 9);
    const int64_t width = between(1, 9);
    const int64_t rows = window_count(down, height);
    const int64_t columns = window_count(across, width);
    if (rows * columns == 0) continue;
    const std::string text = fmt::format(
        R"((float[1,{0},{1}] x) => (float[] y) <int64[2] image = {{{2}, {3}}}, int64[2] block = {{{4}, {5}}}> {{
        y = Col2Im<strides = [{6}, {7}], dilations = [{8}, {9}], pads = [{10}, {11}, {10}, {11}]>(x, image, block) }})",
        2 * down.taps * across.taps, rows * columns, height, width, down.taps, across.taps,
        down.stride, across.stride, down.dilation, across.dilation, down.padding, across.padding);
    const Numbers x = whole_numbers(2 * down.taps * across.taps * rows * columns);
    Numbers expected(2 * height * width);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t tap = i / columns / rows;
      const int64_t row = down.input_at(i / columns % rows, tap / across.taps % down.taps);
      const int64_t column = across.input_at(i % columns, tap % across.taps);
      if (0 <= row && row < height && 0 <= column && column < width)
        expected[(tap / across.taps / down.taps * height + row) * width + column] += x[i];
    }
    ASSERT_EQ(numbers_of(run(import_text(18, text), {x})[0]), expected) << text;
  }
}

TEST_F(Definition, OfAMaxPoolThatGoesAxisByAxis) {
  constexpr int64_t kSide = 14;
  const WindowAxis down{9, 2, 1, 4};
  const WindowAxis across{8, 1, 2, 3};
  const Graph graph = import_text(19, R"((float[1,1,14,14] x) => (float[] y) {
      y = MaxPool<kernel_shape = [9, 8], strides = [2, 1], dilations = [1, 2], pads = [4, 3, 4, 3]>(x) })");
  EXPECT_EQ(std::ranges::count_if(graph.nodes, &Node::is<Pool>), 2);
  const Numbers x = whole_numbers(kSide * kSide, -999, -1);
  Numbers expected;
  for (int64_t row = 0; row < window_count(down, kSide); ++row) {
    for (int64_t column = 0; column < window_count(across, kSide); ++column) {
      double& largest = expected.emplace_back(-INFINITY);
      for (int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
        const int64_t y = down.input_at(row, tap / across.taps);
        const int64_t z = across.input_at(column, tap % across.taps);
        if (std::min(y, z) >= 0 && std::max(y, z) < kSide)
          largest = std::max(largest, x[y * kSide + z]);
      }
    }
  }
  EXPECT_EQ(numbers_of(run(graph, {x})[0]), expected);
}

/// With whole offsets, a deformable convolution is a plain one whose taps are moved.
TEST_F(Definition, OfDeformConvInGroups) {
  constexpr int64_t kLength = 5;
  const Graph graph =
      import_text(19, R"((float[1,6,6] x, float[4,3,2] w, float[1,6,5] o) => (float[] y) {
      y = DeformConv<group = 2, offset_group = 3>(x, w, o) })");
  const Numbers x = whole_numbers(36);
  const Numbers w = whole_numbers(24);
  const Numbers offsets = whole_numbers(6 * kLength, -2, 2);
  Numbers expected(4 * kLength);
  for (int64_t i = 0; i < std::ssize(w); ++i) {
    const int64_t filter = i / 6;
    const int64_t channel = filter / 2 * 3 + i / 2 % 3;
    for (int64_t pixel = 0; pixel < kLength; ++pixel) {
      const int64_t from =
          pixel + i % 2 + std::lround(offsets[(channel / 2 * 2 + i % 2) * kLength + pixel]);
      if (0 <= from && from < 6) expected[filter * kLength + pixel] += w[i] * x[channel * 6 + from];
    }
  }
  EXPECT_EQ(numbers_of(run(graph, {x, w, offsets})[0]), expected);
}

constexpr int64_t kImageSide = 9;

/// Returns the weighted pixels of each sample of a bin, along one axis.
std::vector<std::pair<int64_t, double>> taps_of_bin(double low, double high, int bin) {
  const double size = (high - low) / 2;
  std::vector<std::pair<int64_t, double>> taps;
  for (int sample = 0; sample < std::ceil(size); ++sample) {
    const double position = low - 0.5 + size * (bin + (sample + 0.5) / std::ceil(size));
    const double counts = -1 <= position && position <= kImageSide ? 1 : 0;
    const double inside = std::clamp<double>(position, 0, kImageSide - 1);
    const auto left = static_cast<int64_t>(inside);
    taps.emplace_back(left, counts * (1 - (inside - left)));
    taps.emplace_back(std::min(left + 1, kImageSide - 1), counts * (inside - left));
  }
  return taps;
}

/// The regions are of all sizes. Some are inverted, and some reach far past the image.
TEST_F(Definition, OfRoiAlignWithAdaptiveSamples) {
  constexpr int64_t kRegions = 60;
  const Numbers x = whole_numbers(kImageSide * kImageSide);
  Numbers corners = whole_numbers(4 * kRegions, -20, 60);
  for (size_t i = 0; i < corners.size(); ++i) corners[i] = corners[i] * (i < 40 ? 2.03 : 0.23);
  for (const std::string_view mode : {"avg", "max"}) {
    Numbers expected;
    for (int bin = 0; bin < 4 * kRegions; ++bin) {
      const double* box = &corners[bin - bin % 4];
      Numbers terms;
      for (const auto& [row, row_weight] : taps_of_bin(box[1], box[3], bin / 2 % 2))
        for (const auto& [column, weight] : taps_of_bin(box[0], box[2], bin % 2))
          terms.push_back(row_weight * weight * x[row * kImageSide + column]);
      if (terms.empty()) terms = {0};
      expected.push_back(mode == "max"
                             ? std::ranges::max(terms)
                             : 4 * std::reduce(terms.begin(), terms.end()) / terms.size());
    }
    const Graph graph = import_text(
        16, fmt::format(R"((double[1,1,9,9] x, double[60,4] r, int64[60] n) => (double[] y) {{
        y = RoiAlign<mode = "{}", output_height = 2, output_width = 2>(x, r, n) }})",
                        mode));
    EXPECT_THAT(numbers_of(run(graph, {x, corners, Numbers(kRegions)})[0]),
                Pointwise(DoubleNear(1e-9), expected))
        << mode;
  }
}

TEST(RoiAlign, ReadsOnlyItsRegionsAndTakesNone) {
  const Graph graph =
      import_text(16, R"((float[1,1,1,6] x, float[count,4] r, int64[count] n) => (float[] y) {
      y = RoiAlign(x, r, n) })");
  const Given image{{1, 1, 1, 6}, {1, 3, 0, 0, 0, NAN}};
  EXPECT_EQ(numbers_of(run_on(graph, {image, {{1, 4}, {0, 0, 2, 1}}, {{1}, {0}}})), Numbers{2});
  EXPECT_EQ(run_on(graph, {image, {{0, 4}}, {{0}}}).shape(), (FixedShape{0, 1, 1, 1}));
}

TEST_F(Definition, OfMaxRoiPool) {
  constexpr int64_t kRegions = 40;
  const Graph graph = import_text(16, R"((float[2,1,9,9] x, float[40,5] r) => (float[] y) {
      y = MaxRoiPool<pooled_shape = [1, 2]>(x, r) })");
  const Numbers x = whole_numbers(2 * kImageSide * kImageSide, -99, -1);
  Numbers regions = whole_numbers(5 * kRegions, -4, 12);
  Numbers expected;
  for (int64_t bin = 0; bin < 2 * kRegions; ++bin) {
    double* box = &regions[bin / 2 * 5];
    const int64_t image = bin / 2 % 2;
    box[0] = static_cast<double>(image);
    const double size = std::max(box[3] - box[1] + 1, 1.0) / 2;
    std::optional<double> largest;
    for (int64_t pixel = 0; pixel < kImageSide * kImageSide; ++pixel) {
      const int64_t row = pixel / kImageSide;
      const double column = pixel % kImageSide - box[1];
      if (box[2] <= row && row <= std::max(box[2], box[4]) &&
          std::floor(bin % 2 * size) <= column && column < std::ceil((bin % 2 + 1) * size))
        largest = std::max(largest.value_or(-INFINITY), x[image * kImageSide * kImageSide + pixel]);
    }
    expected.push_back(largest.value_or(0));
  }
  EXPECT_EQ(numbers_of(run(graph, {x, regions})[0]), expected);
}

/// Tokens that differ only in their upper halves have one hash.
TEST_F(Definition, OfTfIdfVectorizerWhereHashesCollide) {
  std::vector<int64_t> pool;
  std::vector<int64_t> columns;
  for (int64_t i = 0; i < 60; ++i) {
    pool.push_back((i % 6 - 3) * (int64_t{1} << 32) + i / 6 * 2);
    columns.push_back(i);
  }
  const Graph graph = import_text(9, fmt::format(R"((int64[300] x) => (float[] y) {{
      y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
          pool_int64s = [{}], ngram_counts = [0], ngram_indexes = [{}]>(x) }})",
                                                 fmt::join(pool, ", "), fmt::join(columns, ", ")));
  Numbers x = whole_numbers(300, 0, 21);
  for (double& token : x) token += static_cast<double>(between(-4, 3)) * 0x1p32;
  Numbers expected;
  for (const int64_t token : pool)
    expected.push_back(static_cast<double>(std::ranges::count(x, static_cast<double>(token))));
  EXPECT_EQ(numbers_of(run(graph, {x})[0]), expected);
}

}  // namespace
}  // namespace onnxc::test
