// Random numbers, from an ONNX model to a run on each kind of device, and through the commands.

#include "ir/evaluator.h"
#include "tests/driver/reports_fixture.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"
#include "tests/support/npy.h"

namespace onnxc::test {
namespace {

const std::string kNoisyModel = R"((float[n,7] x) => (float[] y, float[] u) {
    noise = RandomNormalLike(x)  y = Add(x, noise)  u = RandomUniform<shape = [33]>() })";

class RandomNumbers : public MachineTest {};

TEST_P(RandomNumbers, AreTheEvaluatorsOnEveryDevice) {
  Random random(1);
  expect_right_at_several_sizes(import_text(17, kNoisyModel), random, 4);
}

INSTANTIATE_TEST_SUITE_P(On, RandomNumbers,
                         testing::Values("avx2", "aarch64", "armv7", "cuda_nano", "opencl", "mali"),
                         name_of_machine);

class RandomCommands : public Reports {};

TEST_F(RandomCommands, DrawFreshNumbersUnlessGivenASeed) {
  workspace.write("m.onnx", model_file(17, kNoisyModel));
  workspace.write("x.npy", to_npy(Random(1).tensor(floats({3, 7}))));
  exits(0, "onnxc m.onnx && onnxc verify m.onnx m.tar && onnxc verify m.onnx m.tar --input x.npy");
  expect_json("onnxc inspect m.tar --json", R"(
(v,) = j['variants']
assert v['draws_random_numbers'] and [i['name'] for i in v['inputs']] == ['x']
)");
  const auto noise = [&](const std::string& program, const std::string& flags) {
    exits(0, program + " run m.tar --input x.npy --output-dir out " + flags);
    return workspace.read("out/output_0.npy");
  };
  EXPECT_NE(noise("onnxc", ""), noise("onnxc", ""));
  EXPECT_NE(noise("onnxc-runner", ""), noise("onnxc-runner", ""));
  EXPECT_EQ(noise("onnxc", "--seed 5 --threads 1"), noise("onnxc-runner", "--seed 5 --threads 2"));
  EXPECT_NE(noise("onnxc", "--seed 5"), noise("onnxc", "--seed 6"));
}

TEST_F(RandomCommands, AllVariantsTakeTheSeedIfOneDraws) {
  workspace.write("m.onnx", model_file(17, R"((float[n] x) => (float[] y) <int64 one = {1}> {
      size = Size(x)  is_long = Greater(size, one)
      y = If<then_branch = t () => (float[] a) { a = RandomUniformLike(x) },
             else_branch = e () => (float[] b) { b = Neg(x) }>(is_long) })"));
  workspace.write("x.npy", to_npy(Random(1).tensor(floats({1}))));
  exits(0, "onnxc m.onnx --dim n=1,2 && onnxc run m.tar --input x.npy --output-dir out");
  expect_json("onnxc inspect m.tar --json",
              "assert [v['draws_random_numbers'] for v in j['variants']] == [True, True]");
}

}  // namespace
}  // namespace onnxc::test
