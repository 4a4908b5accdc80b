#include "tuner/task_bench.h"

#include <algorithm>
#include <array>

namespace onnxc {
namespace {

constexpr double kSecondsInTurn = 0.003;
constexpr uint32_t kFewestRunsInTurn = 2;
constexpr int kMostRunsInTurn = 200;

/// A candidate loses if, after `turns`, the median of its time over the incumbent's is above
/// `highest_ratio`. A clear loser thus costs one turn, and a winner must hold up for seven.
struct EarlyExitThreshold {
  size_t turns;
  double highest_ratio;
};
constexpr std::array<EarlyExitThreshold, 3> kEarlyExitThresholds{{{1, 1.12}, {3, 1.0}, {7, 0.992}}};

/// The sizes of the inputs tell their shapes unless the task has open sizes.
std::vector<runtime::Dimensions> input_shapes(const TestProblem& problem) {
  std::vector<runtime::Dimensions> shapes;
  if (problem.is_open())
    for (const Tensor& input : problem.inputs()) shapes.push_back(input.shape());
  return shapes;
}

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
  // The time-out suits the slowest kernels, and few of a batch's variants are such kernels. So each
  // further variant adds only a quarter of it.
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

std::vector<runtime::BlobId> TaskBench::store_inputs(const TestProblem& problem) {
  std::vector<runtime::BlobId> blobs;
  for (const Tensor& input : problem.inputs())
    blobs.push_back(device_.store({input.bytes().data(), input.bytes().size()}));
  return blobs;
}

void TaskBench::check_output(const BuiltCandidate& candidate) { check_output(candidate, problem_); }

void TaskBench::check_other_sizes(const BuiltCandidate& candidate) {
  if (!other_sizes_) other_sizes_ = problem_.at_other_sizes();
  for (const TestProblem& problem : *other_sizes_) check_output(candidate, problem);
}

void TaskBench::check_output(const BuiltCandidate& candidate, const TestProblem& problem) {
  const runtime::RunRequest request{load(candidate.batch), store_inputs(problem), candidate.variant,
                                    input_shapes(problem)};
  const size_t travelling_bytes =
      device_.address().is_local() ? 0 : problem_.task().result().stored_bytes().typical();
  const runtime::RunReply reply = device_.call(
      request, begin_runs(candidate, 1) + transfer_timeout(travelling_bytes) - transfer_timeout(0));
  if (reply.outputs.size() != problem_.task().outputs.size())
    throw DeviceFailure(FailureCause::WrongOutput, "the runner did not return the task's outputs");
  for (size_t i = 0; i < reply.outputs.size(); ++i)
    if (const auto fault = problem.find_fault(std::as_bytes(std::span(reply.outputs[i])), i))
      throw DeviceFailure(FailureCause::WrongOutput, *fault);
}

double TaskBench::time(const BuiltCandidate& candidate) {
  std::map<uint32_t, double>& simulated_seconds = loaded_[candidate.batch].simulated_seconds;
  if (simulated_seconds.contains(candidate.variant)) return simulated_seconds[candidate.variant];
  const runtime::TimeRequest request{.handle = load(candidate.batch),
                                     .inputs = store_inputs(problem_),
                                     .warmup_runs = is_simulated_ ? 0U : 1U,
                                     .min_runs = is_simulated_ ? 1U : kFewestRunsInTurn,
                                     .max_runs = kMostRunsInTurn,
                                     .seconds = kSecondsInTurn,
                                     .weight_working_set_bytes = settings_.model_weight_bytes,
                                     .kernels_only = true,
                                     .variant = candidate.variant,
                                     .shapes = input_shapes(problem_)};
  const std::vector<uint64_t> runs =
      device_.call(request, begin_runs(candidate, 1 + kFewestRunsInTurn)).run_nanoseconds;
  if (runs.empty()) throw DeviceFailure(FailureCause::Refusal, "the runner returned no times");
  // A clock too coarse for the task must not make it infinitely fast.
  const double seconds = std::max(median({runs.begin(), runs.end()}), 1.0) * 1e-9;
  if (is_simulated_) simulated_seconds[candidate.variant] = seconds;
  return seconds;
}

TaskBench::Result TaskBench::compare(const BuiltCandidate& candidate,
                                     const std::optional<BuiltCandidate>& incumbent) {
  if (!incumbent)
    return {median({time(candidate), time(candidate), time(candidate)}), std::nullopt, true};
  std::vector<double> times;
  std::vector<double> ratios;
  for (const EarlyExitThreshold& threshold : kEarlyExitThresholds) {
    while (times.size() < threshold.turns) {
      const bool incumbent_first = times.size() % 2 == 1;
      const double before = incumbent_first ? time(*incumbent) : 0;
      times.push_back(time(candidate));
      ratios.push_back(times.back() / (incumbent_first ? before : time(*incumbent)));
    }
    if (median(ratios) > threshold.highest_ratio) return {median(times), median(ratios), false};
  }
  return {median(times), median(ratios), true};
}

/// Notes that a loaded candidate is about to run, and returns the time-out in seconds for `runs` of
/// it. The time-out allows for a kernel that is a hundred times slower than usual on a slow board.
double TaskBench::begin_runs(const BuiltCandidate& candidate, int runs) {
  const double slowest_flops_per_second = is_simulated_ ? 5e6 : 5e7;
  const double latency = device_.address().is_local() ? 3 : 10;
  const bool is_first = loaded_[candidate.batch].launched_variants.insert(candidate.variant).second;
  const bool may_compile = is_first && traits_of(settings_.backend).driver_compiles_source;
  return latency + (may_compile ? compile_timeout(settings_.backend) : 0) +
         runs * static_cast<double>(problem_.task().flops()) / slowest_flops_per_second;
}

}  // namespace onnxc
