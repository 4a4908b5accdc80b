#include "tuner/tuner.h"

#include <gmock/gmock.h>

#include <cmath>
#include <csignal>
#include <set>
#include <sstream>

#include "backends/module.h"
#include "backends/presets.h"
#include "driver/build_artifact.h"
#include "ir/kernel_builder.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/shell.h"
#include "tuner/interruption.h"
#include "tuner/search.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

enum class Fault { None, WritesNothing, Crashes, Hangs, FailsToBuild };

/// A real module, whose one kernel has the fault.
runtime::Bytes faulty_module(const std::string& name, Fault fault, const Target& target) {
  constexpr int64_t kFarAway = int64_t{1} << 55;
  KernelBuilder b;
  b.set_grid({1, 1, 1});
  const BufferId output =
      b.add_buffer({"output", ElementType::Float32, 2 * kFarAway, MemorySpace::Argument, true});
  if (fault == Fault::Crashes) b.store(output, kFarAway, literal(ElementType::Float32, 1));
  if (fault == Fault::Hangs)
    b.loop("forever", kFarAway,
           [&](const Expr& i) { b.store(output, i % 2, cast(i, ElementType::Float32)); });
  Kernel kernel = b.finish();
  kernel.name = name;
  return compile_module({&kernel}, target).bytes;
}

class Tuner : public testing::Test {
 protected:
  Tuner() {
    Network net;
    program = to_tasks(net.finish({net.relu(net.conv(net.input({1, 8, 12, 12}), 32, 3))}), target);
    workloads = find_workloads(program, target, 1);
  }

  TuningLog open_log() { return {workspace / "log.jsonl", console}; }
  const Task& task() const { return program.tasks.at(0); }

  /// Tunes to the end. Trial `i` gets the fault `fault_of(i)`.
  void tune_with(const std::function<Fault(size_t)>& fault_of = [](size_t) {
    return Fault::None;
  }) {
    built.clear();
    const auto build = [&](const Task& test_task, const Config& config) {
      const Fault fault = fault_of(built.size());
      built.push_back(config);
      if (fault == Fault::FailsToBuild) throw InternalError("no such luck");
      runtime::Artifact artifact = build_task_artifact(test_task, config, target);
      if (fault != Fault::None)
        artifact.module =
            faulty_module(artifact.manifest.variants[0].launches[0].kernel, fault, target);
      return artifact;
    };
    TuningLog log = open_log();
    tune(workloads, target, device, {build}, 600, log, console);
  }

  Record record_of(size_t candidate, Timing timing, int threads, bool is_choice = true) const {
    return {is_choice,
            target.name(),
            "cpu",
            threads,
            task().name,
            task().key(),
            workloads[0].candidates.at(candidate).config,
            1,
            1e-3,
            timing};
  }

  Workspace workspace;
  std::ostringstream messages;
  Console console{messages};
  Target target = find_preset("x86-64", "")->target;
  Device device{address_of("local")};
  TaskGraph program;
  std::vector<Workload> workloads;
  std::vector<Config> built;
};

TEST_F(Tuner, StartsWithTheFallbackAndLogsAMeasuredChoice) {
  tune_with();
  EXPECT_EQ(built.front(), workloads[0].fallback().config);
  EXPECT_GT(built.size(), 1);
  EXPECT_EQ(open_log().choice_for(target, task(), 1).value().timing, Timing::Measured);
  EXPECT_THAT(messages.str(), AllOf(HasSubstr("GFLOPS, best"), HasSubstr("s left, trial 1"),
                                    HasSubstr("conv2d_relu 32x12x12")));
}

TEST_F(Tuner, AFaultyCandidateCostsOneTrialAndIsShownByItsCause) {
  const std::vector<Fault> faults{Fault::WritesNothing, Fault::Crashes, Fault::Hangs,
                                  Fault::FailsToBuild};
  tune_with([&](size_t trial) { return trial < faults.size() ? faults[trial] : Fault::None; });
  EXPECT_THAT(messages.str(),
              AllOf(HasSubstr("4 of the trials failed"), HasSubstr("1 x wrong output"),
                    HasSubstr("1 x crash"), HasSubstr("signal 11"), HasSubstr("1 x time-out"),
                    HasSubstr("1 x build error"), Not(HasSubstr("0.00 GFLOPS"))));
  const TuningLog log = open_log();
  ASSERT_TRUE(log.choice_for(target, task(), 1));
  for (const Record& record : log.records())
    EXPECT_EQ(std::count(built.begin(), built.begin() + 4, record.config), 0);
}

TEST_F(Tuner, TheChampionSurvivesACrashAndAFastWrongChallenger) {
  const BenchSettings settings{[&](const Task& test_task, const Config& config) {
    runtime::Artifact artifact =
        build_task_artifact(test_task, workloads[0].fallback().config, target);
    const std::string& name = artifact.manifest.variants[0].launches[0].kernel;
    if (!config.knobs.empty())
      artifact.module = faulty_module(name, static_cast<Fault>(config.knobs.at("fault")), target);
    return artifact;
  }};
  TaskBench bench(task(), device, settings);
  EXPECT_TRUE(bench.challenge({}).is_new_champion);
  for (const Fault fault : {Fault::WritesNothing, Fault::Crashes})
    EXPECT_THROW(bench.challenge({"", {{"fault", static_cast<int>(fault)}}}), DeviceFailure);
  EXPECT_EQ(device.generation(), 1);
  EXPECT_GT(bench.challenge({}).seconds, 0);
}

TEST_F(Tuner, StopsWithTheCauseWhenEveryTrialFails) {
  EXPECT_THAT([&] { tune_with([](size_t) { return Fault::WritesNothing; }); },
              ThrowsMessage<UserError>(AllOf(HasSubstr("in a row"), HasSubstr("wrong output"))));
  EXPECT_TRUE(open_log().records().empty());
}

TEST_F(Tuner, CtrlCLosesNothingAndTheNextRunRepeatsOnlyTheChoice) {
  const auto interrupt_third = [](size_t trial) {
    if (trial == 2) std::raise(SIGINT);
    return Fault::None;
  };
  EXPECT_THROW(tune_with(interrupt_third), Interrupted);
  const std::vector<Config> finished(built.begin(), built.begin() + 2);
  const Config choice = open_log().choice_for(target, task(), 1).value().config;

  tune_with();
  EXPECT_THAT(messages.str(), AllOf(HasSubstr("interrupted after"), HasSubstr("resuming after")));
  for (const Config& config : finished)
    EXPECT_LE(std::ranges::count(built, config), config == choice ? 1 : 0);
}

TEST_F(Tuner, ALoggedChoiceThatNoLongerWorksIsReplaced) {
  Record broken = record_of(5, Timing::Measured, 1);
  broken.device = device.description().cpu_name;
  open_log().append(broken);
  tune_with([](size_t trial) { return trial < 2 ? Fault::WritesNothing : Fault::None; });
  EXPECT_EQ(std::ranges::count(built, broken.config), 2);
  EXPECT_NE(open_log().choice_for(target, task(), 1).value().config, broken.config);
}

TEST(Search, TurnsFromATemplateThatKeepsGivingWrongOutputs) {
  std::vector<Candidate> candidates{{{"exact", {}}, 3}};
  for (int64_t knob = 1; knob <= 50; ++knob)
    candidates.push_back({{"inexact", {{"knob", knob}}}, 1});
  Search search(candidates);
  for (int trial = 0; trial < 3; ++trial)
    search.observe_wrong_output(search.propose(std::nullopt).value().config);
  EXPECT_EQ(search.propose(std::nullopt).value().config.template_name, "exact");
}

TEST_F(Tuner, ABuildPrefersMeasuredThenItsThreadCountThenTheLatest) {
  TuningLog log = open_log();
  const auto chosen = [&](int threads) {
    return open_log().choice_for(target, task(), threads).value().config;
  };
  log.append(record_of(0, Timing::Measured, 1));
  log.append(record_of(1, Timing::Measured, 1));
  log.append(record_of(2, Timing::Measured, 4));
  log.append(record_of(3, Timing::Simulated, 2));
  log.append(record_of(4, Timing::Measured, 1, /*is_choice=*/false));
  EXPECT_EQ(chosen(1), workloads[0].candidates[1].config);
  EXPECT_EQ(chosen(2), workloads[0].candidates[2].config);
  EXPECT_FALSE(log.choice_for(*find_target("aarch64"), task(), 1));
}

TEST_F(Tuner, RecordsThatTodaysTemplatesCannotBuildAreNotUsed) {
  TuningLog log = open_log();
  std::vector<Record> records(3, record_of(0, Timing::Measured, 1));
  records[0].template_version = 99;
  records[1].config.knobs["pixels"] = 0;
  records[2].config.template_name = "matmul";
  for (const Record& record : records) log.append(record);
  EXPECT_FALSE(open_log().choice_for(target, task(), 1));
}

TEST_F(Tuner, ALogSurvivesEditorsAndATornLastLine) {
  open_log().append(record_of(1, Timing::Measured, 1));
  std::string line = workspace.read("log.jsonl");
  line.pop_back();
  workspace.write("log.jsonl", "\xEF\xBB\xBF" + line + "\r\n\r\n" + line.substr(0, 40));
  open_log().append(record_of(2, Timing::Measured, 1));
  EXPECT_THAT(messages.str(), HasSubstr("line 3 is cut short"));
  EXPECT_EQ(open_log().records().size(), 2);
}

TEST_F(Tuner, AFileThatIsNoLogIsLeftAlone) {
  workspace.write("log.jsonl", "my notes\n");
  EXPECT_THAT([&] { open_log(); },
              ThrowsMessage<UserError>(HasSubstr("is not an onnxc tuning log")));
}

TEST(Search, FindsTheBestOfAMisleadingCostModelWithoutTryingEverything) {
  std::vector<Candidate> candidates;
  for (int64_t a = 1; a <= 12; ++a)
    for (int64_t b = 1; b <= 12; ++b)
      candidates.push_back({{"t", {{"a", a}, {"b", b}}}, 1 + 0.01 * static_cast<double>(a + b)});
  const auto true_seconds = [](const Config& config) {
    return 1 + 0.05 * static_cast<double>(std::abs(config.knobs.at("a") - 6) +
                                          std::abs(config.knobs.at("b") - 4));
  };

  Search search(candidates);
  std::optional<double> best;
  std::set<Config> tried;
  while (const auto proposal = search.propose(best)) {
    ASSERT_TRUE(tried.insert(proposal->config).second);
    search.observe(proposal->config, true_seconds(proposal->config));
    best = std::min(best.value_or(INFINITY), true_seconds(proposal->config));
  }
  EXPECT_LE(best.value(), 1.05);
  EXPECT_LT(tried.size(), candidates.size() / 2);
}

}  // namespace
}  // namespace onnxc::test
