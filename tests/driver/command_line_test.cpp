#include <gmock/gmock.h>

#include "targets/cuda_targets.h"
#include "targets/presets.h"
#include "targets/target_file.h"

#include "driver/tuning/resolve_target.h"
#include "runtime/support/checksum.h"
#include "runtime/support/files.h"
#include "support/files.h"
#include "support/shell_words.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/npy.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

class CommandLine : public testing::Test {
 protected:
  CommandLine() { std::filesystem::copy(bundled("conv5x5.onnx"), workspace / "conv.onnx"); }

  Outcome succeeds(const std::string& script) {
    Outcome outcome = workspace.shell(script);
    EXPECT_EQ(outcome.status, 0) << script << "\n" << outcome.errors;
    return outcome;
  }

  /// Expects one error, and the folder as it was.
  void expect_refusal(const std::string& script, int status, const std::string& words) {
    const std::vector<std::string> before = workspace.files();
    const Outcome outcome = workspace.shell(script);
    EXPECT_EQ(outcome.status, status) << script << "\n" << outcome.errors;
    EXPECT_EQ(count_of(outcome.errors, "error: "), 1) << outcome.errors;
    EXPECT_THAT(outcome.errors, HasSubstr(words));
    EXPECT_EQ(outcome.output, "");
    EXPECT_EQ(workspace.files(), before) << script;
  }

  Workspace workspace;
};

TEST_F(CommandLine, AnUntunedBuildWarnsOnceAndGivesTheCommandThatTunes) {
  const Outcome outcome =
      succeeds("mkdir 'my models' && mv conv.onnx 'my models' && onnxc 'my models/conv.onnx'");
  EXPECT_EQ(count_of(outcome.errors, "warning"), 1);
  EXPECT_THAT(outcome.errors, AllOf(HasSubstr("fallback"), HasSubstr("100%"),
                                    HasSubstr("onnxc 'my models/conv.onnx' --tune")));
  EXPECT_THAT(workspace.files(), ElementsAre("conv.tar", "my models"));
  EXPECT_THAT(succeeds("tar tf conv.tar | sort").output, "graph.json\nmodule.so\nweights.bin\n");
}

TEST_F(CommandLine, ASecondBuildFromTheLogWarnsOfNothingAndGivesTheSameBytes) {
  expect_refusal("onnxc conv.onnx --strict", 1, "fallback");
  succeeds("onnxc conv.onnx --tune --tune-time 2s -o tuned.tar");
  const Outcome again =
      succeeds("onnxc conv.onnx --strict -o again.tar && cmp tuned.tar again.tar");
  EXPECT_THAT(again.errors, AllOf(HasSubstr("onnxc-tuning/x86-64.jsonl"), Not(HasSubstr("warning")),
                                  Not(HasSubstr("note"))));
  EXPECT_THAT(
      succeeds("onnxc conv.onnx --threads 77").errors,
      AllOf(HasSubstr("note: some records were tuned with --threads"), Not(HasSubstr("warning"))));
}

TEST_F(CommandLine, TuningForAnotherMachineWithoutADeviceOnlyEstimates) {
  const Outcome outcome = succeeds("onnxc conv.onnx --target aarch64:cortex-a72 --tune");
  EXPECT_THAT(outcome.errors,
              AllOf(StartsWith("note: no CPU for the target"), HasSubstr("--device"),
                    Not(HasSubstr("GFLOPS")), Not(HasSubstr("fallback"))));
  EXPECT_THAT(workspace.read("onnxc-tuning/aarch64.jsonl"), HasSubstr(R"("timing":"estimated")"));
  expect_refusal("onnxc conv.onnx --target aarch64 --strict -o strict.tar", 1,
                 "estimated, not measured");
}

TEST_F(CommandLine, ABareKindTakesItsModelFromTheLog) {
  EXPECT_THAT(succeeds("onnxc conv.onnx --target aarch64").errors,
              HasSubstr("target aarch64:generic"));
  succeeds("onnxc conv.onnx --target aarch64:cortex-a72 --tune");
  EXPECT_THAT(succeeds("onnxc conv.onnx --target aarch64").errors,
              HasSubstr("target aarch64:cortex-a72"));
  EXPECT_THAT(succeeds("onnxc conv.onnx --target aarch64:cortex-a53").errors,
              HasSubstr("but for the target \"aarch64:cortex-a72\""));
  succeeds("onnxc conv.onnx --target aarch64:cortex-a53 --tune");
  expect_refusal("onnxc conv.onnx --target aarch64", 1,
                 "--target aarch64:cortex-a53 or --target aarch64:cortex-a72");
}

TEST_F(CommandLine, ABadModelGetsOneErrorAndHarmsNoOlderArtifact) {
  workspace.write("page.onnx", "<!DOCTYPE html><html></html>");
  const std::string older = succeeds("onnxc conv.onnx -o old.tar >&2 && cat old.tar").output;
  std::string model = workspace.read("conv.onnx");
  workspace.write("odd.onnx", model.replace(model.find("\x22\x04"
                                                       "Conv") +
                                                2,
                                            4, "Odd!"));
  expect_refusal("onnxc page.onnx -o old.tar", 1, "HTML");
  expect_refusal("onnxc odd.onnx", 1, "Odd!");
  expect_refusal(
      "onnxc " + to_shell_line({bundled("tiny/basic_op20_batch.onnx"), "--dim", "rows=1"}), 1,
      "batch");
  expect_refusal("onnxc conv.onnx -o conv.onnx", 1, "would replace");
  expect_refusal("onnxc conv.onnx -o page.onnx", 1, "would replace");
  expect_refusal("onnxc conv.onnx --tune --log same -o same", 1, "would replace");
  expect_refusal("onnxc conv.onnx -o nowhere/conv.tar --tune", 1, "folder does not exist");
  EXPECT_TRUE(workspace.read("old.tar") == older);
}

TEST_F(CommandLine, OnlyAnArtifactIsReplacedByAnArtifact) {
  succeeds("onnxc conv.onnx -o own.tar && mkdir parts && tar xf own.tar -C parts");
  workspace.write("graph.json", R"({"nodes": [], "arg_nodes": []})");
  for (const std::string making :
       {R"(printf 'PK\003\004 a checkpoint' >conv.tar)", "tar cf conv.tar conv.onnx",
        "tar cf conv.tar graph.json", "cp own.tar conv.tar && tar rf conv.tar conv.onnx"}) {
    const std::string precious = succeeds(making + " && cat conv.tar").output;
    expect_refusal("onnxc conv.onnx", 1, "would replace conv.tar, which is not an artifact");
    EXPECT_TRUE(workspace.read("conv.tar") == precious) << making;
  }
  for (const std::string& making : std::vector<std::string>{
           ": >conv.tar", "head -c 2000 own.tar >conv.tar", "tar cf conv.tar -C parts .",
           "cp " + to_shell_word(SOURCE_FOLDER "/tests/releases/0.1.0/cuda.tar") + " conv.tar"})
    succeeds(making + " && onnxc conv.onnx && cmp conv.tar own.tar");
  expect_refusal("onnxc conv.tar", 1, "conv.tar is an artifact, and so is compiled already");
}

TEST_F(CommandLine, ReportsAndDumpsReplaceOnlyTheirOwnKind) {
  const std::string profile = "onnxc profile conv.tar --seconds 0.01 ";
  succeeds("onnxc conv.onnx");
  for (const std::string name : {"index.html", "package.json", "times.txt"})
    workspace.write(name, "precious");
  expect_refusal(profile + "--html index.html", 1, "would replace index.html");
  expect_refusal(profile + "--trace package.json", 1, "would replace package.json");
  expect_refusal(profile + "--html both --trace ./both", 2, "give each its own file");
  expect_refusal("onnxc conv.onnx --dump .", 1, "would replace ./times.txt");
  EXPECT_EQ(succeeds("cat index.html package.json times.txt").output, "preciouspreciousprecious");
}

TEST_F(CommandLine, EveryFileThatIsReplacedKeepsItsMode) {
  workspace.write("x.npy", to_npy(Random(1).tensor(floats({1, 3, 224, 224}))));
  const std::string write_all =
      "onnxc conv.onnx --dump . -o link.tar >/dev/null && onnxc profile conv.tar --seconds 0.01 "
      "--html p.html --trace t.json >/dev/null && onnxc run conv.tar --input x.npy --output-dir . "
      ">/dev/null";
  const std::string files = " conv.tar times.txt p.html t.json output_0.npy";
  succeeds(": >conv.tar && ln -s conv.tar link.tar && " + write_all);
  for (const std::string mode : {"600", "464"})
    EXPECT_EQ(
        succeeds(fmt::format("chmod {0}{1} && {2} && test -L link.tar && stat -c %a{1} | uniq",
                             mode, files, write_all))
            .output,
        mode + "\n");
}

TEST_F(CommandLine, PartialFilesGoOnceTheirWritersAreDead) {
  workspace.write("notes.partial", "precious");
  runtime::PendingFile under_way(workspace / "other.tar");
  workspace.write(".onnxc-0123abcd.partial", "left by kill -9");
  succeeds("onnxc conv.onnx");
  under_way.commit();
  EXPECT_THAT(workspace.files(),
              ElementsAre("conv.onnx", "conv.tar", "notes.partial", "other.tar"));
}

TEST_F(CommandLine, ATargetFileInUtf16GetsACauseAndARemedy) {
  workspace.write("mine.json", R"({"kind": "aarch64", "model": "mine"})");
  for (const std::string encoding : {"UTF-16", "UTF-16BE"}) {
    succeeds("iconv -t " + encoding + " mine.json >wide.json");
    expect_refusal("onnxc conv.onnx --target wide.json", 1, "save it as UTF-8");
  }
}

TEST_F(CommandLine, AWrongCallHasStatus2) {
  expect_refusal("onnxc", 2, "--help");
  expect_refusal("onnxc conv.onnx --fast", 2, "--fast");
  expect_refusal("onnxc conv.onnx --dim batch", 2, "--dim batch=1");
  expect_refusal("onnxc conv.onnx --tune --tune-time soon", 2, "30s");
  expect_refusal("onnxc conv.onnx --threads 0", 2, "--threads");
  expect_refusal("onnxc bench conv.tar --device board", 2, "exec:");
  EXPECT_THAT(succeeds("onnxc --help").output, HasSubstr("--tune"));
}

TEST_F(CommandLine, AMissingOrOddValueIsNotGuessed) {
  expect_refusal("onnxc conv.onnx -o ''", 2, "empty");
  expect_refusal("onnxc conv.onnx --device ''", 2, "empty");
  expect_refusal("onnxc conv.onnx -o --strict", 2, "needs a value");
  expect_refusal("onnxc conv.onnx --log= -oout.tar", 2, "needs a value");
  expect_refusal("onnxc conv.onnx --max-size inf", 2, "such as 1.1");
  expect_refusal("onnxc conv.onnx --threads 0x10", 2, "from 1 to 1024");
  EXPECT_THAT(
      succeeds("onnxc conv.onnx && onnxc verify conv.onnx conv.tar --seed 010 --json").output,
      HasSubstr(R"("seed":10)"));
}

TEST_F(CommandLine, ATargetFileNamedAfterABoardIsFoundInTheLog) {
  workspace.write("mine.json", R"({"kind": "aarch64", "model": "rk3399", "cores": 2})");
  succeeds("onnxc conv.onnx --target mine.json --tune -o tuned.tar");
  EXPECT_THAT(succeeds("onnxc conv.onnx --target aarch64 && cmp conv.tar tuned.tar").errors,
              HasSubstr("target aarch64:rk3399 (from onnxc-tuning"));
}

TEST_F(CommandLine, AnUnfitDeviceIsRefusedBeforeAnyWork) {
  expect_refusal("onnxc conv.onnx --tune --target aarch64 --device local", 1,
                 "does not suit the target aarch64: it is x86-64");
  expect_refusal("onnxc conv.onnx --tune --device 'exec:echo no board >&2; exit 3'", 1,
                 "status 3, after writing \"no board\"");
  succeeds("onnxc conv.onnx --target armv7");
  expect_refusal("onnxc bench conv.tar", 1, "armv7");
}

TEST_F(CommandLine, ARunnerOfALaterProtocolGetsOneRemedy) {
  std::string header = read_file(SOURCE_FOLDER "/tests/releases/0.1.0/replies.bin").substr(0, 32);
  header[8] = 99;  // The version, by the layout in docs/runner.md.
  const uint64_t checksum = runtime::checksum({&header[8], 24});
  workspace.write("reply", header.append(runtime::ByteView(&checksum, sizeof checksum).text()));
  expect_refusal("onnxc conv.onnx --tune --device 'exec:cat reply; cat >/dev/null'", 1,
                 "its runner version 99; update onnxc\n");
}

TEST_F(CommandLine, DevicesThatShareARunMustBeAlike) {
  expect_refusal(to_shell_line({"onnxc", "conv.onnx", "--target", "cuda", "--tune", "--device",
                                simulated_gpu("jetson-nano"), "--device", simulated_gpu("t4")}),
                 1, "must be alike");
  EXPECT_THAT(
      succeeds("onnxc conv.onnx --tune --tune-time 0.1s --device exec:false --device local").errors,
      HasSubstr("going on without \"exec:false\""));
  expect_refusal("onnxc bench conv.tar --device local --device local", 2, "one --device");
  expect_refusal("onnxc deploy conv.tar", 2, "--device ssh://");
}

TEST_F(CommandLine, EveryBackEndIsBuiltInAndNeedsNoOtherProgram) {
  for (const std::string target : {"x86-64", "aarch64", "armv7", "cuda", "opencl", "mali"})
    succeeds(fmt::format("PATH={0} onnxc conv.onnx --target {1} -o {1}.tar",
                         to_shell_word(BUILD_FOLDER "/bin"), target));
  for (const std::string target : {"x86-64", "aarch64", "armv7"})
    EXPECT_THAT(succeeds("tar xf " + target + ".tar module.so && readelf -hd module.so").output,
                AllOf(HasSubstr("DYN (Shared object"), Not(HasSubstr("TEXTREL")),
                      Not(HasSubstr("NEEDED"))));
  // The Nano grants a block fewer registers than any other GPU.
  EXPECT_THAT(
      succeeds(fmt::format("{} PATH={} onnxc conv.onnx --target cuda --tune --tune-time 2s",
                           with_simulated_gpu("jetson-nano"), to_shell_word(BUILD_FOLDER "/bin")))
          .errors,
      AllOf(HasSubstr("GFLOPS"), Not(HasSubstr("failed"))));
}

TEST_F(CommandLine, DoctorTellsWhatWorksAndWhyNot) {
  const std::string with_gpu = with_simulated_gpu("t4") + " OCL_ICD_VENDORS=$PWD onnxc doctor";
  EXPECT_THAT(
      succeeds(with_gpu).output,
      AllOf(HasSubstr("cpu     works"), HasSubstr("cuda    works        --target cuda:sm_75"),
            HasSubstr("(simulated)"), HasSubstr("opencl  unavailable")));
  for (const std::string flags :
       {" --target mali", " --target jetson-nano", " --target cuda --gpu 1"})
    EXPECT_EQ(workspace.shell(with_gpu + flags).status, 1) << flags;
  EXPECT_THAT(workspace.shell("onnxc doctor --json --device exec:false").output,
              HasSubstr(R"("reachable":false)"));
}

TEST_F(CommandLine, WhatWasTunedOnAnOpenClDeviceIsFoundWithoutItAndIsNoOthers) {
  if (may_skip() && workspace.shell("onnxc doctor --target opencl").status != 0)
    GTEST_SKIP() << "there is no OpenCL device";
  const std::string said =
      succeeds("onnxc conv.onnx --target mali --tune --tune-time 0.1s -o tuned.tar").errors;
  ASSERT_THAT(
      said, AllOf(StartsWith("target mali:"), HasSubstr("(from the device)"), HasSubstr("GFLOPS")));
  const std::string name = said.substr(7, said.find(" (") - 7);
  for (const std::string& target : {std::string("mali"), name})
    succeeds("OCL_ICD_VENDORS=$PWD onnxc conv.onnx --strict --target " + target +
             " && cmp conv.tar tuned.tar");
  expect_refusal("onnxc conv.onnx --target mali:t628x1 --tune --device local", 1,
                 "use --target " + name);
  EXPECT_THAT(succeeds("onnxc conv.onnx --target mali:t628x1 --tune").errors,
              AllOf(HasSubstr("will estimate"), Not(HasSubstr("GFLOPS"))));
  expect_refusal("onnxc conv.onnx --target mali:other-x2", 2, "there is no target");
}

TEST_F(CommandLine, ShardsCoverEachTaskOnceAndMergeIntoOneLog) {
  const std::string compile =
      "onnxc " + to_shell_word(bundled("tiny/fire_op17.onnx")) + " --target aarch64:cortex-a72";
  succeeds(compile + " --tune --log whole -o whole.tar");
  succeeds("for k in 1 2 3; do " + compile + " --tune --shard $k/3 --log part$k & done; wait");
  succeeds("for k in 1 2 3; do " + compile + " --tune --shard $k/3 --log shared & done; wait");
  succeeds(
      "sed -i 's/$/\\r/' part2 && onnxc log merge part1 part2 -o merged && onnxc log merge part? "
      "merged -o merged");
  EXPECT_EQ(succeeds("cat part? | wc -l").output, succeeds("wc -l <whole").output);
  for (const std::string log : {"merged", "shared"}) {
    EXPECT_EQ(succeeds("sort " + log).output, succeeds("sort whole").output);
    succeeds(fmt::format("{} --log {} -o again.tar && cmp again.tar whole.tar", compile, log));
  }
  EXPECT_THAT(
      succeeds("onnxc log show merged").output,
      AllOf(StartsWith("aarch64:cortex-a72, 4 threads"), HasSubstr("conv2d_relu 16x24x28")));
  EXPECT_EQ(count_of(succeeds("onnxc log show merged --json").output, R"("trials":0)"),
            count_of(workspace.read("whole"), "\n"));
  expect_refusal("onnxc log merge part1 nowhere -o new", 1, "nowhere");
  expect_refusal("onnxc log merge part1 -o conv.onnx", 1, "not an onnxc tuning log");
  for (const std::string wrong : {"0/3", "4/3", "1", "1/x"})
    expect_refusal(fmt::format("{} --tune --shard {}", compile, wrong), 2, "counting from 1");
}

TEST_F(CommandLine, AFullDiskLosesNoRecordAndTearsNoLine) {
  const std::string tune =
      "onnxc " + to_shell_word(bundled("tiny/fire_op17.onnx")) + " --tune --log log";
  // The limit, in blocks of 512 bytes, holds for all files. So the log starts nearly that full.
  workspace.write("log", std::string(1990 * 512, '\n'));
  const Outcome full = workspace.shell("ulimit -f 2000 && " + tune + " --tune-time 10m");
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.errors, HasSubstr("its records so far are intact"));
  const std::string finished = workspace.read("log");
  EXPECT_THAT(succeeds(tune + " --tune-time 0.1s").errors,
              AllOf(HasSubstr("resuming after"), Not(HasSubstr("skipped"))));
  EXPECT_THAT(workspace.read("log"), StartsWith(finished));
}

TEST_F(CommandLine, TargetsAreData) {
  EXPECT_THAT(succeeds("onnxc targets").output,
              AllOf(HasSubstr("x86-64:x86-64-v4"), HasSubstr("armv7:generic")));
  for (const Preset& preset : presets())
    EXPECT_EQ(to_json(parse_target(to_json(preset.target))), to_json(preset.target));
  workspace.write("typo.json", R"({"kind": "aarch64", "model": "mine", "l2": 4})");
  workspace.write("text.json", R"({"kind": "aarch64", "model": "mine", "cores": "4"})");
  expect_refusal("onnxc conv.onnx --target typo.json", 1, "no field \"l2\"");
  expect_refusal("onnxc conv.onnx --target text.json", 1, "\"cores\" is \"4\"");
  expect_refusal("onnxc conv.onnx --target aarch64:m1", 2, "aarch64:cortex-a72");
}

TEST_F(CommandLine, DumpWritesEveryStage) {
  succeeds("onnxc conv.onnx -o plain.tar && onnxc conv.onnx --dump . && cmp plain.tar conv.tar");
  succeeds(
      "ls 01-import.txt ??-fold-batch-norm.txt ??-join-row-tasks.txt ??-join-line-tasks.txt "
      "??-kernels.txt ??-memory.txt ??-module.ll ??-module.s ??-graph.json times.txt");
  succeeds("grep -F 'task conv2d(' ??-fuse-tasks.txt");
  succeeds(
      "onnxc conv.onnx --target mali --dump . && tar xOf conv.tar module.cl | cmp - *-module.cl");
}

TEST_F(CommandLine, DumpShowsEachStepOfQuantisation) {
  succeeds("onnxc " + to_shell_word(SOURCE_FOLDER "/tests/releases/0.1.0/layers.onnx") +
           " --target mali --dump . -o layers.tar");
  EXPECT_THAT(workspace.files(),
              IsSupersetOf({"07-use-integer-products.txt", "08-hoist-quantizers.txt",
                            "09-tabulate-activations.txt"}));
  EXPECT_THAT(workspace.read("10-fold-scales.txt"), HasSubstr("= dequantize("));
  EXPECT_THAT(workspace.read("11-lower-quantization.txt"), testing::Not(HasSubstr("quantize(")));
}

TEST_F(CommandLine, RunBindsInputsAndExplainsWrongOnes) {
  succeeds("onnxc conv.onnx");
  workspace.write("x.npy", to_npy(Random(1).tensor(floats({1, 3, 224, 224}))));
  workspace.write("x64.npy", to_npy(Random(1).tensor({ElementType::Float64, {1, 3, 224, 224}})));
  workspace.write("small.npy", to_npy(Random(1).tensor(floats({3}))));
  succeeds(
      "onnxc run conv.tar --input x.npy --output-dir a && onnxc run conv.tar --input input=x64.npy "
      "--output-dir b && cmp a/output_0.npy b/output_0.npy");
  expect_refusal("onnxc run conv.tar --input small.npy --output-dir c", 1,
                 "float32[1, 3, 224, 224]");
  expect_refusal("onnxc run conv.tar --input image=x.npy --output-dir c", 1,
                 "the model takes \"input\"");
  expect_refusal("onnxc run conv.tar --output-dir c", 1, "needs 1 --input");
  expect_refusal("onnxc run conv.onnx --input x.npy --output-dir c", 1, "conv.onnx");
}

TEST_F(CommandLine, BenchPrintsOneJsonObject) {
  succeeds("onnxc conv.onnx");
  const std::string json =
      succeeds("onnxc bench conv.tar --seconds 0.05 --threads 2 --json").output;
  for (const std::string field : {"median_ms", "p99_ms", "runs", "load_ms", "peak_rss_bytes"})
    EXPECT_THAT(json, testing::ContainsRegex("^\\{.*\"" + field + "\": [0-9.]*[1-9].*\\}\n$"));
}

TEST(Npy, ReadsColumnMajorBigEndianData) {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
  const std::string file = std::string("\x93NUMPY\x02\0", 8) + static_cast<char>(header.size()) +
                           std::string(3, '\0') + header +
                           std::string("\0\1\0\4\0\2\0\5\0\3\0\6", 12);
  EXPECT_EQ(parse_npy(file),
            Tensor::from({ElementType::Int16, {2, 3}}, std::vector<int16_t>{1, 2, 3, 4, 5, 6}));
  for (size_t length = 0; length < file.size(); ++length)
    EXPECT_THROW(parse_npy(file.substr(0, length)), UserError);
}

TEST(Npy, RoundTripsEveryTypeAndRank) {
  Random random(1);
  for (const ElementType type : kTensorElementTypes) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{3}, Shape{2, 1, 4}}) {
      const Tensor tensor = random.tensor({type, shape});
      EXPECT_EQ(parse_npy(to_npy(tensor)), tensor);
    }
  }
}

TEST(ResolveTarget, PicksTheRichestPresetThatADeviceRuns) {
  runtime::DeviceDescription device{"x86-64", find_preset("x86-64", "x86-64-v4")->target.features};
  EXPECT_EQ(best_target_for(device).model, "x86-64-v4");
  std::erase(device.features, "fma");
  EXPECT_EQ(best_target_for(device).model, "x86-64-v2");
  EXPECT_EQ(best_target_for({"aarch64", {"neon"}, "", 0x41, 0xd08}).model, "cortex-a72");
  EXPECT_EQ(best_target_for({"aarch64", {"neon", "dotprod"}, "", 0x4e, 0xd08}).model, "generic");
  EXPECT_EQ(best_target_for({"aarch64", {"neon", "fullfp16"}, "", 0x4e, 0x004}).model, "carmel");
  EXPECT_EQ(best_target_for({"aarch64", {"neon", "fullfp16", "dotprod"}, "", 0x41, 0xd41}).model,
            "armv8.2");
  EXPECT_EQ(
      best_target_for({"aarch64", {"neon", "fullfp16", "dotprod", "i8mm"}, "", 0x41, 0xd46}).model,
      "armv8.6");
}

TEST(ResolveTarget, EveryPresetIsFoundByItsBoardsAndByItsDevice) {
  for (const Preset& preset : presets()) {
    const Target& target = preset.target;
    for (const std::string& board : preset.boards) EXPECT_TRUE(find_target(board)) << board;
    if (preset.arm_part != 0) {
      const runtime::DeviceDescription cpu{target.kind, target.features, "", preset.arm_implementer,
                                           preset.arm_part};
      EXPECT_EQ(best_target_for(cpu).name(), target.name());
    } else if (target.backend() == Backend::Cuda && !preset.is_baseline) {
      EXPECT_EQ(to_json(cuda_target(named_capability(target), target.cores).value()),
                to_json(target));
    }
  }
  EXPECT_EQ(find_target("rk3399").value().name(), "mali:t860");
  EXPECT_EQ(find_target("raspberry-pi-4").value().name(), "aarch64:cortex-a72");
}

TEST(CortexA53, GetsNoWideMultiplyAddRightAfterALoadOrStore) {
  const Workspace folder;
  const auto count_for = [&](const std::string& core) {
    folder.onnxc(
        {bundled("tiny/inception_op9.onnx"), "--target", "aarch64:" + core, "--dump", core});
    return std::stoi(
        folder
            .shell(
                "grep -vE '^\\s*(//|\\.)' " + core +
                R"(/*module.s | grep -A1 -E '^\s(ld|st)' | grep -cE '^\s(madd|msub|[su]maddl)\sx')")
            .output);
  };
  EXPECT_EQ(count_for("cortex-a53"), 0);
  EXPECT_GT(count_for("cortex-a76"), 0) << "the model must give rise to such pairs";
}

}  // namespace
}  // namespace onnxc::test
