// What a build takes from a log, and what a log survives.

#include <thread>

#include "tests/tuner/tuner_fixture.h"
#include "tuner/estimator.h"
#include "tuner/log_file.h"
#include "tuner/record_json.h"
#include "tuner/weight_budget.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST_F(Tuner, WeightsGrowOnlyWithinTheBudgetWhateverTheLogChose) {
  Network net;
  program = to_tasks(
      net.finish({net.conv(net.conv(net.conv(net.input({1, 8, 28, 28}), 64, 1), 64, 3), 128, 3)}),
      target);
  const auto growth_within = [&](int64_t budget, const TuningLog& log) {
    workloads = find_workloads(program, target, 1);
    share_weight_budget(workloads, budget);
    int64_t bytes = 0;
    for (size_t i = 0; const Selection& selection :
                       select_configs(workloads, target, log, {.weight_budget = budget}, console))
      bytes += extra_weight_bytes(workloads[i++], selection.config, target);
    return bytes;
  };
  TuningLog log = open_log();
  const int64_t unbounded = growth_within(INT64_MAX, log);
  ASSERT_GT(unbounded, 0);
  for (const Workload& workload : workloads)
    log.append({make_record({.seconds = 1, .timing = Timing::Measured}, RecordKind::Choice, target,
                            *workload.task, workload.fallback().config)});
  EXPECT_EQ(growth_within(unbounded, log), unbounded);
  EXPECT_THAT(growth_within(unbounded / 2, log), AllOf(testing::Gt(0), testing::Le(unbounded / 2)));
  EXPECT_EQ(growth_within(0, log), 0);
}

TEST_F(Tuner, ABuildPrefersMeasuredThenItsThreadCountThenTheLatest) {
  TuningLog log = open_log();
  const auto chosen = [&](int threads) { return choice_of(task(), threads).value().config; };
  log.append({record_of(0, Timing::Measured, 1)});
  log.append({record_of(1, Timing::Measured, 1)});
  log.append({record_of(2, Timing::Measured, 4)});
  log.append({record_of(3, Timing::Simulated, 2)});
  log.append({record_of(4, Timing::Measured, 1, RecordKind::Trial)});
  EXPECT_EQ(chosen(1), workloads[0].candidates[1].config);
  EXPECT_EQ(chosen(2), workloads[0].candidates[2].config);
  EXPECT_FALSE(TaskHistory(log, *find_target("aarch64"), task()).choice(1));
}

TEST_F(Tuner, RecordsThatTodaysTemplatesCannotBuildAreNotUsed) {
  TuningLog log = open_log();
  std::vector<Record> records(3, record_of(0, Timing::Measured, 1));
  records[0].template_versions = {99};
  records[1].config.knobs["pixels"] = 0;
  records[2].config.template_name = "matmul";
  log.append(records);
  EXPECT_FALSE(choice_of(task()));
}

TEST_F(Tuner, ALogSurvivesEditorsAndATornLastLine) {
  open_log().append({record_of(1, Timing::Measured, 1)});
  std::string line = workspace.read("log.jsonl");
  line.pop_back();
  workspace.write("log.jsonl", "\xEF\xBB\xBF" + line + "\r\n\r\n" + line.substr(0, 40));
  open_log().append({record_of(2, Timing::Measured, 1)});
  EXPECT_THAT(messages.str(), HasSubstr("line 3 is cut short"));
  EXPECT_EQ(open_log().records().size(), 2);
}

TEST_F(Tuner, AChoiceThatHasSinceFailedGivesWayToTheOneBefore) {
  Record failure = record_of(2, Timing::Measured, 1, RecordKind::Failure);
  failure.cause = FailureCause::DeviceLost;
  open_log().append(
      {record_of(1, Timing::Measured, 1), record_of(2, Timing::Measured, 1), failure});
  EXPECT_EQ(choice_of(task()).value().config, failure.config);
  failure.cause = FailureCause::Crash;
  open_log().append({failure});
  EXPECT_EQ(choice_of(task()).value().config, workloads[0].candidates[1].config);
}

TEST_F(Tuner, NoEstimateStandsForAConfigThatHasFailedOnTheDevice) {
  Record guess = record_of(0, Timing::Estimated, 1);
  guess.device = "";
  TuningLog log = open_log();
  log.append({guess, record_of(0, Timing::Measured, 1, RecordKind::Failure)});
  EXPECT_FALSE(choice_of(task()));
  estimate(workloads, target, 1, 1, log, console);
  EXPECT_EQ(choice_of(task()).value().config, workloads[0].candidates[1].config);
}

TEST_F(Tuner, AChoiceThatIsTooLargeGivesWayToNoTrialThatHasSinceFailed) {
  Network net;
  program =
      to_tasks(net.finish({net.conv(net.conv(net.input({1, 8, 28, 28}), 64, 1), 64, 3)}), target);
  workloads = {find_workloads(program, target, 1).at(1)};
  const Task& conv = *workloads[0].task;
  const Candidate large =
      std::ranges::max(workloads[0].candidates, {}, &Candidate::extra_weight_bytes);
  ASSERT_GT(large.extra_weight_bytes, 0);
  share_weight_budget(workloads, 0);
  const Config& failed = workloads[0].candidates.at(1).config;
  const Config& slower = workloads[0].candidates.at(2).config;
  const auto record = [&](RecordKind kind, const Config& config, double seconds) {
    return make_record({.seconds = seconds, .timing = Timing::Measured}, kind, target, conv,
                       config);
  };
  TuningLog log = open_log();
  log.append({record(RecordKind::Trial, slower, 3), record(RecordKind::Trial, failed, 2),
              record(RecordKind::Failure, failed, 0), record(RecordKind::Choice, large.config, 1)});
  EXPECT_EQ(select_configs(workloads, target, log, {.weight_budget = 0}, console).at(0).config,
            slower);
}

TEST_F(Tuner, WritersThatShareALogNeverMixTheirLines) {
  const std::string line = to_line(record_of(0, Timing::Measured, 1));
  {
    std::array<std::jthread, 4> writers;
    for (std::jthread& writer : writers)
      writer = std::jthread([&] {
        for (int i = 0; i < 50; ++i) append_to_log_file(workspace / "log.jsonl", line + line);
      });
    for (int i = 0; i < 5; ++i) EXPECT_EQ(open_log().records().size() % 2, 0);
  }
  EXPECT_EQ(open_log().records().size(), 400);
  EXPECT_EQ(messages.str(), "");
}

TEST_F(Tuner, AFileThatIsNoLogIsLeftAlone) {
  workspace.write("log.jsonl", "my notes\n");
  EXPECT_THAT([&] { open_log(); },
              ThrowsMessage<UserError>(HasSubstr("is not an onnxc tuning log")));
}

}  // namespace
}  // namespace onnxc::test
