// The commands that take an artifact, on open shapes, sizes from data and state.

#include "driver/reports/layers.h"
#include "tests/driver/onnx_bytes.h"
#include "tests/driver/reports_fixture.h"
#include "tests/support/npy.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class RunSizes : public Reports {
 protected:
  static Extent open(const std::string& name) { return Extent(SizeSymbol{.name = name}); }
  static TensorType floats(Shape shape) { return {ElementType::Float32, std::move(shape)}; }
  static std::string untyped_output(const std::string& name) {
    return proto_field(12, proto_field(1, name));
  }

  void write_ones(const std::string& name, Shape shape) {
    workspace.write(name, to_npy(Tensor::generate(floats(std::move(shape)),
                                                  [](int64_t) { return Scalar::from_float(1); })));
  }

  /// Leaves the result of a layer unwritten, in broken.tar.
  void break_layer(size_t number) {
    runtime::Artifact broken = load("m.tar");
    runtime::Variant& variant = broken.manifest.variants[0];
    variant.launches[layers_of(variant).at(number).end_launch() - 1].grid[0] = 0;
    save("broken.tar", broken);
  }
};

TEST_F(RunSizes, EveryCommandTakesAnOpenBatch) {
  use_model("basic_op20_batch");  // Its saved input has a batch of 2.
  exits(0, "onnxc m.onnx --dim batch=1..6 --typical batch=3");
  expect_json("onnxc inspect m.tar --json", R"(
(v,) = j['variants']
assert v['dimensions'] == {'batch': 3} and v['outputs'][0]['shape'] == [None, 10]
assert v['inputs'][0]['open_axes'] == [dict(axis=0, label='batch', min=1, max=6, typical=3)]
assert v['output_bytes'] == 120
)");
  EXPECT_THAT(exits(0, "onnxc inspect m.tar --dim batch=5").output,
              AllOf(HasSubstr("[batch=1..6, "), HasSubstr("figures at  batch=5")));
  expect_json(
      "onnxc verify m.onnx m.tar --json",
      "assert j['passed'] and [v['dimensions']['batch'] for v in j['variants']] == [3, 1, 4]");
  expect_json("onnxc verify m.onnx m.tar --dim batch=6 --json",
              "assert j['passed'] and [v['dimensions'] for v in j['variants']] == [{'batch': 6}]");
  exits(0, "onnxc verify m.onnx m.tar --input x.npy --expect y.npy");
  expect_json("onnxc profile m.tar --input x.npy --seconds 0.01 --json",
              "assert j['layers'][-1]['shape'] == [2, 10] and j['dimensions'] == {'batch': 2}");
  exits(0,
        "onnxc run m.tar --input x.npy --output-dir a && onnxc-runner run m.tar --input x.npy "
        "--output-dir b && cmp a/output_0.npy b/output_0.npy && onnxc-runner bench m.tar --seconds "
        "1ms");
  EXPECT_EQ(parse_npy(workspace.read("a/output_0.npy")).shape(), (FixedShape{2, 10}));
  EXPECT_THAT(exits(0, "onnxc bench m.tar --seconds 0.01").errors,
              HasSubstr("typical sizes \"batch=3\""));
  EXPECT_THAT(exits(1, "onnxc bench m.tar --dim batch=7").errors, HasSubstr("must lie in 1..6"));
  EXPECT_THAT(exits(1, "onnxc bench m.tar --dim rows=7").errors,
              HasSubstr("open ones are \"batch\""));
  EXPECT_THAT(exits(1, "onnxc bench m.tar --shape x=7").errors, HasSubstr("--shape names \"x\""));

  break_layer(2);
  expect_json("onnxc verify m.onnx broken.tar --json",
              "assert [v['layer']['number'] for v in j['variants']] == [2, 2, 2]");
}

TEST_F(RunSizes, VerifyKnowsConstantsAndSizesFromData) {
  const TensorType list = floats({open("n")});
  workspace.write("m.onnx",
                  model_proto(node_proto("Greater", {"x", "least"}, "kept") +
                              node_proto("NonZero", {"kept"}, "y") + input_proto("x", list) +
                              input_proto("least", floats({})) + untyped_output("y")));
  exits(0, "onnxc m.onnx --const least=0.5 && onnxc verify m.onnx m.tar");
  write_ones("x.npy", {7});
  EXPECT_THAT(exits(0, "onnxc run m.tar --input x.npy --output-dir out").output,
              HasSubstr("int64[1, 7]"));
  exits(0, "onnxc profile m.tar --shape x=1000 --seconds 0.01");
  write_ones("fewer.npy", {1, 6});
  const Outcome outcome = exits(1, "onnxc verify m.onnx m.tar --input x.npy --expect fewer.npy");
  EXPECT_THAT(outcome.output, HasSubstr("its shape is [1, 7], and should be [1, 6]"));
  EXPECT_THAT(outcome.errors, HasSubstr("depend on its data"));
}

TEST_F(RunSizes, StatesAreSeededTimedAndTraced) {
  workspace.write(
      "m.onnx",
      model_proto(node_proto("Concat", {"past", "x"}, "present", integer_attribute("axis", 1)) +
                  node_proto("Softmax", {"present"}, "y", integer_attribute("axis", 1)) +
                  input_proto("past", floats({2, open("old"), 3})) +
                  input_proto("x", floats({2, open("new"), 3})) + untyped_output("present") +
                  untyped_output("y")));
  exits(0, "onnxc m.onnx --state present=past --typical old=9 --typical new=4");
  expect_json("onnxc inspect m.tar --json", R"(
(v,) = j['variants']
assert [t['name'] for t in v['inputs'] + v['outputs']] == ['x', 'y']
assert [(s['name'], s['output'], s['in_place']) for s in v['states']] == [('past', 'present', True)]
)");
  expect_json("onnxc verify m.onnx m.tar --json", R"(
assert j['passed'] and j['variants'][0]['dimensions'] == {'old': 9, 'new': 4}
assert [output['name'] for output in j['variants'][0]['outputs']] == ['y', 'present']
)");
  expect_json("onnxc profile m.tar --dim old=100 --seconds 0.01 --json",
              "assert 104 in j['layers'][-1]['shape']");
  write_ones("x.npy", {2, 5, 3});
  EXPECT_THAT(exits(0, "onnxc run m.tar --input x.npy --output-dir out").output,
              HasSubstr("float32[2, 5, 3]"));
  exits(0, "onnxc verify m.onnx m.tar --input x.npy --expect out/output_0.npy");

  const size_t last = layers_of(load("m.tar").manifest.variants[0]).size() - 1;
  break_layer(last);
  expect_json("onnxc verify m.onnx broken.tar --json",
              "assert j['variants'][0]['layer']['number'] == " + std::to_string(last));
}

}  // namespace
}  // namespace onnxc::test
