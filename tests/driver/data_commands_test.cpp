// `verify --data`, and --calibrate under fp16.

#include <gmock/gmock.h>

#include "quantizer/layer_cost.h"
#include "tests/driver/reports_fixture.h"
#include "tests/frontend/text_model.h"
#include "tests/support/npy.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class WithData : public Reports {
 protected:
  /// Each sample is a 2x2 matrix.
  void use_samples(const std::vector<float>& elements) {
    workspace.write(
        "d.npy",
        to_npy(Tensor::from({ElementType::Float32, {std::ssize(elements) / 4, 2, 2}}, elements)));
  }

  void use_graph(const std::string& nodes, const std::string& name = "m.onnx") {
    workspace.write(name, model_file(17, "(float[2, 2] x) => (float y) {" + nodes + "}"));
  }

  /// The nodes overflow float16 on the last sample, unless `culprit` is kept.
  void expect_calibration_to_keep(const std::string& nodes, const std::string& culprit) {
    use_graph(nodes);
    use_samples({1, 2, 3, 4, 300, 200, 100, 400});
    exits(1, "onnxc m.onnx --precision fp16 && onnxc verify m.onnx m.tar --data d.npy");
    EXPECT_THAT(exits(0, "onnxc m.onnx --precision fp16 --calibrate d.npy").errors,
                HasSubstr(culprit + "\": its values reach 1.8e+05"));
    exits(0, "onnxc verify m.onnx m.tar --data d.npy");
  }
};

constexpr const char* kScaledBackInRange =
    "k = Constant<value=float[2, 2] {0.001, 0, 0, 0.001}>() ";

TEST_F(WithData, VerifySumsUpErrorsAndNamesTheWorstSample) {
  use_graph("y = Identity(x)");
  use_graph("most = Constant<value=float {4}>() y = Min(x, most)", "clipped.onnx");
  use_samples({0, 3, 4, 0, 4, 8, 0, 1});
  exits(0, "onnxc clipped.onnx -o m.tar");
  EXPECT_THAT(exits(1, "onnxc verify m.onnx m.tar --data d.npy --tolerance 0.2").errors,
              AllOf(HasSubstr("note: the artifact was compiled from another file"),
                    HasSubstr("relative error of 0.389, beyond the tolerance of 0.2")));
  expect_json("onnxc verify m.onnx m.tar --data d.npy --json", R"(
(v,) = j['variants']
(y,) = v['outputs']
assert j['passed'] and v['samples'] == 2 and (y['rows'], y['rows_with_same_top']) == (4, 3)
assert math.isclose(y['relative_error'], 4 / math.sqrt(106))
assert math.isclose(y['cosine_similarity'], 74 / math.sqrt(106 * 58))
assert y['worst_sample']['name'] == 'd.npy[1]'
assert math.isclose(y['worst_sample']['relative_error'], 4 / 9))");
  exits(2, "onnxc verify m.onnx m.tar --data d.npy --input d.npy");
}

TEST_F(WithData, VerifyHoldsAnotherToolsInt8FileToInt8sTolerance) {
  use_graph("y = MatMul(x, x)");
  use_graph(R"(step = Constant<value=float {1}>() zero = Constant<value=uint8 {0}>()
    q = QuantizeLinear(x, step, zero) sums = MatMulInteger(q, q) y = Cast<to=1>(sums))",
            "quantised.onnx");
  use_samples({10.2, 20, 30, 40});
  expect_json("onnxc quantised.onnx -o m.tar >&2 && onnxc verify m.onnx m.tar --data d.npy --json",
              R"(
(v,) = j['variants']
assert (v['precision'], v['tolerance']) == ('int8', 0.2) and 0 < v['outputs'][0]['relative_error'] < 0.01)");
  use_samples({0.3, 0.3, 0.3, 0.3});
  exits(1, "onnxc verify m.onnx m.tar --data d.npy");
}

TEST_F(WithData, VerifyTakesTheVariantsThatFitAndStartsStatesFresh) {
  workspace.write("m.onnx",
                  model_file(17, R"((float[2, n] x, float[2, past] cache) => (float y, float next) {
    next = Concat<axis=1>(cache, x)
    y = ArgMax<axis=1>(next) })"));
  use_samples({1, 2, 3, 4, 8, 7, 6, 5});
  exits(0, "onnxc m.onnx --dim n=2,5 --state next=cache");
  const Outcome outcome = exits(0, "onnxc verify m.onnx m.tar --data d.npy");
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("n=2"), HasSubstr("on 2 samples")));
  EXPECT_THAT(outcome.errors, HasSubstr("passing over 1 variant"));
  EXPECT_THAT(exits(1, "onnxc verify m.onnx m.tar --data d.npy --dim n=5").errors,
              HasSubstr("d.npy[0] is"));
}

TEST_F(WithData, ReportsOfAQuantisedArtifactShowItsCostsAndBlameNoKernel) {
  use_graph("y = MatMul(x, x)");
  use_graph("y = Mul(x, x)", "other.onnx");
  use_samples({1, 2, 3, 4});
  exits(0, "onnxc m.onnx && onnxc other.onnx");
  // This stands for an artifact that quantisation has ruined.
  runtime::Artifact artifact = load("other.tar");
  artifact.manifest.variants[0].model_hash = load("m.tar").manifest.variants[0].model_hash;
  artifact.manifest.precision = "int8";
  artifact.manifest.layer_costs =
      record_costs({{"cheap", 0.01}, {"dear", 0.5, "it costs too much"}});
  save("m.tar", artifact);

  EXPECT_THAT(exits(0, "onnxc inspect m.tar").output, HasSubstr("dear: it costs too much"));
  EXPECT_THAT(exits(0, "onnxc verify m.onnx m.tar").errors, HasSubstr("shows only that it runs"));
  workspace.write("x.npy",
                  to_npy(Tensor::from<float>({ElementType::Float32, {2, 2}}, {1, 2, 3, 4})));
  EXPECT_THAT(
      exits(1, "onnxc verify m.onnx m.tar --input x.npy").errors,
      AllOf(HasSubstr("--data"), Not(HasSubstr("compile it again")), Not(HasSubstr("kernel"))));
  const Outcome outcome = exits(1, "onnxc verify m.onnx m.tar --data d.npy");
  EXPECT_THAT(outcome.output, testing::ContainsRegex("when quantising.*dear.*cheap"));
  EXPECT_THAT(outcome.errors, HasSubstr("--max-error"));
  EXPECT_THAT(exits(1, "onnxc verify other.onnx m.tar --data d.npy").errors,
              HasSubstr("not compiled from"));
}

TEST_F(WithData, CalibrationKeepsOnlyTheLayersThatOverflow) {
  expect_calibration_to_keep(
      kScaledBackInRange + std::string("big = MatMul(x, x) small = MatMul(big, k) later = "
                                       "MatMul(small, k) y = MatMul(later, k)"),
      "big");
  expect_json("onnxc inspect m.tar --json", R"(
assert j['precision'] == 'fp16' and j['keep_fp32'] == ['big']
assert j['variants'][0]['layers'][2]['precision'] == 'fp16')");
  EXPECT_THAT(
      exits(1, "onnxc m.onnx --precision fp16 && onnxc verify m.onnx m.tar --data d.npy").errors,
      HasSubstr("On d.npy[1], the first layer that overflows is #0"));
  use_samples({1, 2, 3, 4});
  exits(0, "onnxc m.onnx --precision fp16 --calibrate d.npy -o same.tar && cmp m.tar same.tar");
}

TEST_F(WithData, CalibrationSeesIntoBranches) {
  expect_calibration_to_keep(kScaledBackInRange + std::string(R"(
    ten = Constant<value=float {10}>()
    top = ReduceMax<keepdims=0>(x)
    is_large = Greater(top, ten)
    y = If<then_branch = a () => (float z) { big = MatMul(x, x) z = MatMul(big, k) },
                     else_branch = b () => (float w) { w = MatMul(x, k) }>(is_large))"),
                             "big");
}

TEST_F(WithData, CalibrationSeesIntoLoops) {
  expect_calibration_to_keep(kScaledBackInRange + std::string(R"(
    trips = Constant<value=int64 {20}>()
    yes = Constant<value=bool {1}>()
    y = Loop<body = a (int64 i, bool on, float[2, 2] s) => (bool go, float[2, 2] next) {
      go = Identity(on) big = MatMul(x, s) next = MatMul(big, k) }>(trips, yes, x))"),
                             "big");
}

TEST_F(WithData, CalibrationServesAFloat16Model) {
  use_graph(R"(h = Cast<to=10>(x)
    k = Constant<value=float[2, 2] {0.001, 0, 0, 0.001}>() hk = Cast<to=10>(k)
    big = MatMul(h, h) small = MatMul(big, hk) y = Cast<to=1>(small))");
  use_samples({300, 200, 100, 400});
  exits(1, "onnxc m.onnx && onnxc verify m.onnx m.tar --data d.npy");
  exits(0, "onnxc m.onnx --calibrate d.npy && onnxc verify m.onnx m.tar --data d.npy");
}

TEST_F(WithData, CalibrationNeedsAPrecisionThatUsesIt) {
  use_graph("y = MatMul(x, x)");
  use_samples({1, 2, 3, 4});
  for (const std::string flags : {"", "--precision fp32", "--precision tf32", "--precision int4"})
    EXPECT_THAT(exits(2, "onnxc m.onnx --calibrate d.npy " + flags).errors,
                HasSubstr("int8 or fp16"));
}

}  // namespace
}  // namespace onnxc::test
