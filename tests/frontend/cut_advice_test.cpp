// A refusal suggests --outputs only if what comes before the obstacle is most of the model's work.

#include <gmock/gmock.h>

#include "text_model.h"

namespace onnxc::test {
namespace {

using ::testing::EndsWith;

/// The refusal of a model with these nodes, a `large` matrix of weights and a `small` one.
std::string refusal_with_nodes(const std::string& nodes, const std::string& functions = "") {
  std::string zeros = "0";
  for (int i = 1; i < 16 * 16; ++i) zeros += ", 0";
  try {
    import_text(17, fmt::format(R"((float[16,16] x, int64[1] ids) => (float[] y)
        <float[16,16] large = {{{}}}, float[16,1] small = {{{}}}> {{ {} }} {})",
                                zeros, zeros.substr(0, 16 * 3 - 2), nodes, functions));
  } catch (const UserError& error) {
    return error.what();
  }
  return "no refusal";
}

const auto kSuggestsNoCut = EndsWith("Export it without them.");

TEST(CutAdvice, KeepsOneHeavyNodeBeforeManyLightOnes) {
  EXPECT_THAT(refusal_with_nodes("a = MatMul(x, large)  b = Mystery(a)  c = Relu(b)  d = Neg(c)"
                                 "e = Abs(d)  y = MatMul(e, small)"),
              EndsWith("with --outputs a"));
}

TEST(CutAdvice, IsSilentIfTheHeavyNodeIsLost) {
  EXPECT_THAT(refusal_with_nodes("a = Relu(x)  b = Neg(a)  c = Abs(b)  d = MatMul(c, small)"
                                 "e = Mystery(d)  y = MatMul(e, large)"),
              kSuggestsNoCut);
}

TEST(CutAdvice, IsSilentIfNothingComesFirst) {
  EXPECT_THAT(refusal_with_nodes("y = Mystery(x)"), kSuggestsNoCut);
}

TEST(CutAdvice, CountsALookupAsLittleWork) {
  EXPECT_THAT(refusal_with_nodes("a = Gather(large, ids)  b = Mystery(a)  y = MatMul(b, small)"),
              kSuggestsNoCut);
}

TEST(CutAdvice, CountsTheWeightsOfAnUnknownOperator) {
  EXPECT_THAT(refusal_with_nodes("a = MatMul(x, small)  y = Mystery(a, large)"), kSuggestsNoCut);
}

TEST(CutAdvice, FollowsWeightsToTheNodeThatUsesThem) {
  EXPECT_THAT(refusal_with_nodes("w = Transpose(large)  a = MatMul(x, small)  y = Mystery(a, w)"),
              kSuggestsNoCut);
}

TEST(CutAdvice, CountsTheWorkInFunctions) {
  EXPECT_THAT(refusal_with_nodes("a = MatMul(x, large)  b = Mystery(a)  y = local.F(b)",
                                 R"(<domain: "local", opset_import: ["" : 17]>
                                    F (x) => (y) { y = MatMul(x, x) })"),
              kSuggestsNoCut);
}

TEST(CutAdvice, AppliesToASettingThatIsNotSupported) {
  EXPECT_THAT(refusal_with_nodes("a = MatMul(x, large)  y = Relu<slope = 2>(a)"),
              EndsWith("with --outputs a"));
  EXPECT_THAT(refusal_with_nodes("a = Neg(x)  b = Relu<slope = 2>(a)  y = MatMul(b, large)"),
              EndsWith("Export the model without this."));
}

}  // namespace
}  // namespace onnxc::test
