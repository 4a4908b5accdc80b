#include "tuner/task_bench.h"

#include <algorithm>
#include <array>

namespace onnxc {
namespace {

constexpr double kSecondsInTurn = 0.003;
constexpr uint32_t kFewestRunsInTurn = 2;
constexpr int kMostRunsInTurn = 200;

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

TaskBench::TaskBench(const TestProblem& problem, Device& device, const BenchSettings& settings)
    : problem_(problem),
      device_(device),
      settings_(settings),
      is_simulated_(device.processor(settings.backend).is_simulated) {}

runtime::Handle TaskBench::load(const Batch& batch) {
  Loaded& loaded = loaded_[batch];
  if (loaded.generation == device_.generation()) return loaded.handle;
  const runtime::LoadRequest request{runtime::graph_json(*batch), batch->module,
                                     device_.store(batch->weights),
                                     static_cast<uint32_t>(settings_.threads)};
  // Few of a batch's variants will be among the slowest to compile.
  const double compiles = 0.75 + 0.25 * static_cast<double>(batch->manifest.variants.size());
  loaded.handle = device_
                      .call(request, transfer_timeout(batch->module.size()) +
                                         compiles * compile_timeout(settings_.backend))
                      .handle;
  loaded.generation = device_.generation();
  loaded.launched_variants.clear();
  return loaded.handle;
}

void TaskBench::keep_only(const Batch& batch) {
  std::vector<runtime::Handle> handles;
  for (const auto& [other, loaded] : loaded_)
    if (other != batch && loaded.generation == device_.generation())
      handles.push_back(loaded.handle);
  std::erase_if(loaded_, [&](const auto& entry) { return entry.first != batch; });
  for (const runtime::Handle handle : handles)
    device_.call(runtime::ReleaseRequest{handle}, transfer_timeout(0));
  device_.trim_blobs();
}

std::vector<runtime::BlobId> TaskBench::store_inputs() {
  std::vector<runtime::BlobId> blobs;
  for (const Tensor& input : problem_.inputs())
    blobs.push_back(device_.store({input.bytes().data(), input.bytes().size()}));
  return blobs;
}

void TaskBench::check_output(const Contender& contender) {
  const runtime::RunRequest request{load(contender.batch), store_inputs(), contender.variant};
  const size_t travelling_bytes =
      device_.address().is_local() ? 0 : problem_.task().result().stored_bytes();
  const runtime::RunReply reply = device_.call(
      request, begin_runs(contender, 1) + transfer_timeout(travelling_bytes) - transfer_timeout(0));
  if (reply.outputs.size() != 1)
    throw DeviceFailure(FailureCause::WrongOutput, "the runner did not return one output");
  if (const auto fault = problem_.find_fault(std::as_bytes(std::span(reply.outputs[0]))))
    throw DeviceFailure(FailureCause::WrongOutput, *fault);
}

double TaskBench::time(const Contender& contender) {
  std::map<uint32_t, double>& simulated_seconds = loaded_[contender.batch].simulated_seconds;
  if (simulated_seconds.contains(contender.variant)) return simulated_seconds[contender.variant];
  const runtime::TimeRequest request{.handle = load(contender.batch),
                                     .inputs = store_inputs(),
                                     .warmup_runs = is_simulated_ ? 0U : 1U,
                                     .min_runs = is_simulated_ ? 1U : kFewestRunsInTurn,
                                     .max_runs = kMostRunsInTurn,
                                     .seconds = kSecondsInTurn,
                                     .weight_working_set_bytes = settings_.model_weight_bytes,
                                     .kernels_only = true,
                                     .variant = contender.variant};
  const std::vector<uint64_t> runs =
      device_.call(request, begin_runs(contender, 1 + kFewestRunsInTurn)).run_nanoseconds;
  if (runs.empty()) throw DeviceFailure(FailureCause::Refusal, "the runner returned no times");
  // A clock too coarse for the task must not make it infinitely fast.
  const double seconds = std::max(median({runs.begin(), runs.end()}), 1.0) * 1e-9;
  if (is_simulated_) simulated_seconds[contender.variant] = seconds;
  return seconds;
}

TaskBench::Result TaskBench::race(const Contender& challenger,
                                  const std::optional<Contender>& champion) {
  if (!champion)
    return {median({time(challenger), time(challenger), time(challenger)}), std::nullopt, true};
  std::vector<double> times;
  std::vector<double> ratios;
  for (const Hurdle& hurdle : kHurdles) {
    while (times.size() < hurdle.turns) {
      const bool champion_first = times.size() % 2 == 1;
      const double before = champion_first ? time(*champion) : 0;
      times.push_back(time(challenger));
      ratios.push_back(times.back() / (champion_first ? before : time(*champion)));
    }
    if (median(ratios) > hurdle.highest_ratio) return {median(times), median(ratios), false};
  }
  return {median(times), median(ratios), true};
}

/// Returns how long that many runs of a loaded contender may take. It allows for a kernel that is a
/// hundred times slower than it should be on a slow board.
double TaskBench::begin_runs(const Contender& contender, int runs) {
  const double slowest_flops_per_second = is_simulated_ ? 5e6 : 5e7;
  const double latency = device_.address().is_local() ? 3 : 10;
  const bool is_first = loaded_[contender.batch].launched_variants.insert(contender.variant).second;
  const bool may_compile = is_first && traits_of(settings_.backend).driver_compiles_source;
  return latency + (may_compile ? compile_timeout(settings_.backend) : 0) +
         runs * static_cast<double>(problem_.task().flops()) / slowest_flops_per_second;
}

}  // namespace onnxc
