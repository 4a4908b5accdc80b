// profile, verify and inspect, artifacts of several shapes, and the files that inputs come in.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "driver/data/npz.h"
#include "driver/reports/comparison.h"
#include "driver/reports/layers.h"
#include "driver/reports/seeded_inputs.h"
#include "ir/coordinates.h"
#include "ir/graph_builder.h"
#include "runtime/format/artifact.h"
#include "support/files.h"
#include "support/shell_words.h"
#include "tests/driver/onnx_bytes.h"
#include "tests/driver/reports_fixture.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/npy.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST_F(Reports, AProfileAccountsForEveryLayerInEveryFormat) {
  use_model("fire_op17");
  exits(0, "onnxc m.onnx --tune --tune-time 1s");
  expect_json("onnxc profile m.tar --seconds 0.05 --json --trace t.json --html p.html", R"(
layers = j['layers']
assert j['timing'] == 'measured' and all(l['ms'] > 0 for l in layers)
assert math.isclose(sum(l['share'] for l in layers), 1)
assert all(math.isclose(l['gflops'] * l['ms'] * 1e6, l['flops']) for l in layers)
graph = json.load(__import__('tarfile').open('m.tar').extractfile('graph.json'))
kernels = [launch['kernel'] for launch in graph['variants'][0]['launches']]
assert [launch['kernel'] for l in layers for launch in l['launches']] == kernels
spans = [e for e in json.load(open('t.json'))['traceEvents'] if e['ph'] == 'X' and e['tid'] == 1]
assert [span['args'] for span in spans] == layers
assert math.isclose(spans[-1]['ts'] + spans[-1]['dur'], j['layers_ms'] * 1e3)
page = json.loads(open('p.html').read().split('application/json">')[1].split('</script>')[0])
tuned = [i for i, l in enumerate(layers) if l['config']['origin'] == 'measured']
assert page['layers'] == layers and bool(page['curves']) == bool(tuned)
assert all(curve['layer'] in tuned and curve['trials'] for curve in page['curves'])
)");
  EXPECT_THAT(exits(1, "onnxc profile m.tar --html m.tar").errors, HasSubstr("would replace"));
  exits(1, "onnxc profile m.tar --trace onnxc-tuning/x86-64.jsonl");
}

TEST_F(Reports, NamesStayTextAndSimulatedTimesAreCalledSo) {
  use_model("fire_op17");
  exits(0, "onnxc m.onnx --target jetson-nano");
  runtime::Artifact artifact = load("m.tar");
  for (runtime::Launch& launch : artifact.manifest.variants[0].launches)
    launch.nodes = {"</script><img src=x onerror=alert(1)><!--{data}\"\x1b[2J\n"};
  save("m.tar", artifact);
  const Outcome outcome = exits(0, "onnxc profile m.tar --seconds 0.01 --html p.html --device " +
                                       to_shell_word(simulated_gpu("jetson-nano")));
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("simulated ms"), HasSubstr("\\x1b[2J")));
  EXPECT_THAT(outcome.output + exits(0, "onnxc inspect m.tar").output, Not(HasSubstr("\x1b")));
  const std::string page = workspace.read("p.html");
  EXPECT_EQ(count_of(page, "</script"), 2);
  EXPECT_THAT(page, AllOf(HasSubstr("\\u003cimg src=x"), HasSubstr(R"("timing":"simulated")"),
                          Not(HasSubstr("<!--")), Not(HasSubstr("innerHTML"))));
}

TEST_F(Reports, NoCommandLetsANameDriveTheTerminal) {
  // An escape, the same as one character of C1, a deletion, a return and a reversal of direction.
  const std::vector<std::string> controls{"\x1b", "\xc2\x9b", "\x7f", "\r", "\xe2\x80\xae"};
  const std::string name = fmt::format("é{}", fmt::join(controls, "["));
  const TensorType type{ElementType::Float32, {1}};
  const auto model_of = [&](const std::string& op_type) {
    return model_proto(node_proto(op_type, {name}, name + "y") + input_proto(name, type) +
                       output_proto(name + "y", type));
  };
  workspace.write("m.onnx", model_of("Relu"));
  workspace.write("odd.onnx", model_of(name));
  workspace.write("x.npy", to_npy(Tensor::from(type, std::vector{1.0F})));
  exits(0, "onnxc m.onnx && cp m.tar " + to_shell_word(name));
  for (const std::string& command : std::vector<std::string>{
           "onnxc odd.onnx", "onnxc inspect odd.onnx", "onnxc inspect m.onnx --json",
           "onnxc m.onnx --dump d && cat d/*.txt", "onnxc inspect m.tar",
           "onnxc verify m.onnx m.tar", "onnxc m.onnx --shape x=1",
           "onnxc profile --seconds 0.01 " + to_shell_word(name),
           "onnxc m.onnx -o " + to_shell_word(name), "onnxc run m.tar --output-dir o",
           "onnxc run m.tar --input x.npy --output-dir o", "onnxc-runner run m.tar --output-dir o",
           "onnxc-runner run m.tar --input x.npy --output-dir o"}) {
    const Outcome outcome = workspace.shell(command);
    const std::string shown = outcome.output + outcome.errors;
    EXPECT_THAT(shown, testing::AnyOf(HasSubstr("é"), HasSubstr("\\u00e9"))) << command;
    for (const std::string& control : controls)
      EXPECT_THAT(shown, Not(HasSubstr(control))) << command;
  }
}

TEST_F(Reports, NoReportTellsWhereItsFilesAre) {
  use_model("fire_op17");
  workspace.write("odd.onnx", model_proto(node_proto("Odd", {}, "y") + output_proto("y", {})));
  const std::string reports =
      exits(0,
            "onnxc \"$PWD/m.onnx\" >&2 && onnxc profile \"$PWD/m.tar\" --seconds 0.01 --json "
            "--html p "
            "--trace t && cat p t && onnxc inspect \"$PWD/odd.onnx\" --json && onnxc inspect "
            "\"$PWD/m.tar\" --json && onnxc verify \"$PWD/m.onnx\" \"$PWD/m.tar\" --json")
          .output;
  EXPECT_THAT(reports, AllOf(HasSubstr(R"("artifact":"m.tar")"), HasSubstr("Odd"),
                             Not(HasSubstr((workspace / "").string()))));
}

TEST_F(Reports, VerifyBlamesNoKernelForRoundingThatTheModelAmplifies) {
  Random random(1);
  const TensorType rows{ElementType::Float32, {64, 256}};
  const TensorType result{ElementType::Float32, {64, 64}};
  const Tensor scale = Tensor::from({ElementType::Float32, {}}, std::vector{1e6F});
  for (const std::string amplifier : {"Sin", "Floor"}) {
    // The difference leaves only what the amplifier has made of the product's last bits.
    const std::string last = amplifier == "Sin" ? node_proto("Identity", {"amplified"}, "y")
                                                : node_proto("Sub", {"scaled", "amplified"}, "y");
    workspace.write(
        "m.onnx",
        model_proto(node_proto("MatMul", {"x", "w"}, "product") +
                    node_proto("Mul", {"product", "scale"}, "scaled") +
                    node_proto(amplifier, {"scaled"}, "amplified") + last +
                    initializer_proto("w", random.tensor({ElementType::Float32, {256, 64}})) +
                    initializer_proto("scale", scale) + input_proto("x", rows) +
                    output_proto("y", result)));
    EXPECT_THAT(
        exits(1, "onnxc m.onnx && onnxc verify m.onnx m.tar").errors,
        AllOf(HasSubstr("the model amplifies rounding in the layer #"), Not(HasSubstr("Suspect"))))
        << amplifier;
    runtime::Artifact broken = load("m.tar");
    broken.manifest.variants[0].launches.back().grid[0] = 0;
    save("broken.tar", broken);
    EXPECT_THAT(exits(1, "onnxc verify m.onnx broken.tar").errors,
                HasSubstr("Suspect onnxc's kernel"));
  }
}

TEST_F(Reports, InspectGuessesSizesThatAModelTakesOrElseAsksForThem) {
  // The input is also a filter, whose length must be fixed, and is at least `length` long.
  const auto write_model = [&](int64_t length) {
    const TensorType signal{ElementType::Float32, {1, 1, Extent(SizeSymbol{.name = "samples"})}};
    workspace.write(
        "m.onnx",
        model_proto(
            node_proto("Conv", {"x", "x"}, "energy") + node_proto("Conv", {"x", "w"}, "y") +
            initializer_proto("w", Random(1).tensor({ElementType::Float32, {1, 1, length}})) +
            input_proto("x", signal) + proto_field(12, proto_field(1, std::string("y"))) +
            proto_field(12, proto_field(1, std::string("energy")))));
  };
  write_model(300);
  expect_json("onnxc inspect m.onnx --json",
              "assert j['compiles'] and j['assumed_flags'] == ['--dim samples=512']");
  write_model(777);
  expect_json("onnxc inspect m.onnx --json", "assert j['compiles'] is None");
  EXPECT_THAT(exits(0, "onnxc inspect m.onnx").output,
              AllOf(HasSubstr("--dim samples=N"), Not(HasSubstr("malformed")),
                    Not(HasSubstr("does not compile"))));
  expect_json("onnxc inspect m.onnx --dim samples=777 --json", "assert j['compiles']");
  expect_json("onnxc inspect m.onnx --dim samples=7 --json", "assert j['compiles'] is False");
}

TEST_F(Reports, VerifyTracesAMiscompiledKernelToItsLayer) {
  use_model("fire_op17");
  const std::string device = " --device " + to_shell_word(simulated_gpu("jetson-nano"));
  exits(0, "onnxc m.onnx --target jetson-nano && onnxc verify m.onnx m.tar" + device);
  runtime::Artifact artifact = load("m.tar");
  const Layer victim = layers_of(artifact.manifest.variants[0]).at(3);
  // One multiply-add now adds 1 in place of its sum, which gives numbers that look sound.
  std::string ptx(artifact.module.begin(), artifact.module.end());
  const size_t start = ptx.find(".entry " + victim.kernels.back() + "(");
  const size_t instruction = ptx.find("fma.rn.f32", start);
  ASSERT_LT(instruction, ptx.find(".entry", start + 1));
  const size_t addend = ptx.rfind(',', ptx.find(';', instruction));
  ptx.replace(addend, ptx.find(';', addend) - addend, ", 0f3F800000");
  artifact.module.assign(ptx.begin(), ptx.end());
  save("broken.tar", artifact);
  const Outcome outcome = exits(1, "onnxc verify m.onnx broken.tar" + device);
  EXPECT_THAT(outcome.output, HasSubstr("FAILED"));
  EXPECT_THAT(outcome.errors,
              AllOf(HasSubstr("first layer that diverges is #3 "), HasSubstr(victim.nodes.at(0))));
}

TEST_F(Reports, VerifyFindsWhicheverLayerLeavesItsResultUnwritten) {
  use_model("inception_op9");  // It has blocked layouts, padding lanes and views.
  exits(0, "onnxc m.onnx");
  const runtime::Artifact sound = load("m.tar");
  const std::vector<Layer> layers = layers_of(sound.manifest.variants[0]);
  for (size_t i = 0; i < layers.size(); i += 3) {
    runtime::Artifact broken = sound;
    broken.manifest.variants[0].launches[layers[i].end_launch() - 1].grid[0] = 0;
    save("broken.tar", broken);
    expect_json(
        "onnxc verify m.onnx broken.tar --json",
        fmt::format("assert not j['passed'] and j['variants'][0]['layer']['number'] == {}", i));
  }
}

TEST_F(Reports, VerifyTellsWhatItComparedWithAndWhoseFaultAMismatchIs) {
  use_model("fire_op17");
  EXPECT_THAT(exits(0, "onnxc m.onnx && onnxc verify m.onnx m.tar").errors,
              HasSubstr("own evaluator"));
  EXPECT_EQ(exits(0, "onnxc verify m.onnx m.tar --input x.npy --expect y.npy").errors, "");

  const auto filled_like = [&](const std::string& file, double value) {
    return to_npy(Tensor::generate(parse_npy(workspace.read(file)).type(),
                                   [&](int64_t) { return Scalar::from_float(value); }));
  };
  workspace.write("ones.npy", filled_like("y.npy", 1));
  EXPECT_THAT(exits(1, "onnxc verify m.onnx m.tar --input x.npy --expect ones.npy").errors,
              HasSubstr("agrees with onnxc's reference evaluator in every layer"));
  workspace.write("nan.npy", filled_like("x.npy", NAN));
  EXPECT_THAT(exits(1, "onnxc verify m.onnx m.tar --input nan.npy").errors,
              HasSubstr("first layer that gives NaN is #0 "));
  exits(0, "onnxc m.onnx --precision int4 -o int4.tar");
  EXPECT_THAT(exits(1, "onnxc verify m.onnx int4.tar --input nan.npy").output,
              HasSubstr("FAILED: 10 of 10 elements are NaN"));
  EXPECT_THAT(exits(1, "onnxc verify m.onnx m.tar --input x.npy --expect x.npy").errors,
              HasSubstr("the model gives float32[1, 10]"));
}

TEST_F(Reports, VerifyNoticesAnotherModelAndKnowsACutOne) {
  use_model("fire_op17");
  const std::string cut = "/0/Conv_output_0";
  exits(0, "onnxc m.onnx --outputs " + cut + " -o cut.tar && onnxc verify m.onnx cut.tar");
  exits(0, "onnxc m.onnx");
  std::string retrained = workspace.read("m.onnx");
  retrained[retrained.size() / 2] ^= 1;
  workspace.write("retrained.onnx", retrained);
  for (const std::string& other : {bundled("conv5x5.onnx"), std::string("retrained.onnx")})
    EXPECT_THAT(exits(1, to_shell_line({"onnxc", "verify", other, "m.tar"})).errors,
                HasSubstr("was not compiled from"));
}

/// Another release may import the same model as another graph, with another hash.
TEST_F(Reports, VerifyJudgesAnOlderArtifactByItsOutputs) {
  use_model("fire_op17");
  exits(0, "onnxc m.onnx");
  runtime::Artifact artifact = load("m.tar");
  artifact.manifest.producer = "onnxc 0.1.0";
  artifact.manifest.variants[0].model_hash = "another";
  save("old.tar", artifact);
  EXPECT_THAT(exits(0, "onnxc verify m.onnx old.tar").errors, HasSubstr("only its outputs"));
  std::ranges::fill(artifact.weights, 0);
  save("old.tar", artifact);
  exits(1, "onnxc verify m.onnx old.tar");
}

TEST_F(Reports, InspectTellsWhetherAModelCompiles) {
  use_model("basic_op20_batch");
  expect_json("onnxc inspect m.onnx --json", R"(
assert j['compiles'] and j['symbolic_dimensions'] == ['batch'] and j['operators']['Conv'] > 1
assert j['inputs'][0]['shape'][0] == 'batch' and j['assumed_flags'] == []
assert j['outputs'][0]['shape'] == [None, 10]
)");
  std::string model = workspace.read("m.onnx");
  workspace.write("odd.onnx", model.replace(model.find("\x22\x04Relu"), 6, "\x22\x04Ulre"));
  EXPECT_THAT(exits(0, "onnxc inspect odd.onnx").output,
              AllOf(HasSubstr("does not compile"), HasSubstr("\"Ulre\"")));
  exits(1, "onnxc inspect x.npy");
}

TEST_F(Reports, VariantsShareWeightsAndArePickedByShapeOrFlag) {
  use_model("basic_op20_batch");  // Its saved input has a batch of 2.
  exits(0,
        "onnxc m.onnx --dim batch=2 -o one.tar && onnxc m.onnx --dim batch=1,2,3 --tune "
        "--target aarch64 -o arm.tar && onnxc m.onnx --dim batch=1,2,3");
  expect_json("onnxc inspect arm.tar --json", R"(
origins = [{layer['config']['origin'] for layer in v['layers']} for v in j['variants']]
assert len(origins) == 3 and all(o - {'fixed'} == {'estimated'} for o in origins)
assert [v['flops'] / j['variants'][0]['flops'] for v in j['variants']] == [1, 2, 3]
assert [v['output_bytes'] for v in j['variants']] == [40, 80, 120]
)");
  EXPECT_LT(load("m.tar").weights.size(), 2 * load("one.tar").weights.size());
  expect_json("onnxc verify m.onnx m.tar --json", "assert j['passed'] and len(j['variants']) == 3");
  expect_json("onnxc verify m.onnx m.tar --input x.npy --expect y.npy --json",
              "assert j['passed'] and [v['dimensions'] for v in j['variants']] == [{'batch': 2}]");
  expect_json("onnxc profile m.tar --dim batch=3 --seconds 0.01 --json",
              "assert j['layers'][-1]['shape'] == [3, 10]");
  exits(0,
        "onnxc run m.tar --input x.npy --output-dir a && onnxc-runner run m.tar --input x.npy "
        "--output-dir b && cmp a/output_0.npy b/output_0.npy");
  EXPECT_THAT(exits(0, "onnxc bench m.tar --seconds 0.01").errors, HasSubstr("first of 3"));
  EXPECT_THAT(exits(1, "onnxc bench m.tar --dim batch=4").errors, HasSubstr("\"batch=3\""));
  EXPECT_THAT(exits(2, "onnxc m.onnx --dim a=1,2,3,4,5,6,7,8,9 --dim b=1,2,3,4,5,6,7,8").errors,
              HasSubstr("more than 64"));
}

TEST_F(Reports, InputsComeInArchivesAndOnnxTensorsUnderAnyNameAndLocale) {
  use_model("fire_op17");
  exits(0, "onnxc m.onnx && onnxc run m.tar --input x.npy --output-dir plain");
  const runtime::Variant variant = load("m.tar").manifest.variants[0];
  workspace.write("pack.py", R"(import sys, zipfile
def pack(path, method, members):
    with zipfile.ZipFile(path, 'w', method) as archive:
        for name, file in members.items():
            with archive.open(name + '.npy', 'w', force_zip64=True) as member:  # As numpy does.
                member.write(open(file, 'rb').read())
pack('données 1.npz', zipfile.ZIP_STORED, {'arr_0': 'x.npy'})
pack('both.npz', zipfile.ZIP_DEFLATED, {sys.argv[2]: 'y.npy', sys.argv[1]: 'x.npy'})
pack('misnamed.npz', zipfile.ZIP_DEFLATED, {'a': 'y.npy', 'b': 'x.npy'})
)");
  exits(0, to_shell_line({"python3", "pack.py", variant.inputs[0].name, variant.outputs[0].name}));

  workspace.write("x.pb", tensor_proto("", parse_npy(workspace.read("x.npy"))));

  workspace.write("X.PB", workspace.read("x.pb"));

  for (const char* file : {"'données 1.npz'", "both.npz", "x.pb", "X.PB"})
    exits(0, fmt::format("LC_ALL=xx_XX onnxc run m.tar --input {} --output-dir 'é b' && cmp "
                         "'é b/output_0.npy' plain/output_0.npy && rm -r 'é b'",
                         file));
  exits(0, "onnxc verify m.onnx m.tar --input both.npz --expect both.npz");
  EXPECT_THAT(exits(1, "onnxc run m.tar --input misnamed.npz --output-dir o").errors,
              AllOf(HasSubstr("\"a\", \"b\""), HasSubstr(variant.inputs[0].name)));

  const std::string archive = workspace.read("misnamed.npz");
  for (size_t at = 0; at < archive.size(); at += at + 200 < archive.size() ? 101 : 1) {
    EXPECT_THROW(unpack_npz(archive.substr(0, at)), UserError);
    std::string damaged = archive;
    damaged[at] = static_cast<char>(~damaged[at]);
    try {
      for (const NpzArray& array : unpack_npz(damaged))
        EXPECT_TRUE(array.npy == workspace.read("x.npy") || array.npy == workspace.read("y.npy"));
    } catch (const UserError& error) {
      EXPECT_THAT(error.what(), HasSubstr("numpy.save"));
    }
  }
}

TEST_F(Reports, NamedTensorsClaimTheirPlacesAndTheOthersFillTheRest) {
  const TensorType type{ElementType::Float32, {1}};
  workspace.write("m.onnx",
                  model_proto(node_proto("Sub", {"a", "a=b"}, "difference") +
                              node_proto("Add", {"a", "a=b"}, "sum") + input_proto("a", type) +
                              input_proto("a=b", type) + output_proto("difference", type) +
                              output_proto("sum", type)));
  for (const float value : {1.0F, 2.0F, 3.0F, 4.0F})
    workspace.write(fmt::format("{:g}.npy", value), to_npy(Tensor::from(type, std::vector{value})));
  const std::string verify = "onnxc verify m.onnx m.tar --input a=b=1.npy 3.npy --expect ";
  exits(0, "onnxc m.onnx && " + verify + "4.npy difference=2.npy");
  exits(0,
        "onnxc-runner run m.tar --input 1.npy a=3.npy --output-dir o && cmp o/output_0.npy 2.npy");
  EXPECT_THAT(exits(1, verify + "sum=4.npy sum=4.npy").errors,
              HasSubstr("the output \"sum\" is given twice"));
  EXPECT_THAT(exits(1, verify + "2.npy").errors, HasSubstr("needs 2 --expect, not 1"));
  EXPECT_THAT(exits(1, verify + "2.npy total=4.npy").errors, HasSubstr("no output \"total\""));
}

TEST_F(Reports, SlipsGetASuggestionAndEveryHelpAnExample) {
  use_model("fire_op17");
  for (const auto& [slip, meant] : {std::pair{"profiel m.tar", "profile"},
                                    {"m.onnx --traget cuda", "--target"},
                                    {"run m.tar --output_dir=o", "--output-dir"},
                                    {"m.onnx --target jetson_nano", "jetson-nano"},
                                    {"m.onnx --target cortex-a76", "aarch64:cortex-a76"}})
    EXPECT_THAT(exits(2, fmt::format("onnxc {}", slip)).errors,
                HasSubstr(fmt::format("did you mean \"{}\"?", meant)));
  EXPECT_THAT(exits(2, "onnxc m.onnx --zebra").errors, Not(HasSubstr("did you mean")));
  for (const char* command :
       {"", " run", " bench", " profile", " verify", " inspect", " deploy", " doctor", " targets",
        " log", " log show", " log merge", " candidates"})
    EXPECT_THAT(exits(0, fmt::format("onnxc{} --help", command)).output,
                HasSubstr(fmt::format("Examples:\n  onnxc{} ", command)));
}

TEST_F(Reports, AnUnknownComputeCapabilityGetsARemedyAndNotAnotherGpu) {
  use_model("fire_op17");
  const std::string errors = exits(2, "onnxc m.onnx --target cuda:sm_130").errors;
  EXPECT_THAT(errors, HasSubstr("a bare `cuda` takes the compute capability from the device"));
  EXPECT_THAT(errors, Not(HasSubstr("did you mean")));
}

TEST(SeededInputs, TokenIdsRangeOverTheirTable) {
  Graph graph;
  GraphBuilder b(graph);
  const ValueId ids = b.input("ids", {ElementType::Int64, {500}});
  b.input("attention_mask", {ElementType::Int64, {4}});
  const ValueId table = b.input("table", {ElementType::Float32, {3, 20}});
  const TensorType type{ElementType::Float32, {500}};
  const Expr id = element(1, ElementType::Int64, axis_symbols(type.shape));
  graph.nodes.push_back({Map{element(0, type.element, {0, cast(id, ElementType::Index)})},
                         {table, ids},
                         {graph.values.add({type})}});
  const std::vector<Tensor> inputs = seeded_inputs(graph, 0);
  EXPECT_EQ(std::ranges::min(inputs[0].elements<int64_t>()), 0);
  EXPECT_EQ(std::ranges::max(inputs[0].elements<int64_t>()), 19);
  EXPECT_EQ(inputs[1], Tensor::from({ElementType::Int64, {4}}, std::vector<int64_t>{1, 1, 1, 0}));
  EXPECT_NE(seeded_inputs(graph, 1)[0], inputs[0]);
}

TEST(Comparisons, NeitherMasksNorLargeIntegersHideAnError) {
  const auto reals = [](const std::vector<float>& values) {
    return Tensor::from({ElementType::Float32, {3}}, values);
  };
  const Tensor expected = reals({-3e38F, 0, 1});
  EXPECT_TRUE(compare_tensors(reals({-3e38F, 1e-5F, 1}), expected, 1e-3).passes());
  EXPECT_EQ(compare_tensors(reals({-3e38F, 0, 1.01F}), expected, 1e-3).worst_coordinates,
            FixedShape{2});
  EXPECT_EQ(compare_tensors(reals({-3e38F, NAN, 1.01F}), expected, 1e-3).mismatches, 2);
  const auto integer = [](int64_t value) {
    return Tensor::from({ElementType::Int64, {}}, std::vector{value});
  };
  EXPECT_FALSE(compare_tensors(integer(INT64_MAX), integer(INT64_MAX - 1), 1e-3).passes());
}

}  // namespace
}  // namespace onnxc::test
