#include "tuner/weight_budget.h"

#include <algorithm>
#include <map>
#include <optional>

#include "backends/templates.h"

namespace onnxc {
namespace {

/// A candidate whose estimate is slower by this factor may still turn out faster in a trial.
constexpr double kDoubtOfEstimates = 1.2;

/// A share is the part of the weight budget that one workload has been given so far.
struct Share {
  /// This maps each amount of growth, in bytes, to the best estimate among the candidates that need
  /// it. Both figures are totals over the workload's tasks.
  std::map<int64_t, double> seconds_by_size;
  int64_t bytes = 0;
  double seconds = 0;
};

Share smallest_share(const Workload& workload) {
  Share share;
  const auto tasks = std::ssize(workload.positions);
  for (const Candidate& candidate : workload.candidates)
    share.seconds_by_size.try_emplace(tasks * candidate.extra_weight_bytes,
                                      static_cast<double>(tasks) * candidate.estimated_seconds);
  std::tie(share.bytes, share.seconds) = *share.seconds_by_size.begin();
  return share;
}

/// Spends the bytes in `left` on larger shares, always where a byte saves most time. The estimate
/// for a larger share is first divided by `hope`, so a value above 1 also admits near misses.
void enlarge(std::vector<Share*>& shares, int64_t& left, double hope) {
  while (true) {
    Share* best = nullptr;
    int64_t best_bytes = 0;
    double best_rate = 0;
    for (Share* share : shares) {
      for (const auto& [bytes, seconds] : share->seconds_by_size) {
        if (bytes <= share->bytes || bytes - share->bytes > left) continue;
        const double rate =
            (share->seconds - seconds / hope) / static_cast<double>(bytes - share->bytes);
        if (rate > best_rate)
          std::tie(best, best_bytes, best_rate) = std::tuple(share, bytes, rate);
      }
    }
    if (best == nullptr) return;
    left -= best_bytes - best->bytes;
    best->bytes = best_bytes;
    best->seconds = std::min(best->seconds, best->seconds_by_size[best_bytes]);
  }
}

/// Returns the address of the task's largest constant, which identifies it, or null if it has none.
const std::byte* weights_of(const Task& task) {
  std::span<const std::byte> largest;
  for (const Port& input : task.body.inputs)
    if (const std::optional<Tensor>& constant = task.body.values[input.value].constant;
        constant && constant->bytes().size() > largest.size())
      largest = constant->bytes();
  return largest.data();
}

/// Finds the size of each constant by its address, since subgraphs may share constants.
void gather_constants(const Graph& graph, std::map<const std::byte*, uint64_t>& constants) {
  for (ValueId value : graph.value_ids())
    if (const std::optional<Tensor>& constant = graph.values[value].constant)
      constants[constant->bytes().data()] = constant->bytes().size();
  for (const Node& node : graph.nodes)
    for (const SharedGraph& subgraph : subgraphs_of(node)) gather_constants(*subgraph, constants);
}

bool packs_alike(const Config& a, const Config& b, const Target& target) {
  const auto stages_pack_alike = [&](const Config& one, const Config& other) {
    return packs_alike(one, other, target);
  };
  return a.template_name == b.template_name &&
         std::ranges::equal(a.stages, b.stages, stages_pack_alike) &&
         std::ranges::all_of(find_template(target, a.template_name)->knobs,
                             [&](const KnobLimits& knob) {
                               const std::string name(knob.name);
                               return !knob.shapes_weights || a.knobs.at(name) == b.knobs.at(name);
                             });
}

}  // namespace

uint64_t weight_bytes(const Graph& graph) {
  std::map<const std::byte*, uint64_t> constants;
  gather_constants(graph, constants);
  uint64_t total = 0;
  for (const auto& [data, bytes] : constants) total += bytes;
  return total;
}

int64_t weight_budget(const TaskGraph& program, uint64_t imported_bytes, double max_size,
                      size_t variants) {
  constexpr double kShareOfWeights = 0.93;  // The rest is for code, graph.json and padding.
  // If the passes have widened the weights, that growth counts against the budget. If they have
  // narrowed them to fp16, the limit is relative to the narrower size.
  const auto held = static_cast<double>(weight_bytes(program.graph));
  const double room = max_size * std::min(held, static_cast<double>(imported_bytes)) - held;
  return static_cast<int64_t>(
      std::clamp(kShareOfWeights * room * static_cast<double>(variants), 0.0, 1e18));
}

double untuned_growth(const TaskGraph& program, uint64_t imported_bytes, const Target& target,
                      int threads) {
  std::vector<Workload> workloads = find_workloads(program, target, threads);
  share_weight_budget(workloads, weight_budget(program, imported_bytes, kDefaultMaxSize, 1));
  int64_t extra_bytes = 0;
  for (const Workload& workload : workloads)
    extra_bytes += extra_weight_bytes(workload, workload.fallback().config, target);
  return 1 + static_cast<double>(extra_bytes) /
                 std::max(static_cast<double>(weight_bytes(program.graph)), 1.0);
}

std::vector<Workload> find_workloads_within(int64_t budget_bytes, const TaskGraph& program,
                                            const Target& target, int threads) {
  std::vector<Workload> workloads = find_workloads(program, target, threads);
  share_weight_budget(workloads, budget_bytes);
  pack_shared_weights_alike(workloads, target);
  return workloads;
}

void share_weight_budget(std::vector<Workload>& workloads, int64_t budget_bytes) {
  std::vector<Share> shares;
  shares.reserve(workloads.size());
  std::vector<Share*> flexible;
  int64_t wanted = 0;
  for (const Workload& workload : workloads) {
    Share& share = shares.emplace_back(smallest_share(workload));
    if (share.seconds_by_size.size() > 1) flexible.push_back(&share);
    wanted += share.seconds_by_size.rbegin()->first;
  }
  if (wanted <= budget_bytes) return;

  enlarge(flexible, budget_bytes, 1);
  enlarge(flexible, budget_bytes, kDoubtOfEstimates);
  for (size_t i = 0; i < workloads.size(); ++i) {
    std::erase_if(workloads[i].candidates, [&](const Candidate& candidate) {
      return candidate.extra_weight_bytes * std::ssize(workloads[i].positions) > shares[i].bytes;
    });
  }
}

void pack_shared_weights_alike(std::vector<Workload>& workloads, const Target& target) {
  constexpr double kSlowestForSharing = 1.1;
  std::map<const std::byte*, Config> first_configs;
  for (Workload& workload : workloads) {
    const auto [first, is_new] =
        first_configs.try_emplace(weights_of(*workload.task), workload.fallback().config);
    if (is_new || first->first == nullptr) continue;
    const auto alike = std::ranges::find_if(
        workload.candidates, [&, &wanted = first->second](const Candidate& candidate) {
          return packs_alike(candidate.config, wanted, target);
        });
    if (alike != workload.candidates.end() &&
        alike->estimated_seconds <= kSlowestForSharing * workload.fallback().estimated_seconds)
      std::rotate(workload.candidates.begin(), alike, alike + 1);
  }
}

int64_t weight_share(const Workload& workload) {
  return std::ssize(workload.positions) *
         std::ranges::max_element(workload.candidates, {}, &Candidate::extra_weight_bytes)
             ->extra_weight_bytes;
}

int64_t extra_weight_bytes(const Workload& workload, const Config& config, const Target& target) {
  return std::ssize(workload.positions) * find_template(target, config.template_name)
                                              ->extra_weight_bytes(*workload.task, target, config);
}

}  // namespace onnxc
