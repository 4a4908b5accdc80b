#include "tuner/tuner.h"

#include <chrono>
#include <future>
#include <thread>

#include "tuner/scheduler.h"

namespace onnxc {
namespace {

/// A worker stops after this many failures in a row, as the configs are then hardly at fault.
constexpr int kMostFailuresInARow = 8;
/// A lost device is given up when it fails the smoke test this many times, a second apart.
constexpr int kChancesToRecover = 3;

/// Takes configs from the scheduler, and builds, checks and times them on one device.
class DeviceWorker {
 public:
  DeviceWorker(Device& device, Scheduler& scheduler, const TuningSettings& settings,
               Backend backend, std::mutex& compiler)
      : device_(device),
        scheduler_(scheduler),
        settings_(settings),
        backend_(backend),
        compiler_(compiler) {}

  void work() {
    std::optional<Order> next;
    while (next || (next = order(scheduler_.take()))) {
      auto [assignment, built] = *std::exchange(next, std::nullopt);
      scheduler_.begin(assignment);
      const BenchSettings bench_settings{backend_, settings_.threads, settings_.model_weight_bytes};
      TaskBench& bench =
          benches_
              .try_emplace(assignment.job, assignment.job->test_problem(), device_, bench_settings)
              .first->second;
      if (settings_.builds_ahead) next = order(scheduler_.take_if_ready());
      try_configs(assignment, bench, assignment.configs, std::move(built));
      scheduler_.give_back(assignment);
      tidy_up(assignment, bench);
      throw_if_interrupted();
      if (const std::optional<std::string> reason = reason_to_give_up()) {
        if (next) scheduler_.give_back(next->assignment);
        return scheduler_.drop_device(device_.address(), *reason);
      }
    }
  }

 private:
  /// An order is an assignment whose batch is being built, or will be when it is asked for.
  struct Order {
    Scheduler::Assignment assignment;
    std::future<Batch> built;
  };

  std::optional<Order> order(std::optional<Scheduler::Assignment> assignment) {
    if (!assignment) return std::nullopt;
    std::future<Batch> built =
        std::async(settings_.builds_ahead ? std::launch::async : std::launch::deferred,
                   [this, &task = assignment->job->test_problem().task(),
                    configs = assignment->configs] { return build(task, configs); });
    return Order{*std::move(assignment), std::move(built)};
  }

  /// A batch that cannot be built or loaded is halved until the config at fault is isolated.
  void try_configs(Scheduler::Assignment& assignment, TaskBench& bench,
                   std::span<const Config> configs, std::future<Batch> built = {}) {
    if (must_pause()) return;
    Batch batch;
    try {
      batch = built.valid() ? built.get() : build(assignment.job->test_problem().task(), configs);
      bench.load(batch);
    } catch (const DeviceFailure& failure) {
      if (configs.size() == 1) return blame(assignment, configs.front(), failure);
      if (failure.cause() != FailureCause::BuildError) is_lost_ = find_fault().has_value();
      try_configs(assignment, bench, configs.first(configs.size() / 2));
      return try_configs(assignment, bench, configs.subspan(configs.size() / 2));
    }
    for (uint32_t variant = 0; variant < configs.size(); ++variant)
      if (variant == 0 || !must_pause())
        run_trial(assignment, bench, {configs[variant], batch, variant});
  }

  Batch build(const Task& task, std::span<const Config> configs) {
    // Builds take turns because LLVM's options are global and linking resets them. That costs
    // little, since one build already uses all cores.
    const std::scoped_lock lock(compiler_);
    try {
      return std::make_shared<const runtime::Artifact>(settings_.build(task, configs));
    } catch (const InternalError& error) {
      throw DeviceFailure(FailureCause::BuildError, error.what());
    }
  }

  void run_trial(Scheduler::Assignment& assignment, TaskBench& bench,
                 const BuiltCandidate& candidate) {
    try {
      bench.check_output(candidate);
      std::optional<BuiltCandidate> baseline;
      TaskBench::Result result;
      do {
        baseline = scheduler_.incumbent_of(assignment);
        result = bench.compare(candidate, baseline);
        if (result.has_won) bench.check_other_sizes(candidate);
      } while (!scheduler_.report_result(assignment, candidate, result, baseline));
      failures_in_a_row_ = 0;
    } catch (const DeviceFailure& failure) {
      blame(assignment, candidate.config, failure);
    }
  }

  /// Reports a failure. It counts against the config only if the runner does not blame the device
  /// and the device still passes the smoke test.
  void blame(Scheduler::Assignment& assignment, const Config& config, DeviceFailure failure) {
    if (failure.cause() != FailureCause::BuildError &&
        failure.cause() != FailureCause::DeviceLost && (failure.blames_device() || find_fault()))
      failure = {FailureCause::DeviceLost, failure.what()};
    is_lost_ = failure.cause() == FailureCause::DeviceLost;
    ++failures_in_a_row_;
    scheduler_.report_failure(assignment, config, failure);
  }

  void tidy_up(const Scheduler::Assignment& assignment, TaskBench& bench) {
    try {
      bench.keep_only(scheduler_.incumbent_of(assignment).value_or(BuiltCandidate()).batch);
    } catch (const DeviceFailure&) {
      is_lost_ = true;
    }
  }

  bool must_pause() {
    return is_lost_ || failures_in_a_row_ >= kMostFailuresInARow || interrupting_signal() != 0 ||
           scheduler_.is_over();
  }

  std::optional<std::string> find_fault() {
    try {
      settings_.run_smoke_test(device_);
      return std::nullopt;
    } catch (const DeviceFailure& failure) {
      return failure.what();
    }
  }

  /// A lost device gets some chances to come back. Meanwhile the other workers take its configs.
  std::optional<std::string> reason_to_give_up() {
    if (failures_in_a_row_ >= kMostFailuresInARow)
      return fmt::format("{} trials in a row failed", failures_in_a_row_);
    for (int chance = 1; is_lost_ && !scheduler_.is_over(); ++chance) {
      std::optional<std::string> fault = find_fault();
      is_lost_ = fault.has_value();
      if (is_lost_ && chance == kChancesToRecover) return fault;
      if (is_lost_) std::this_thread::sleep_for(std::chrono::seconds(1));
    }
    return std::nullopt;
  }

  Device& device_;
  Scheduler& scheduler_;
  const TuningSettings& settings_;
  Backend backend_;
  std::mutex& compiler_;
  std::map<const Job*, TaskBench> benches_;
  bool is_lost_ = false;
  int failures_in_a_row_ = 0;
};

}  // namespace

void tune(const std::vector<Workload>& workloads, const Target& target,
          std::span<Device* const> devices, const TuningSettings& settings, TuningLog& log,
          Console& console) {
  const Device::Processor processor = devices.front()->processor(target.backend());
  const Record conditions{.device = processor.name,
                          .threads = settings.threads,
                          .timing = processor.is_simulated ? Timing::Simulated : Timing::Measured};
  Scheduler scheduler(workloads, target, conditions, devices.size(), settings, log, console);
  scheduler.announce();
  std::mutex compiler;
  const auto work = [&](Device* device) {
    try {
      DeviceWorker(*device, scheduler, settings, target.backend(), compiler).work();
    } catch (...) {
      scheduler.abort(std::current_exception());
    }
  };
  {
    std::vector<std::jthread> others;
    for (Device* device : devices.subspan(1)) others.emplace_back(work, device);
    work(devices.front());
  }
  scheduler.conclude();
}

}  // namespace onnxc
