#include "tuner/tuner.h"

#include <fcntl.h>
#include <gmock/gmock.h>

#include <cmath>
#include <csignal>
#include <set>
#include <sstream>
#include <thread>

#include "driver/artifact/build_artifact.h"
#include "driver/tuning/final_round.h"
#include "driver/tuning/resolve_target.h"
#include "support/descriptor.h"
#include "support/interruption.h"
#include "support/shell_words.h"
#include "targets/presets.h"
#include "tests/tuner/tuner_fixture.h"
#include "tuner/estimator.h"
#include "tuner/job.h"
#include "tuner/kernel_hash.h"
#include "tuner/log_file.h"
#include "tuner/neighbours.h"
#include "tuner/record_json.h"
#include "tuner/weight_budget.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

TEST_F(Tuner, StartsWithTheFallbackAndLogsAMeasuredChoice) {
  tune_with();
  EXPECT_EQ(built.front(), workloads[0].fallback().config);
  EXPECT_GT(built.size(), 1);
  EXPECT_EQ(choice_of(task()).value().timing, Timing::Measured);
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
  ASSERT_TRUE(choice_of(task()));
  const std::vector<Config> faulty(built.begin(), built.begin() + 4);
  for (const Record& trial : logged(RecordKind::Trial))
    EXPECT_EQ(std::ranges::count(faulty, trial.config), 0);
  ASSERT_EQ(logged(RecordKind::Failure).size(), 4);
  EXPECT_EQ(logged(RecordKind::Failure)[2].cause, FailureCause::TimeOut);

  tune_with();
  for (const Config& config : faulty) EXPECT_EQ(std::ranges::count(built, config), 0);
}

TEST_F(Tuner, TheIncumbentSurvivesACrashAndAFastWrongCandidate) {
  const TestProblem problem(task());
  const auto candidate = [&](Fault fault) {
    const Config& config = workloads[0].fallback().config;
    return BuiltCandidate{
        config, std::make_shared<runtime::Artifact>(build_with(fault, problem.task(), config))};
  };
  TaskBench bench(problem, device, {});
  const BuiltCandidate incumbent = candidate(Fault::None);
  EXPECT_TRUE(bench.compare(incumbent, std::nullopt).has_won);
  for (const Fault fault : {Fault::WritesNothing, Fault::Crashes})
    EXPECT_THROW(bench.check_output(candidate(fault)), DeviceFailure);
  EXPECT_EQ(device.generation(), 1);
  EXPECT_GT(bench.compare(candidate(Fault::None), incumbent).ratio.value(), 0);
}

TEST_F(Tuner, StopsWithTheCauseWhenEveryTrialFails) {
  EXPECT_THAT([&] { tune_with([](size_t) { return Fault::WritesNothing; }); },
              ThrowsMessage<UserError>(AllOf(HasSubstr("in a row"), HasSubstr("wrong output"))));
  EXPECT_FALSE(choice_of(task()));
  const Selection untuned = select_configs(workloads, target, open_log(), {}, console).at(0);
  EXPECT_EQ(std::ranges::count(built, untuned.config), 0);

  tune_with();
  EXPECT_EQ(built.front(), workloads[0].fallback().config);
}

TEST_F(Tuner, NoConfigIsBlamedForADeviceThatHasStoppedWorking) {
  const auto break_at_second = [&](size_t trial) {
    is_device_broken = trial > 0;
    return is_device_broken ? Fault::Crashes : Fault::None;
  };
  EXPECT_THAT([&] { tune_with(break_at_second); },
              ThrowsMessage<UserError>(HasSubstr("tuning stopped: the driver is gone")));
  ASSERT_EQ(built.size(), 2);
  const Config innocent = built.back();

  is_device_broken = false;
  tune_with();
  EXPECT_EQ(std::ranges::count(built, innocent), 1);
}

TEST_F(Tuner, SeveralDevicesShareOneTasksTrialsAndRepeatNone) {
  Device second(address_of("local"));
  Device third(address_of("local"));
  devices = {&device, &second, &third};
  std::set<std::thread::id> builders;
  tune_with([&](size_t) {
    builders.insert(std::this_thread::get_id());
    return Fault::None;
  });
  EXPECT_GT(builders.size(), 1);
  EXPECT_EQ(std::set(built.begin(), built.end()).size(), built.size());
  EXPECT_EQ(logged(RecordKind::Trial).size(), built.size());
}

TEST_F(Tuner, GoesBeyondTheCandidatesAndResumesWithoutRepeats) {
  std::erase_if(workloads[0].candidates,
                [](const Candidate& one) { return one.config.template_name != "direct_conv"; });
  workloads[0].candidates.resize(2);
  tries_neighbours = true;
  tune_with();
  const std::set<Config> tried(built.begin(), built.end());
  EXPECT_EQ(tried.size(), built.size());
  EXPECT_GT(tried.size(), 2);

  tune_with();
  // Only the choice runs again, to become the incumbent.
  EXPECT_LE(std::ranges::count_if(built, [&](const Config& one) { return tried.contains(one); }),
            1);
}

TEST_F(Tuner, ANeighbourHasAnotherKernelAndWeightsOfTheSameSize) {
  const Config winograd = std::ranges::find_if(workloads[0].candidates, [](const Candidate& one) {
                            return one.extra_weight_bytes > 0;
                          })->config;
  const std::vector<Config> neighbours = neighbours_of(winograd, workloads[0], target);
  EXPECT_FALSE(neighbours.empty());
  for (const Config& neighbour : neighbours)
    for (const char* knob : {"height", "width"})
      EXPECT_EQ(neighbour.knobs.at(knob), winograd.knobs.at(knob));

  // A chunk of 100 rows holds the whole image, and so do its neighbours of 66 and 150.
  const Config whole{"direct_conv",
                     {{"pixels", 6}, {"vectors", 2}, {"chunk_rows", 100}, {"prefetch", 0}}};
  workloads[0].candidates = {{whole, 1e-3}};
  Job job(workloads[0], {}, std::nullopt, &target);
  job.note_result({job.take(1).at(0), nullptr}, {1e-3, std::nullopt, true}, std::nullopt);
  job.give_back({&whole, 1});
  const std::vector<Config> proposed = job.take(20);
  EXPECT_FALSE(proposed.empty());
  for (const Config& config : proposed)
    EXPECT_NE(kernel_hash(task(), target, config), kernel_hash(task(), target, whole));
}

TEST_F(Tuner, BuildsAheadOnAnotherThreadAndLosesNoFailure) {
  builds_ahead = true;
  workloads[0].candidates.resize(6);
  const std::thread::id measurer = std::this_thread::get_id();
  tune_with([&](size_t trial) {
    EXPECT_NE(std::this_thread::get_id(), measurer);
    return trial == 1 ? Fault::FailsToBuild : trial == 2 ? Fault::Crashes : Fault::None;
  });
  EXPECT_EQ(std::set(built.begin(), built.end()).size(), built.size());
  EXPECT_EQ(logged(RecordKind::Failure).size(), 2);
  EXPECT_EQ(logged(RecordKind::Trial).size(), built.size() - 2);
}

TEST_F(Tuner, InputsAndWeightsTravelOnce) {
  Device tapped(address_of(fmt::format("exec:tee {} | {}", to_shell_word(workspace / "sent"),
                                       to_shell_word(BUILD_FOLDER "/bin/onnxc-runner"))));
  devices = {&tapped};
  tune_with();
  const std::string sent = workspace.read("sent");
  const TestProblem problem(task());
  const auto& input = problem.inputs().at(0).bytes();
  EXPECT_EQ(count_of(sent, {reinterpret_cast<const char*>(input.data()), input.size()}), 1);
  const runtime::Bytes weights = build_with(Fault::None, problem.task(), built.at(0)).weights;
  EXPECT_EQ(count_of(sent, {weights.begin(), weights.end()}), 1);
}

TEST_F(Tuner, AnOpenClBatchThatDoesNotBuildCostsOnlyItsBadConfig) {
  target = named_target("opencl");
  const Fit fit = fit_device(target, Naming::Kind, device);
  if (fit.mismatch && may_skip()) GTEST_SKIP() << *fit.mismatch;
  target = fit.best.value();
  find_tasks();
  workloads[0].candidates.resize(4);
  for (Candidate& candidate : workloads[0].candidates) candidate.estimated_seconds = 1;
  const Config bad = workloads[0].candidates[2].config;

  std::vector<size_t> sizes;
  tune_by([&](const Task& test_task, std::span<const Config> configs) {
    sizes.push_back(configs.size());
    runtime::Artifact artifact = build_task_artifact(test_task, configs, target);
    if (std::ranges::count(configs, bad) > 0) artifact.module.push_back('}');
    return artifact;
  });
  EXPECT_EQ(sizes.at(1), 3);
  EXPECT_EQ(logged(RecordKind::Trial).size(), 3);
  ASSERT_EQ(logged(RecordKind::Failure).size(), 1);
  EXPECT_EQ(logged(RecordKind::Failure)[0].config, bad);
}

TEST_F(Tuner, AResumedJobGoesByRatiosAndNotByTheSpeedOfTheDay) {
  std::vector<Record> records{record_of(0, Timing::Measured, 1), record_of(1, Timing::Measured, 1)};
  records[1].ratio = 0.9;
  records[1].seconds = 0.9 * records[0].seconds;
  const auto resumed = [&] {
    const std::array<const Record*, 2> pointers{&records[0], &records[1]};
    return Job(workloads[0], pointers).priority();
  };
  const std::optional<Job::Priority> on_a_steady_machine = resumed();
  ASSERT_TRUE(on_a_steady_machine);
  records[1].seconds *= 3;
  EXPECT_EQ(resumed(), on_a_steady_machine);
}

TEST_F(Tuner, CtrlCLosesNothingAndTheNextRunRepeatsOnlyTheChoice) {
  const auto interrupt_third = [](size_t trial) {
    if (trial == 2) std::raise(SIGINT);
    return Fault::None;
  };
  EXPECT_THROW(tune_with(interrupt_third), Interrupted);
  const std::vector<Config> finished(built.begin(), built.begin() + 2);
  const Config choice = choice_of(task()).value().config;

  tune_with();
  EXPECT_THAT(messages.str(), AllOf(HasSubstr("interrupted after"), HasSubstr("resuming after")));
  for (const Config& config : finished)
    EXPECT_LE(std::ranges::count(built, config), config == choice ? 1 : 0);
}

TEST_F(Tuner, ALoggedChoiceThatNoLongerWorksIsReplaced) {
  const Record broken = local_record(5, RecordKind::Choice);
  open_log().append({broken});
  tune_with([](size_t trial) { return trial < 2 ? Fault::WritesNothing : Fault::None; });
  EXPECT_EQ(std::ranges::count(built, broken.config), 2);
  EXPECT_NE(choice_of(task()).value().config, broken.config);
}

TEST_F(Tuner, AConvolutionThatMustBeDirectTakesOnlyTheDirectRecordsOfItsLike) {
  Network net;
  program =
      to_tasks(net.finish({net.conv(net.conv(net.input({1, 8, 28, 28}), 64, 1), 64, 3)}), target);
  const Task& free = program.tasks.at(1);
  Task direct = free;
  std::get<Conv>(direct.body.nodes.at(0).primitive).must_be_direct = true;
  const auto first_config = [&](const std::string& name) {
    const std::vector<Candidate> all = find_workloads(program, target, 1).at(1).candidates;
    return std::ranges::find(all, name,
                             [](const Candidate& one) { return one.config.template_name; })
        ->config;
  };
  TuningLog log = open_log();
  for (const char* name : {"direct_conv", "winograd_conv"})
    log.append({make_record({.seconds = 1, .timing = Timing::Measured}, RecordKind::Choice, target,
                            free, first_config(name))});
  EXPECT_EQ(choice_of(free).value().config.template_name, "winograd_conv");
  EXPECT_EQ(choice_of(direct).value().config.template_name, "direct_conv");
}

TEST_F(Tuner, AnotherActivationBuildsWithTheTunedConfigAndTunesOnFromIt) {
  tune_with();
  const Config tuned = choice_of(task()).value().config;
  const size_t trials = logged(RecordKind::Trial).size();

  Network net;
  const ValueId leaky_relu = net.b.elementwise(
      {net.conv(net.input({1, 8, 12, 12}), 32, 3)},
      [](const std::vector<Expr>& x) { return select(x[0] < 0, x[0] * 0.1, x[0]); });
  program = to_tasks(net.finish({leaky_relu}), target);
  workloads = find_workloads(program, target, 1);
  messages.str("");
  const Selection selection = select_configs(workloads, target, open_log(), {}, console).at(0);
  EXPECT_EQ(selection.config, tuned);
  EXPECT_EQ(selection.origin, runtime::ConfigOrigin::Measured);
  EXPECT_THAT(messages.str(), AllOf(HasSubstr("1 from similar tasks"), Not(HasSubstr("warning"))));

  tune_with();
  EXPECT_EQ(built.front(), tuned);
  EXPECT_EQ(logged(RecordKind::Trial).size(), trials + built.size());
  EXPECT_THAT(messages.str(), Not(HasSubstr("resuming")));
}

TEST_F(Tuner, AKernelKeepsItsTimeAndItsBanOnlyUntilItChanges) {
  workloads[0].candidates.resize(3);
  const std::vector<Candidate> candidates = workloads[0].candidates;
  std::vector records{local_record(2, RecordKind::Choice), local_record(0, RecordKind::Failure),
                      local_record(1, RecordKind::Trial)};
  open_log().append(records);
  tune_with();
  EXPECT_THAT(built, testing::IsEmpty());

  // A template that has since been rewritten gives the same configs other kernels.
  for (Record& record : records) record.kernel_hash = "0123456789abcdef";
  std::filesystem::remove(workspace / "log.jsonl");
  open_log().append(records);
  EXPECT_EQ(choice_of(task()).value().config, candidates[2].config);
  tune_with();
  ASSERT_GE(built.size(), 2);
  EXPECT_EQ(built[0], candidates[2].config);
  EXPECT_EQ(built[1], candidates[0].config);
  EXPECT_NE(choice_of(task()).value().kernel_hash, records[0].kernel_hash);
}

TEST_F(Tuner, TriesTheNearestProblemsChoiceRightAfterTheFallback) {
  const Config unlikely = workloads[0].candidates.back().config;
  for (const int64_t channels : {16, 128}) {
    Network net;
    const TaskGraph other = to_tasks(
        net.finish({net.relu(net.conv(net.input({1, 8, 12, 12}), 32 + channels, 3))}), target);
    const Config& config = channels == 16 ? unlikely : workloads[0].candidates[1].config;
    open_log().append({make_record({.seconds = 1, .timing = Timing::Measured}, RecordKind::Choice,
                                   target, other.tasks.at(0), config)});
  }
  EXPECT_EQ(select_configs(workloads, target, open_log(), {}, console).at(0).origin,
            runtime::ConfigOrigin::Fallback);
  // No other candidate then looks as if it could win.
  for (Candidate& candidate : std::span(workloads[0].candidates).subspan(1))
    candidate.estimated_seconds *= 10;
  tune_with();
  EXPECT_EQ(built.at(1), unlikely);
}

TEST_F(Tuner, ATaskWithNothingToTuneIsSelectedToo) {
  Network net;
  const ValueId x = net.input({2, 5, 3});
  program = to_tasks(net.finish({net.b.scan(x, 1, Combiner::Sum)}), target);
  const std::vector<Selection> selections =
      select_configs(find_workloads(program, target, 1), target, open_log(), {}, console);
  EXPECT_EQ(selections.at(0).origin, runtime::ConfigOrigin::Fixed);
}

TEST_F(Tuner, TheFinalRoundTakesBackAChoiceThatIsSlowerInTheWholeModel) {
  // One sum at a time, each waiting for the last: several times slower than any candidate.
  const Config slow{"direct_conv",
                    {{"pixels", 1}, {"vectors", 1}, {"chunk_rows", 1}, {"prefetch", 1}}};
  TuningLog log = open_log();
  log.append({make_record({.seconds = 1e-9, .timing = Timing::Measured}, RecordKind::Choice, target,
                          task(), slow)});
  ASSERT_EQ(choice_of(task())->config, slow);
  const std::vector<ModelVariant> variants{{program}};
  Device local(address_of("local"));
  run_final_round({variants, workloads, target, 1, 1.0}, local, log, console);
  EXPECT_EQ(choice_of(task())->config, workloads.at(0).fallback().config);
  EXPECT_THAT(messages.str(), AllOf(HasSubstr("no config has beaten"), Not(HasSubstr("ms tuned"))));
}

TEST_F(Tuner, TheFinalRoundTimesWholeRunsAfterItsChoicesAreMade) {
  // The fallback is now the slow config, so the log's choice stays.
  const Config fast = workloads.at(0).fallback().config;
  const Config slow{"direct_conv",
                    {{"pixels", 1}, {"vectors", 1}, {"chunk_rows", 1}, {"prefetch", 1}}};
  workloads[0].candidates.insert(workloads[0].candidates.begin(), {slow, 1});
  TuningLog log = open_log();
  log.append({make_record({.threads = 1, .seconds = 1e-9, .timing = Timing::Measured},
                          RecordKind::Choice, target, task(), fast)});
  const std::vector<ModelVariant> variants{{program}};
  {
    Device tapped(address_of("exec:" + to_shell_line({"tee", workspace / "requests"}) + " | " +
                             to_shell_word(BUILD_FOLDER "/bin/onnxc-runner")));
    run_final_round({variants, workloads, target, 1, 1.0}, tapped, log, console);
  }
  EXPECT_THAT(messages.str(),
              testing::ContainsRegex("takes [0-9.]+ ms tuned and [0-9.]+ ms untuned"));

  const Descriptor requests(open((workspace / "requests").c_str(), O_RDONLY | O_CLOEXEC));
  runtime::Channel channel(requests.get(), requests.get());
  std::vector<runtime::Handle> timed_afresh;
  while (timed_afresh.size() < 6) {
    const runtime::Frame frame = channel.receive(runtime::kNoDeadline);
    const runtime::Request request = runtime::decode_request(frame);
    if (const auto* time = std::get_if<runtime::TimeRequest>(&request))
      timed_afresh.push_back(time->handle);
    EXPECT_TRUE(timed_afresh.empty() || !std::holds_alternative<runtime::ProfileRequest>(request));
  }
  EXPECT_THAT(timed_afresh, testing::ElementsAre(1, 2, 1, 2, 1, 2));
}

TEST_F(Tuner, SaysWhenTheTimeAllowedHardlyAnyAlternatives) {
  TuningLog log = open_log();
  const auto build = [&](const Task& test_task, std::span<const Config> configs) {
    return build_task_artifact(test_task, configs, target);
  };
  tune(workloads, target, devices,
       {.build = build, .run_smoke_test = [](Device&) {}, .budget_seconds = 1e-9}, log, console);
  EXPECT_THAT(messages.str(),
              HasSubstr("hardly any alternatives to the untuned configs: 0 for 1 task"));
  messages.str("");
  tune_with();
  EXPECT_THAT(messages.str(), Not(HasSubstr("hardly")));
}

TEST_F(Tuner, WinogradsLargestTilesPassTheirTrialsHoweverLongTheSums) {
  for (const int64_t channels : {192, 1024}) {
    Network net;
    const ValueId image = net.conv(net.input({1, 8, 6, 36}), channels, 1);
    program = to_tasks(net.finish({net.relu(net.conv(image, 64, {{1}, {7, 1, 1, 3}}))}), target);
    workloads = {find_workloads(program, target, 1).back()};
    const auto width_of = [](const Candidate& candidate) {
      return candidate.config.template_name == "winograd_conv" ? candidate.config.knobs.at("width")
                                                               : 0;
    };
    const auto [direct, widest] = std::ranges::minmax(workloads[0].candidates, {}, width_of);
    workloads[0].candidates = {widest, direct};
    EXPECT_EQ(width_of(workloads[0].fallback()), channels == 192 ? 6 : 4);
    tune_with();
    EXPECT_THAT(built, testing::Contains(widest.config));
  }
  EXPECT_THAT(logged(RecordKind::Failure), testing::IsEmpty());
}

}  // namespace
}  // namespace onnxc::test
