// These tests cover reductions across the threads of a block, by shuffles and by shared memory.

#include "backends/gpu/block_reduction.h"

#include <gmock/gmock.h>

#include "backends/opencl/opencl_module.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "targets/presets.h"
#include "tests/support/machines.h"
#include "tests/support/shell.h"
#include "tests/support/spelled_layers.h"

namespace onnxc::test {
namespace {

Kernel team_sum(const Target& target, int64_t threads, int64_t count, int64_t stride) {
  KernelBuilder b;
  b.parallel({1}, threads);
  const BufferId data =
      b.add_buffer({"data", ElementType::Float32, threads, MemorySpace::Argument, true});
  const Expr total =
      gpu::combine_across_threads(b, target, Op::Add, b.load(data, b.thread_index()), threads,
                                  b.thread_index() / stride % count, count, stride);
  b.store(data, b.thread_index(), total);
  Kernel kernel = b.finish();
  kernel.name = "team_sum";
  verify(kernel);
  return kernel;
}

TEST(BlockReduction, UsesBarriersOnlyWhereItCannotShuffle) {
  const auto rounds = [](const char* target, int64_t threads, int64_t count, int64_t stride) {
    const std::string text = print(team_sum(*find_target(target), threads, count, stride));
    return fmt::format("{} barriers, {} shuffles", count_of(text, "barrier"),
                       count_of(text, "subgroup_shuffle"));
  };
  EXPECT_EQ(rounds("jetson-nano", 128, 32, 1), "0 barriers, 5 shuffles");
  EXPECT_EQ(rounds("jetson-nano", 256, 256, 1), "3 barriers, 5 shuffles");
  EXPECT_EQ(rounds("jetson-nano", 64, 16, 4), "1 barriers, 3 shuffles");
  EXPECT_EQ(rounds("jetson-nano", 96, 12, 1), "4 barriers, 0 shuffles");
  EXPECT_EQ(rounds("jetson-nano", 16, 16, 1), "4 barriers, 0 shuffles");
  EXPECT_EQ(rounds("mali:g610", 128, 32, 1), "5 barriers, 0 shuffles");
}

TEST(BlockReduction, OpenClShufflesOnlyIfTheDriverCan) {
  const Workspace workspace;
  if (may_skip() && workspace.shell("command -v clang-19").status != 0)
    GTEST_SKIP() << "no clang-19";
  Target target = *find_target("mali:g610");
  target.features.emplace_back(kShuffleExtension);
  const Kernel kernel = team_sum(target, 64, 16, 1);
  const Module module = opencl::write_module({&kernel}, target);
  workspace.write("module.cl", {module.bytes.begin(), module.bytes.end()});
  const auto shuffles = [&](const std::string& flags) {
    const Outcome outcome =
        workspace.shell("clang-19 -target spir -O1 -w -S -emit-llvm -o - module.cl " + flags);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return count_of(outcome.output, "call spir_func float @_Z21sub_group_shuffle_xor");
  };
  EXPECT_EQ(shuffles("-cl-std=CL2.0"), 4);
  EXPECT_EQ(shuffles("-cl-std=CL2.0 -D ONNXC_MAX_GROUP=16"), 0);
  EXPECT_EQ(shuffles("-cl-std=CL1.1"), 0);
}

class Shuffles : public MachineTest {};

TEST_P(Shuffles, EveryTeamSumsExactly) {
  Network net;
  const Graph graph = net.finish({SpelledLayers(net).reduced(Combiner::Sum, net.input({7, 300}))});
  const std::vector<Tensor> inputs = net.random.whole_inputs_for(graph);
  for (const int64_t team : {2, 32, 48, 256}) {
    const auto with_team = [&](const Workload& workload) {
      Config config = workload.candidates.front().config;
      config.knobs.at("team") = team;
      return config;
    };
    EXPECT_TRUE(are_close(run(graph, inputs, with_team), evaluate(graph, inputs), 0)) << team;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Shuffles, testing::Values("cuda_nano", "cuda_h100", "opencl_shuffles"),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test
