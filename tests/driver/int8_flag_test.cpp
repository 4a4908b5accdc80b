#include <fmt/format.h>

#include "tests/driver/reports_fixture.h"
#include "tests/frontend/text_model.h"
#include "tests/support/graphs.h"
#include "tests/support/npy.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Int8Flag : public Reports {
 protected:
  void write_samples(const std::string& folder, const std::vector<Shape>& shapes) {
    std::filesystem::create_directory(workspace / folder);
    for (size_t i = 0; i < shapes.size(); ++i)
      workspace.write(fmt::format("{}/{}.npy", folder, i),
                      to_npy(random.tensor(floats(shapes[i]))));
  }

  /// Writes a model in which W stands for the numbers of 32 x 32 weights, other ones each time.
  void write_model(std::string graph) {
    for (size_t at = graph.find('W'); at != std::string::npos; at = graph.find('W'))
      graph.replace(at, 1,
                    fmt::format("Constant<value = float[32, 32] {{{:.3f}}}>()",
                                fmt::join(random.tensor(floats({1024})).elements<float>(), ", ")));
    workspace.write("m.onnx", model_file(17, graph));
  }

  Random random{1};
};

TEST_F(Int8Flag, QuantisesAClassifierAndGivesTheSameBytesAgain) {
  use_model("fire_op17");
  const Shape shape = parse_npy(workspace.read("x.npy")).type().shape;
  write_samples("fit", std::vector(8, shape));
  write_samples("other", std::vector(3, shape));
  const std::string command =
      "onnxc m.onnx --precision int8 --calibrate fit --target x86-64:x86-64-v2";
  EXPECT_THAT(exits(0, command).errors,
              AllOf(ContainsRegex("int8: quantised [1-9][0-9]* of"),
                    HasSubstr("on 1 sample held out"), HasSubstr("cosine similarity 0.99")));
  expect_json("onnxc inspect m.tar --json", "assert '\"int8\"' in json.dumps(j['variants'])");
  exits(0, "onnxc verify m.onnx m.tar --data other --tolerance 0.05");
  exits(0, "taskset -c 0 " + command + " -o again.tar && cmp m.tar again.tar");
}

TEST_F(Int8Flag, OneCalibrationServesEverySizeAndVariant) {
  write_model(R"((float[n, 32] x) => (float[n, 32] y) {
    v = W
    w = W
    hidden = MatMul(x, v)
    positive = Relu(hidden)
    y = MatMul(positive, w)
  })");
  write_samples("fit", {{30, 32}, {7, 32}, {64, 32}, {41, 32}});
  write_samples("other", {{16, 32}});
  exits(0, "onnxc m.onnx --precision int8 --calibrate fit --dim n=16,48");
  expect_json("onnxc inspect m.tar --json",
              "assert [sum(layer['precision'] == 'int8' and 'matmul' in layer['task'] for layer in "
              "v['layers']) for v in "
              "j['variants']] == [2, 2]");
  exits(0, "onnxc verify m.onnx m.tar --data other --dim n=16 --tolerance 0.03");
}

TEST_F(Int8Flag, QuantisesLayersOnBothSidesOfASizeFromData) {
  write_model(R"((float[64, 32] x) => (float[n, 32] y) {
    v = W
    w = W
    hidden = MatMul(x, v)
    score = ReduceMean<axes = [1], keepdims = 0>(x)
    zero = Constant<value = float {0}>()
    is_kept = Greater(score, zero)
    rows = Compress<axis = 0>(hidden, is_kept)
    y = MatMul(rows, w)
  })");
  write_samples("fit", std::vector(6, Shape{64, 32}));
  EXPECT_THAT(exits(0, "onnxc m.onnx --precision int8 --calibrate fit").errors,
              AllOf(HasSubstr("quantised 2 of 2"), HasSubstr("cosine similarity 0.999")));
}

TEST_F(Int8Flag, NamesASampleWhoseDataGivesAnImpossibleSize) {
  write_model(R"((float[32, 32] x) => (float[n, m] y) {
    w = W
    hidden = MatMul(x, w)
    places = NonZero(x)
    shape = Shape(places)
    y = Reshape(hidden, shape)
  })");
  write_samples("fit", {{32, 32}});
  EXPECT_THAT(exits(1, "onnxc m.onnx --precision int8 --calibrate fit").errors,
              AllOf(HasSubstr("fit/0.npy"), HasSubstr("do not fit the shape")));
}

TEST_F(Int8Flag, NamesOnlyTheLayersWithWeightsInALoop) {
  write_model(R"((float[n, 32] x) => (float[n, 32] y) {
    w = W
    sizes = Shape<end = 1>(x)
    trips = Squeeze(sizes)
    y = Loop(trips, , x) <body = step(int64 i, bool go, float[n, 32] h) => (bool on, float[n, 32] next) {
      on = Identity(go)
      weighted = MatMul(h, w)
      turned = Transpose(h)
      scores = MatMul(weighted, turned)
      next = MatMul(scores, h)
    }>
  })");
  write_samples("fit", {{2, 32}});
  EXPECT_THAT(exits(0, "onnxc m.onnx --precision int8 --calibrate fit").errors,
              AllOf(HasSubstr("quantised 0 of 1 layer"), HasSubstr("within a branch or loop")));
}

TEST_F(Int8Flag, ALowerErrorKeepsLayersInFloat) {
  write_model("(float[64, 32] x) => (float[64, 32] y) { w = W\n y = MatMul(x, w) }");
  write_samples("fit", std::vector(2, Shape{64, 32}));
  const std::string command = "onnxc m.onnx --precision int8 --calibrate fit";
  EXPECT_THAT(exits(0, command).errors,
              AllOf(Not(HasSubstr("kept")), HasSubstr("none can be held out")));
  EXPECT_THAT(exits(0, command + " --max-error 0.1%").errors,
              AllOf(HasSubstr("kept 1 in float (too inexact in int8)"),
                    HasSubstr("no layer was quantised")));
  EXPECT_THAT(exits(2, command + " --max-error 5").errors, HasSubstr("such as 0.05 or 5%"));
  EXPECT_THAT(exits(2, "onnxc m.onnx --max-error 0.1").errors,
              HasSubstr("requires --precision int8"));
  write_samples("fit", {{64, 32}, {64, 31}});
  EXPECT_THAT(exits(1, command).errors, HasSubstr("fit/1.npy"));
}

}  // namespace
}  // namespace onnxc::test
