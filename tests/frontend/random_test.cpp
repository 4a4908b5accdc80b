// The random operators: their generator, their distributions, and that no two draws repeat.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <set>

#include "frontend/seed_input.h"
#include "frontend/threefry.h"
#include "ir/scalar_evaluator.h"
#include "text_model.h"

namespace onnxc::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;

/// Runs a model whose last input is the seed, and returns its last output.
Numbers draw(const std::string& model, std::vector<Numbers> inputs = {}, double seed = 1,
             double run_number = 0) {
  inputs.push_back({seed, 0, run_number, 0});
  return numbers_of(run(import_text(17, model), inputs).back());
}

double moment(const Numbers& numbers, double centre, int power) {
  double sum = 0;
  for (const double number : numbers) sum += std::pow(number - centre, power);
  return sum / static_cast<double>(numbers.size());
}

double share_of(const Numbers& numbers, double value) {
  return static_cast<double>(std::ranges::count(numbers, value)) /
         static_cast<double>(numbers.size());
}

bool are_distinct(const Numbers& numbers) {
  return std::set(numbers.begin(), numbers.end()).size() == numbers.size();
}

TEST(Threefry, GivesTheAnswersThatItsAuthorsPublish) {
  const auto answer = [](uint32_t key0, uint32_t key1, uint32_t counter0, uint32_t counter1) {
    const auto word = [](uint32_t bits) { return literal(ElementType::UInt32, bits); };
    const WordPair words = threefry({word(key0), word(key1)}, {word(counter0), word(counter1)});
    return std::vector{ScalarEvaluator(words[0], {})({}).integer(),
                       ScalarEvaluator(words[1], {})({}).integer()};
  };
  EXPECT_THAT(answer(0, 0, 0, 0), ElementsAre(0x6B200159, 0x99BA4EFE));
  EXPECT_THAT(answer(0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3),
              ElementsAre(0xC4923A9C, 0x483DF7A0));
}

// The bounds in these tests are four standard errors.

TEST(RandomOperators, NormalHasItsMoments) {
  const Numbers x =
      draw("() => (float[] y) { y = RandomNormal<shape = [100, 100], mean = 3.0, scale = 2.0>() }");
  EXPECT_THAT(moment(x, 0, 1), DoubleNear(3, 0.08));
  EXPECT_THAT(moment(x, 3, 2), DoubleNear(4, 0.23));
  EXPECT_THAT(moment(x, 3, 4), DoubleNear(48, 6.3));
}

TEST(RandomOperators, UniformFillsItsRange) {
  const Numbers x = draw(R"(() => (double[] y) {
      y = RandomUniform<shape = [10000], low = -1.0, high = 3.0, dtype = 11>() })");
  EXPECT_THAT(moment(x, 0, 1), DoubleNear(1, 0.05));
  EXPECT_THAT(std::ranges::min(x), DoubleNear(-0.995, 0.005));
  EXPECT_THAT(std::ranges::max(x), DoubleNear(2.995, 0.005));
  EXPECT_TRUE(are_distinct(x));
}

TEST(RandomOperators, ANarrowUniformStaysBelowOne) {
  for (const int type : {10, 16}) {
    const Numbers x = draw(fmt::format(R"(() => (float[] y) {{
        u = RandomUniform<shape = [20000], dtype = {}>()  y = Cast<to = 1>(u) }})",
                                       type));
    EXPECT_THAT(std::ranges::max(x), DoubleNear(0.9975, 0.0024)) << type;
  }
}

TEST(RandomOperators, BernoulliAndMultinomialKeepToTheirChances) {
  const Numbers events = draw(R"((float p) => (int32[] y) <int64[1] n = {10000}> {
      all = Expand(p, n)  y = Bernoulli<dtype = 6>(all) })",
                              {{0.2}});
  EXPECT_THAT(share_of(events, 1), DoubleNear(0.2, 0.016));

  const Numbers classes =
      draw("(float[1,4] x) => (int32[] y) { y = Multinomial<sample_size = 10000>(x) }",
           {{100, -INFINITY, 100 + std::log(3), -INFINITY}});
  EXPECT_THAT(share_of(classes, 0), DoubleNear(0.25, 0.018));
  EXPECT_DOUBLE_EQ(share_of(classes, 0) + share_of(classes, 2), 1);
}

TEST(RandomOperators, DropoutDropsOnlyInTraining) {
  const std::string model = R"((bool is_training) => (float[] y)
      <float one = {1}, float ratio = {0.75}, int64[1] n = {10000}> {
      x = Expand(one, n)  y = Dropout(x, ratio, is_training) })";
  EXPECT_EQ(share_of(draw(model, {{0}}), 1), 1);
  const Numbers dropped = draw(model, {{1}});
  EXPECT_THAT(share_of(dropped, 4), DoubleNear(0.25, 0.018));
  EXPECT_DOUBLE_EQ(share_of(dropped, 4) + share_of(dropped, 0), 1);
  EXPECT_FALSE(has_seed_input(import_text(17, R"((float[2] x, float ratio) => (float[] y)
      <bool off = {0}> { y = Dropout(x, ratio, off) })")));
}

TEST(RandomOperators, EachNodeAndEachTripDrawsItsOwnNumbers) {
  for (const char* trips : {"3", "20"}) {
    const Numbers x = draw(fmt::format(R"((bool go) => (float[] y) <int64 n = {{{}}}> {{
        y = Loop<body = outer (int64 i, bool c) => (bool d, float[] rows) {{
          d = Identity(c)
          rows = Loop<body = inner (int64 j, bool e) => (bool f, float[] row) {{
            f = Identity(e)
            a = RandomUniform<shape = [2], seed = 5.0, dtype = 11>()
            b = RandomUniformLike(a)
            row = Concat<axis = 0>(a, b) }}>(n, c) }}>(n, ) }})",
                                       trips),
                           {{1}});
    EXPECT_EQ(std::ssize(x), 4 * std::stoi(trips) * std::stoi(trips));
    EXPECT_TRUE(are_distinct(x)) << trips;
  }
}

TEST(RandomOperators, ANodesOwnSeedReplacesTheRunsButNotItsNumber) {
  const std::string free = "() => (float[] y) { y = RandomNormal<shape = [4]>() }";
  EXPECT_NE(draw(free, {}, 1), draw(free, {}, 2));
  EXPECT_NE(draw(free, {}, 1, 0), draw(free, {}, 1, 1));
  const std::string seeded = "() => (float[] y) { y = RandomNormal<shape = [4], seed = 7.0>() }";
  EXPECT_EQ(draw(seeded, {}, 1), draw(seeded, {}, 2));
  EXPECT_NE(draw(seeded, {}, 1, 0), draw(seeded, {}, 1, 1));
}

}  // namespace
}  // namespace onnxc::test
