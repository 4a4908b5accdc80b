// PyTorch's exports through the command line, against PyTorch's own outputs.

#include <gmock/gmock.h>

#include <algorithm>

#include "driver/cli/flag_values.h"
#include "support/files.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/npy.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

using testing::HasSubstr;

class Models : public MachineTest {
 protected:
  /// Returns what the compiler said.
  std::string expect_pytorchs_output(const std::string& model,
                                     std::vector<std::string> flags = {}) {
    workspace.write("target.json", machine.target);
    flags.insert(flags.end(),
                 {bundled(model + ".onnx"), "--target", target_flag, "-o", "model.tar"});
    const Outcome compiled = workspace.onnxc(flags);
    EXPECT_EQ(compiled.status, 0) << compiled.errors;

    std::vector<std::string> outputs;
    for (const char* threads : {"1", "2"}) {
      const Outcome ran =
          workspace.onnxc({"run", "model.tar", "--input", bundled(model + ".input.npy"),
                           "--output-dir", ".", "--threads", threads, "--device", machine.device});
      EXPECT_EQ(ran.status, 0) << ran.errors;
      outputs.push_back(workspace.read("output_0.npy"));
    }
    EXPECT_TRUE(outputs[0] == outputs[1]) << model << " depends on the thread count";
    EXPECT_TRUE(
        is_close(parse_npy(outputs[0]), parse_npy(read_file(bundled(model + ".output.npy"))), 1e-4))
        << model;
    return compiled.errors;
  }

  Workspace workspace;
  std::string target_flag = "target.json";
};

TEST_P(Models, SqueezeNetMatchesPyTorch) { expect_pytorchs_output("squeezenet1_1"); }

TEST_P(Models, EachFamilyFromBothExportersMatchesPyTorch) {
  for (const std::string model : {"inception_op9", "inverted_op20"})
    expect_pytorchs_output("tiny/" + model);
  // The others differ from those and SqueezeNet in their import rather than in their kernels.
  if (machine.pace != Pace::Quick) return;
  for (const std::string model : {"fire_op9", "fire_op17", "basic_op11", "bottleneck_op17",
                                  "inception_op20_external", "inverted_op9", "inverted_op13"})
    expect_pytorchs_output("tiny/" + model);
  expect_pytorchs_output("tiny/basic_op20_batch", {"--dim", "batch=2"});
}

TEST_P(Models, ATunedModelMatchesPyTorchAndItsTimingIsNamed) {
  // A named model is tuned only on that model, so PoCL gives its own.
  const bool is_pocl = target.backend() == Backend::OpenCl;
  if (is_pocl) target_flag = target.kind;
  const std::string said = expect_pytorchs_output(
      "tiny/inverted_op13",
      {"--tune", "--tune-time", "3s", "--device", machine.device, "--log", "log.jsonl"});
  EXPECT_EQ(count_of(said, "failed"), 0) << said;
  const std::string log = workspace.read("log.jsonl");
  const std::string timing = machine.device == "local" || is_pocl ? "measured" : "simulated";
  EXPECT_GT(count_of(log, "\n"), 0);
  EXPECT_EQ(count_of(log, R"("timing":")" + timing), count_of(log, "\n"));
}

INSTANTIATE_TEST_SUITE_P(On, Models, testing::ValuesIn(machine_names(Pace::SlowToBuild)),
                         name_of_machine);

TEST(CProgram, RunsACompiledModel) {
  const Workspace workspace;
  ASSERT_EQ(workspace.onnxc({bundled("squeezenet1_1.onnx")}).status, 0);
  const Tensor input = parse_npy(read_file(bundled("squeezenet1_1.input.npy")));
  workspace.write("input.raw",
                  {reinterpret_cast<const char*>(input.bytes().data()), input.bytes().size()});
  const Tensor expected = parse_npy(read_file(bundled("squeezenet1_1.output.npy")));
  const auto top =
      std::ranges::max_element(expected.elements<float>()) - expected.elements<float>().begin();
  EXPECT_THAT(
      workspace.shell(to_shell_line({EXAMPLE_PATH, "squeezenet1_1.tar", "input.raw"})).output,
      HasSubstr(fmt::format("top index {},", top)));
}

}  // namespace
}  // namespace onnxc::test
