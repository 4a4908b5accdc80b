// --precision and --keep-fp32, from the command line.

#include <gmock/gmock.h>

#include <cmath>

#include "driver/reports/rounding.h"
#include "frontend/import.h"
#include "ir/evaluator.h"
#include "runtime/format/artifact.h"
#include "support/files.h"
#include "tests/driver/onnx_bytes.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/npy.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

class PrecisionFlags : public testing::Test {
 protected:
  PrecisionFlags() { workspace.write("m.onnx", read_file(bundled("tiny/fire_op17.onnx"))); }

  /// All that the script prints.
  std::string said_by(const std::string& script, int status = 0) {
    const Outcome outcome = workspace.shell(script);
    EXPECT_EQ(outcome.status, status) << script << "\n" << outcome.output << outcome.errors;
    return outcome.output + outcome.errors;
  }

  Workspace workspace;
};

using testing::HasSubstr;

TEST_F(PrecisionFlags, ReportsShowThePrecisionAndItsCost) {
  said_by("onnxc m.onnx -o default.tar && onnxc m.onnx --precision fp32 && cmp m.tar default.tar");
  EXPECT_EQ(count_of(said_by("onnxc inspect m.tar && onnxc verify m.onnx m.tar"), "fp16"), 0);

  EXPECT_THAT(said_by("onnxc m.onnx --precision fp16 --keep-fp32 '/0/*'"),
              HasSubstr("onnxc m.onnx --precision fp16 --keep-fp32 '/0/*' --tune"));
  EXPECT_THAT(
      said_by("onnxc inspect m.tar"),
      testing::AllOf(testing::ContainsRegex("\n *0 [^\n]* fp32 "),
                     testing::ContainsRegex("\n *2 [^\n]* fp16 "), HasSubstr("float32[1, 3,")));
  EXPECT_THAT(said_by("onnxc verify m.onnx m.tar"),
              testing::AllOf(HasSubstr("The cost of fp16"),
                             testing::ContainsRegex("(0\\.9999|1\\.0000)[0-9]* +1 of 1")));
  // Tracing needs the same layers, and so the flags.
  EXPECT_THAT(said_by("onnxc verify m.onnx m.tar --tolerance 1e-9", 1), HasSubstr("(nodes: "));
}

TEST_F(PrecisionFlags, Tf32IsReportedOnlyWhereItIsUsed) {
  const std::string on_orin = with_simulated_gpu("jetson-orin-nano") + " onnxc ";
  said_by("onnxc m.onnx --target jetson-orin-nano --precision tf32 --keep-fp32 '/0/*'");
  EXPECT_THAT(said_by("onnxc inspect m.tar && tar xOf m.tar module.ptx | grep -m 1 mma"),
              testing::AllOf(testing::ContainsRegex("\n *0 [^\n]* fp32 "),
                             testing::ContainsRegex("\n *2 [^\n]* tf32 "), HasSubstr(".tf32.")));
  EXPECT_THAT(said_by(on_orin + "verify m.onnx m.tar"),
              testing::AllOf(HasSubstr("The cost of tf32"), HasSubstr("within 0.01")));
  EXPECT_THAT(said_by(on_orin + "verify m.onnx m.tar --tolerance 1e-9", 1), HasSubstr("(nodes: "));

  said_by("onnxc m.onnx --target t4 --precision tf32");
  EXPECT_THAT(said_by("onnxc inspect m.tar"), testing::Not(testing::ContainsRegex(" tf32 ")));
}

TEST_F(PrecisionFlags, VerifyNamesTheLayerThatOverflows) {
  const Tensor usual = parse_npy(read_file(bundled("tiny/fire_op17.input.npy")));
  workspace.write("x.npy", to_npy(Tensor::generate(usual.type(), [&](int64_t i) {
                    return Scalar::from_float(usual.float_at(i) * 1e6);
                  })));
  EXPECT_THAT(
      said_by("onnxc m.onnx --precision fp16 && onnxc verify m.onnx m.tar --input x.npy", 1),
      testing::AllOf(HasSubstr("the first layer that overflows is #0"), HasSubstr("--keep-fp32 ")));
}

TEST_F(PrecisionFlags, VerifyDoesNotBlameRoundingForAWrongExpectation) {
  workspace.write("x.npy", read_file(bundled("tiny/fire_op17.input.npy")));
  const Tensor right = parse_npy(read_file(bundled("tiny/fire_op17.output.npy")));
  const auto expect_with_error = [&](double error) {
    workspace.write("y.npy", to_npy(Tensor::generate(right.type(), [&](int64_t i) {
                      return Scalar::from_float(right.float_at(i) * (i % 2 == 0 ? 1 + error : 1));
                    })));
  };
  const std::string verify = "onnxc verify m.onnx m.tar --input x.npy --expect y.npy";
  expect_with_error(0.06);
  said_by("onnxc m.onnx && " + verify, 1);
  EXPECT_THAT(said_by("onnxc m.onnx --precision fp16 && " + verify, 1),
              HasSubstr("not with the expected outputs"));
  expect_with_error(0);
  said_by(verify);
  expect_with_error(NAN);
  EXPECT_THAT(said_by(verify, 1), testing::Not(HasSubstr("1.0000000")));
}

TEST(Rounding, HalfSumsExcuseAnErrorInProportionToTheTerms) {
  using enum ElementType;
  const auto halves = [](const Shape& shape, std::vector<double> values) {
    return Tensor::generate({Float16, shape},
                            [&](int64_t i) { return Scalar::from_float(values.at(i)); });
  };
  Network net;
  const ValueId x = net.b.input("x", {Float16, {1, 2}});
  const Graph layer = net.finish(
      {net.b.add(MatMul{}, {x, net.b.constant(halves({2, 1}, {1, -1}))}, {Float32, {1, 1}})});
  const std::vector<Tensor> inputs{halves({1, 2}, {16.25, 16})};
  const auto excused = [&](double actual) {
    const auto one = [](double value) {
      return Tensor::generate({Float32, {1, 1}},
                              [&](int64_t) { return Scalar::from_float(value); });
    };
    return allowing_for_half_sums(layer, inputs, one(0.25), one(actual)).float_at(0);
  };
  EXPECT_EQ(excused(0.28125), 0.28125);
  EXPECT_EQ(excused(0.375), 0.25);
  EXPECT_EQ(excused(NAN), 0.25);
}

TEST_F(PrecisionFlags, VerifyExcusesRoundingThatAddsUpOnlyWhileTheOutputIsNearAsAWhole) {
  // The first layer rounds its input, and the second takes differences of neighbours. So an offset
  // in the input changes nothing but the rounding, whose step is a thousandth of it.
  constexpr int64_t kWidth = 64;
  const TensorType rows{ElementType::Float32, {16, kWidth}};
  const auto matrix = [&](double beside_diagonal) {
    return Tensor::generate({ElementType::Float32, {kWidth, kWidth}}, [&](int64_t i) {
      const int64_t distance = (i % kWidth - i / kWidth + kWidth) % kWidth;
      return Scalar::from_float(distance == 0 ? 1 : distance == 1 ? beside_diagonal : 0);
    });
  };
  workspace.write("m.onnx", model_proto(node_proto("MatMul", {"x", "same"}, "rounded") +
                                        node_proto("MatMul", {"rounded", "differences"}, "y") +
                                        initializer_proto("same", matrix(0)) +
                                        initializer_proto("differences", matrix(-1)) +
                                        input_proto("x", rows) + output_proto("y", rows)));
  const auto offset_input_by = [&](double offset) {
    workspace.write("x.npy", to_npy(Tensor::generate(rows, [&](int64_t i) {
                      return Scalar::from_float(offset + std::sin(static_cast<double>(i * i)));
                    })));
  };
  const std::string verify = "onnxc verify m.onnx m.tar --input x.npy";
  offset_input_by(80);
  EXPECT_THAT(said_by("onnxc m.onnx --precision fp16 && " + verify),
              HasSubstr("beyond 0.02, by rounding that adds up"));
  EXPECT_THAT(said_by(verify + " --json"), HasSubstr(R"("differs_by_rounding":true)"));
  said_by(verify + " --tolerance 0.02", 1);
  offset_input_by(1500);
  EXPECT_THAT(said_by(verify, 1), HasSubstr("no layer diverges by itself"));
}

TEST_F(PrecisionFlags, VerifySumsAFloat16ModelInFloat32) {
  const auto hundreds = [](const Shape& shape) {
    return Tensor::generate({ElementType::Float16, shape},
                            [](int64_t) { return Scalar::from_float(100); });
  };
  const Tensor image = hundreds({1, 2, 64, 64});
  const Tensor means = hundreds({1, 2, 1, 1});
  workspace.write("m.onnx",
                  model_proto(node_proto("GlobalAveragePool", {"x"}, "y") +
                              input_proto("x", image.type()) + output_proto("y", means.type())));
  workspace.write("x.npy", to_npy(image));
  workspace.write("y.npy", to_npy(means));
  ASSERT_TRUE(std::isinf(evaluate(import_onnx(workspace / "m.onnx", {}), {image})[0].float_at(0)))
      << "as imported, the sums overflow";
  said_by("onnxc m.onnx");
  for (const std::string reference : {"", " --expect y.npy"})
    EXPECT_THAT(said_by("onnxc verify m.onnx m.tar --json --input x.npy" + reference),
                HasSubstr(R"("absolute_error":0.0,)"));
}

TEST_F(PrecisionFlags, WrongOnesAreExplained) {
  EXPECT_THAT(said_by("onnxc m.onnx --precision int8", 2), HasSubstr("add --calibrate DATA"));
  EXPECT_THAT(said_by("onnxc m.onnx --precision fp16 --keep-fp32 Conv", 1),
              HasSubstr("did you mean \"*Conv*\"?"));
  EXPECT_THAT(workspace.files(), testing::ElementsAre("m.onnx"));
  EXPECT_THAT(said_by("onnxc m.onnx --keep-fp32 '*'"), HasSubstr("changes nothing"));
}

TEST_F(PrecisionFlags, TuningRecordsServeOnlyTheirOwnPrecision) {
  said_by("onnxc m.onnx --precision fp16 --tune --tune-time 1s && onnxc verify m.onnx m.tar");
  const std::string log = workspace.read("onnxc-tuning/x86-64.jsonl");
  EXPECT_THAT(log, testing::AllOf(HasSubstr("float16"), testing::Not(HasSubstr("\"failure\""))));
  said_by("onnxc m.onnx");
  EXPECT_EQ(count_of(said_by("onnxc inspect m.tar"), "measured"), 0);
}

TEST_F(PrecisionFlags, WeightsTakeHalfOfFp32sUnlessMoreIsAllowed) {
  const auto weight_bytes = [&](const std::string& flags) {
    said_by("onnxc -o m.tar --target opencl:cpu " + bundled("squeezenet1_1.onnx") + flags);
    return static_cast<double>(runtime::load_artifact(workspace / "m.tar").weights.view.size());
  };
  const double halved = weight_bytes(" --precision fp16");
  EXPECT_LT(halved, 0.505 * weight_bytes(""));  // Biases stay fp32.
  EXPECT_GT(weight_bytes(" --precision fp16 --max-size 4"), halved);
}

}  // namespace
}  // namespace onnxc::test
