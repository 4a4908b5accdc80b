// A short, seeded run of each fuzz target, which keeps the targets and their seeds working.

#include <gtest/gtest.h>

#include "tests/fuzz/fuzz_target.h"

namespace onnxc::fuzz {
namespace {

class Fuzz : public ::testing::TestWithParam<FuzzTarget> {};

TEST_P(Fuzz, TakesItsSeedsAndRefusesOrTakesTheirMutants) {
  constexpr int kSamples = 200;
  const FuzzTarget& target = GetParam();
  const std::vector<std::string> seeds = target.seeds();
  std::mt19937 random(1);
  int accepted = 0;
  int refused = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    std::string input = pick(seeds, random);
    if (sample % 4 == 0) {
      accepted += static_cast<int>(target.run(input));
      continue;
    }
    if (target.mutate != nullptr) {
      input = target.mutate(input, random);
    } else {
      pick(input, random) = static_cast<char>(random());
    }
    if (sample % 8 == 1) input.resize(random() % (input.size() + 1));
    refused += static_cast<int>(!target.run(input));
  }
  // Some of ONNX's own cases use what onnxc does not support.
  EXPECT_GE(accepted, kSamples / 4.0 * (target.name == "onnx" ? 0.7 : 1));
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Parsers, Fuzz, ::testing::ValuesIn(fuzz_targets()),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace onnxc::fuzz
