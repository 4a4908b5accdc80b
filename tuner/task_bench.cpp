#include "tuner/task_bench.h"

#include <algorithm>
#include <array>
#include <utility>

namespace onnxc {
namespace {

/// A GPU's driver compiles a module as it loads it.
constexpr double kSecondsToCompile = 30;
constexpr double kSecondsInTurn = 0.003;
constexpr int kFewestRunsInTurn = 2;
constexpr int kMostRunsInTurn = 200;
constexpr uint64_t kLargestWorkingSet = 64 << 20;

/// A challenger drops out once its ratio is above the limit for that many turns. So a clear loser
/// costs one turn, and noise must last for seven to crown a wrong winner.
struct Hurdle {
  size_t turns;
  double highest_ratio;
};
constexpr std::array<Hurdle, 3> kHurdles{{{1, 1.12}, {3, 1.0}, {7, 0.992}}};

double median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

TaskBench::Result TaskBench::challenge(const Config& config) {
  Contender challenger = build(config);
  Result result;
  try {
    check_output(challenger);
    result = race(challenger);
  } catch (const DeviceFailure&) {
    unload(challenger);
    throw;
  }
  std::optional<Contender> loser = std::move(challenger);
  if (result.is_new_champion) std::swap(loser, champion_);
  if (loser) unload(*loser);
  return result;
}

TaskBench::Contender TaskBench::build(const Config& config) const {
  try {
    return {settings_.build(problem_.task(), config)};
  } catch (const InternalError& error) {
    throw DeviceFailure(FailureCause::BuildError, error.what());
  }
}

runtime::Handle TaskBench::load(Contender& contender) {
  if (contender.generation == device_.generation()) return contender.handle;
  const runtime::Artifact& artifact = contender.artifact;
  const runtime::BlobId weights = device_.store(artifact.weights);
  const runtime::LoadRequest request{runtime::graph_json(artifact), artifact.module, weights,
                                     static_cast<uint32_t>(settings_.threads)};
  contender.handle =
      device_.call(request, transfer_timeout(artifact.weights.size()) + kSecondsToCompile).handle;
  contender.generation = device_.generation();
  return contender.handle;
}

void TaskBench::unload(Contender& contender) {
  if (std::exchange(contender.generation, std::nullopt) != device_.generation()) return;
  device_.call(runtime::ReleaseRequest{contender.handle}, transfer_timeout(0));
  // The champion's weights stay, since many challengers pack theirs alike.
  if (!champion_ || champion_->artifact.weights != contender.artifact.weights)
    device_.drop(runtime::checksum(contender.artifact.weights));
}

std::vector<runtime::BlobId> TaskBench::store_inputs() {
  std::vector<runtime::BlobId> blobs;
  for (const Tensor& input : problem_.inputs())
    blobs.push_back(device_.store({input.bytes().data(), input.bytes().size()}));
  return blobs;
}

void TaskBench::check_output(Contender& contender) {
  const double timeout = run_timeout(1) +
                         transfer_timeout(problem_.task().result().stored_bytes()) -
                         transfer_timeout(0);
  const runtime::RunReply reply =
      device_.call(runtime::RunRequest{load(contender), store_inputs()}, timeout);
  if (reply.outputs.size() != 1)
    throw DeviceFailure(FailureCause::WrongOutput, "the runner did not return one output");
  if (const auto fault = problem_.find_fault(std::as_bytes(std::span(reply.outputs[0]))))
    throw DeviceFailure(FailureCause::WrongOutput, *fault);
}

double TaskBench::time(Contender& contender) {
  if (contender.simulated_seconds) return *contender.simulated_seconds;
  const runtime::TimeRequest request{
      .handle = load(contender),
      .inputs = store_inputs(),
      .warmup_runs = 1,
      .min_runs = kFewestRunsInTurn,
      .max_runs = kMostRunsInTurn,
      .seconds = kSecondsInTurn,
      .weight_working_set_bytes = std::min(settings_.model_weight_bytes, kLargestWorkingSet),
      .kernels_only = true};
  const std::vector<uint64_t> runs =
      device_.call(request, run_timeout(1 + kFewestRunsInTurn)).run_nanoseconds;
  if (runs.empty()) throw DeviceFailure(FailureCause::Refusal, "the runner returned no times");
  // A clock too coarse for the task must not make it infinitely fast.
  const double seconds = std::max(median({runs.begin(), runs.end()}), 1.0) * 1e-9;
  if (is_simulated_) contender.simulated_seconds = seconds;
  return seconds;
}

TaskBench::Result TaskBench::race(Contender& challenger) {
  if (!champion_) return {median({time(challenger), time(challenger), time(challenger)}), 1, true};
  std::vector<double> times;
  std::vector<double> ratios;
  for (const Hurdle& hurdle : kHurdles) {
    while (times.size() < hurdle.turns) {
      const bool champion_first = times.size() % 2 == 1;
      const double before = champion_first ? time(*champion_) : 0;
      times.push_back(time(challenger));
      ratios.push_back(times.back() / (champion_first ? before : time(*champion_)));
    }
    if (median(ratios) > hurdle.highest_ratio) return {median(times), median(ratios), false};
  }
  return {median(times), median(ratios), true};
}

/// Allows for a kernel that is a hundred times slower than it should be on a slow board.
double TaskBench::run_timeout(int runs) const {
  const double slowest_flops_per_second = is_simulated_ ? 5e6 : 5e7;
  return 3 + runs * static_cast<double>(problem_.task().flops()) / slowest_flops_per_second;
}

}  // namespace onnxc
