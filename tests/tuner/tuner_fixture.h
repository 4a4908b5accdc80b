#pragma once

// A tuning run on this machine, whose candidates can be given faults.

#include <gmock/gmock.h>

#include <sstream>

#include "backends/module.h"
#include "driver/artifact/build_artifact.h"
#include "driver/tuning/smoke_test.h"
#include "ir/kernel_builder.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/shell.h"
#include "tuner/job.h"
#include "tuner/tuner.h"

namespace onnxc::test {

enum class Fault { None, WritesNothing, Crashes, Hangs, FailsToBuild };

/// A real module, whose one kernel has the fault.
inline runtime::Bytes faulty_module(const std::string& name, Fault fault, const Target& target) {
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
  Tuner() { find_tasks(); }

  void find_tasks() {
    Network net;
    program = to_tasks(net.finish({net.relu(net.conv(net.input({1, 8, 12, 12}), 32, 3))}), target);
    workloads = find_workloads(program, target, 1);
  }

  TuningLog open_log() { return {workspace / "log.jsonl", console}; }
  const Task& task() const { return program.tasks.at(0); }

  runtime::Artifact build_with(Fault fault, const Task& test_task, const Config& config) const {
    if (fault == Fault::FailsToBuild) throw InternalError("no such luck");
    runtime::Artifact artifact = build_task_artifact(test_task, config, target);
    if (fault == Fault::None) return artifact;
    // The last launch is the one that has the output as its first argument and writes it.
    std::vector<runtime::Launch>& launches = artifact.manifest.variants[0].launches;
    launches.erase(launches.begin(), launches.end() - 1);
    artifact.module = faulty_module(launches[0].kernel, fault, target);
    return artifact;
  }

  void tune_by(const decltype(TuningSettings::build)& build) {
    const SmokeTest smoke_test(target);
    const auto run_smoke_test = [&](Device& tested) {
      if (is_device_broken) throw DeviceFailure(FailureCause::Refusal, "the driver is gone");
      smoke_test.run_on(tested);
    };
    TuningLog log = open_log();
    tune(workloads, target, devices,
         {.build = build,
          .run_smoke_test = run_smoke_test,
          .budget_seconds = 600,
          .tries_neighbours = tries_neighbours,
          .builds_ahead = builds_ahead},
         log, console);
  }

  /// Tunes to the end. Trial `i` gets the fault `fault_of(i)`.
  void tune_with(const std::function<Fault(size_t)>& fault_of = [](size_t) {
    return Fault::None;
  }) {
    built.clear();
    tune_by([&](const Task& test_task, std::span<const Config> configs) {
      built.push_back(configs.front());
      return build_with(fault_of(built.size() - 1), test_task, configs.front());
    });
  }

  Record record_of(size_t candidate, Timing timing, int threads,
                   RecordKind kind = RecordKind::Choice) const {
    return make_record({.device = "cpu", .threads = threads, .seconds = 1e-3, .timing = timing},
                       kind, target, task(), workloads[0].candidates.at(candidate).config);
  }

  std::optional<Record> choice_of(const Task& of, int threads = 1) {
    const TuningLog log = open_log();
    const TaskHistory history(log, target, of);
    const Record* choice = history.choice(threads);
    return choice == nullptr ? std::nullopt : std::optional(*choice);
  }

  /// Returns a record of this machine, for which a tuning run on it would look.
  Record local_record(size_t candidate, RecordKind kind) {
    Record record = record_of(candidate, Timing::Measured, 1, kind);
    record.device = device.description().cpu_name;
    return record;
  }

  std::vector<Record> logged(RecordKind kind) {
    std::vector<Record> records = open_log().records();
    std::erase_if(records, [&](const Record& record) { return record.kind != kind; });
    return records;
  }

  Workspace workspace;
  std::ostringstream messages;
  Console console{messages};
  Target target = find_preset("x86-64", "")->target;
  Device device{address_of("local")};
  std::vector<Device*> devices{&device};
  bool is_device_broken = false;
  bool tries_neighbours = false;
  bool builds_ahead = false;
  TaskGraph program;
  std::vector<Workload> workloads;
  std::vector<Config> built;
};

}  // namespace onnxc::test
