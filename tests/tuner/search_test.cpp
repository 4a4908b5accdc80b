#include "tuner/search.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

namespace onnxc::test {
namespace {

TEST(Search, TriesALikeTasksWinnerNext) {
  std::vector<Candidate> candidates;
  for (int64_t size = 1; size <= 20; ++size)
    candidates.push_back({{"t", {{"size", size}}}, 1.0 + static_cast<double>(size) / 10});
  Search search(candidates);
  search.recommend(candidates.back().config);
  EXPECT_EQ(search.propose(std::nullopt)->config, candidates.front().config);
  search.observe(candidates.front().config, 1);
  EXPECT_EQ(search.propose(1)->config, candidates.back().config);
}

TEST(Search, TurnsFromATemplateThatKeepsGivingWrongOutputs) {
  std::vector<Candidate> candidates{{{"exact", {}}, 3}};
  for (int64_t knob = 1; knob <= 50; ++knob)
    candidates.push_back({{"inexact", {{"knob", knob}}}, 1});
  Search search(candidates);
  for (int trial = 0; trial < 3; ++trial)
    search.observe_wrong_output(search.propose(std::nullopt).value().config);
  EXPECT_EQ(search.propose(std::nullopt).value().config.template_name, "exact");
}

TEST(Search, FindsTheBestOfAMisleadingCostModelWithoutTryingEverything) {
  std::vector<Candidate> candidates;
  for (int64_t a = 1; a <= 12; ++a)
    for (int64_t b = 1; b <= 12; ++b)
      candidates.push_back({{"t", {{"a", a}, {"b", b}}}, 1 + 0.01 * static_cast<double>(a + b)});
  const auto true_seconds = [](const Config& config) {
    return 1 + 0.05 * static_cast<double>(std::abs(config.knobs.at("a") - 6) +
                                          std::abs(config.knobs.at("b") - 4));
  };

  Search search(candidates);
  std::optional<double> best;
  std::set<Config> tried;
  while (const auto proposal = search.propose(best)) {
    ASSERT_TRUE(tried.insert(proposal->config).second);
    search.observe(proposal->config, true_seconds(proposal->config));
    best = std::min(best.value_or(INFINITY), true_seconds(proposal->config));
  }
  EXPECT_LE(best.value(), 1.05);
  EXPECT_LT(tried.size(), candidates.size() / 2);
}

TEST(Search, TriesTheMostSimilarCandidateIfAWinnerIsNoCandidate) {
  std::vector<Candidate> candidates;
  for (const int64_t size : {1, 2, 4, 8, 16})
    candidates.push_back({{"outer", {}, {{"inner", {{"size", size}}}}}, 1.0 * size});
  Search search(candidates);
  search.recommend({"outer", {}, {{"inner", {{"size", 9}}}}});
  search.observe(candidates.front().config, 1);
  EXPECT_EQ(search.propose(1).value().config, candidates[3].config);
}

}  // namespace
}  // namespace onnxc::test
