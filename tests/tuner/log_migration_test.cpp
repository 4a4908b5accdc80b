// The keys in these tests are in format 1, and must not follow changes to the printer. The release
// tests also build from the whole logs of release 0.1.0.

#include "tuner/log_migration.h"

#include <gmock/gmock.h>

#include <sstream>

#include "backends/separate_stages.h"
#include "backends/templates.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/joined_task.h"
#include "tests/support/shell.h"
#include "tuner/record_json.h"
#include "tuner/select_configs.h"

namespace onnxc::test {
namespace {

constexpr const char* kConvAndPoolKey =
    "%0: float32[1, 3, 40, 40]; %1: const float32[32, 3, 3, 3]; "
    "%2: float32[1, 32, 40, 40]/8c = conv(%0, %1) taps=[3, 3] stride=[1, 1] dilation=[1, 1] "
    "padding=[1, 1] groups=1; "
    "%3: float32[1, 32, 40, 40]/8c = max_pool(%2) taps=[1, 1] stride=[1, 1] dilation=[1, 1] "
    "padding=[0, 0]";

std::string line_in_format_1(const std::string& template_name, const std::string& knobs,
                             const std::string& key) {
  return fmt::format(
      R"({{"format_version":1,"record":"choice","target":"x86-64:x86-64-v3","device":"cpu",)"
      R"("threads":1,"task":"t","template":"{}","template_version":1,"config":{{{}}},)"
      R"("seconds":1,"timing":"measured","key":"{}"}})",
      template_name, knobs, key);
}

TEST(LogMigration, DerivesTheProblemAndEpilogueThatTheTaskHasToday) {
  Network net;
  const ValueId product = net.b.matmul(net.input({5, 7}), net.weights({7, 9}));
  const ValueId total = net.b.reduce(Combiner::Sum, {4}, {6},
                                     [&, x = net.input({4, 6})](const auto& at, const auto& over) {
                                       return net.b.read(x, {at[0], over[0]});
                                     });
  const TaskGraph program =
      to_tasks(net.finish({net.add(product, net.input({5, 9})),
                           net.b.elementwise({total}, [](const auto& x) { return exp(x[0]); }),
                           net.b.scan(net.input({2, 5, 3}), 1, Combiner::Sum)}),
               *find_target("cuda:sm_62"));
  for (const char* key :
       {"%0: float32[5, 7]; %1: const float32[7, 9]; %3: float32[5, 9]; "
        "%2: float32[5, 9] = matmul(%0, %1); %4: float32[5, 9] = map %2[i0, i1 % 9] + %3[i0, i1]",
        "%0: float32[4, 6]; %1: float32[4] = sum over [6] of %0[i0, i1]; "
        "%2: float32[4] = map exp(%1[i0])",
        "%0: float32[2, 5, 3]; %1: float32[2, 5, 3] = sum_scan(%0)"}) {
    const TaskSignature migrated = signature_of_format_1(key);
    const auto task = std::ranges::find(program.tasks, migrated.problem, problem_of);
    ASSERT_NE(task, program.tasks.end()) << key;
    EXPECT_EQ(migrated.epilogue, epilogue_of(*task)) << key;
  }
}

TEST(LogMigration, KeepsARecordWhoseKeyMakesNoSense) {
  for (const char* key : {"hello", "%0: float32[1, x]", "%1: float32[4] = conv(%0, %7)"}) {
    const auto parsed = RecordParser().parse(line_in_format_1("matmul", "", key));
    EXPECT_EQ(std::get<Record>(parsed).signature.problem.primitive, "unknown");
  }
}

TEST(LogMigration, DropsARemovedKnobAndKnowsAFusedTaskByItsTemplate) {
  const Record record = std::get<Record>(RecordParser().parse(line_in_format_1(
      "fused_lines", R"("chunk_rows":4,"registers":16,"vectors":2)",
      "%0: float32[1, 8, 4, 4]/8c; %1: float32[1, 8, 4, 4]/8c = map neg(%0[0, i1, i2, i3]); "
      "%2: float32[1, 8, 4, 4]/8c = max_pool(%1) taps=[1, 1] stride=[1, 1] dilation=[1, 1] "
      "padding=[0, 0]")));
  EXPECT_EQ(to_string(record.config), "fused_lines(chunk_rows=4, vectors=2)");
  ASSERT_EQ(record.signature.problem.stages.size(), 1);
  EXPECT_EQ(record.signature.problem.stages[0].primitive, "pool");
}

TEST(LogMigration, AHashedStageBecomesTheConfigThatItNamed) {
  const Target target = *find_target("x86-64:x86-64-v3");
  const TaskGraph program{{}, {joined_conv_and_pools(target)}};

  // The number in the log is the FNV-1a hash of the text of `meant`.
  const Config meant{"direct_conv",
                     {{"chunk_rows", 1}, {"pixels", 6}, {"prefetch", 1}, {"vectors", 2}}};
  ASSERT_NE(candidates_for(anchored_stages(program.tasks.at(0)).at(0), target, 1).front().config,
            meant);
  const Workspace workspace;
  workspace.write("log", line_in_format_1("separate_stages",
                                          R"("main_config":2009946273,"registers":16,"threads":1)",
                                          kConvAndPoolKey));
  std::ostringstream messages;
  Console console(messages);
  const Selection selection = select_configs(find_workloads(program, target, 1), target,
                                             TuningLog(workspace / "log", console), {}, console)
                                  .at(0);
  ASSERT_EQ(selection.origin, runtime::ConfigOrigin::Measured);
  EXPECT_EQ(selection.config.stages.at(0), meant);
}

}  // namespace
}  // namespace onnxc::test
