#pragma once

#include <vector>

#include "tuner/workload.h"

namespace onnxc {

/// An artifact may be this many times as large as its model, unless --max-size says otherwise.
inline constexpr double kDefaultMaxSize = 2.5;

/// Returns the total size of the graph's constants.
uint64_t weight_bytes(const Graph& graph);

/// Returns the bytes by which the weights of all variants together may grow. Each variant then
/// stays within `max_size` times `imported_bytes`, which is the weights' size before the passes.
int64_t weight_budget(const TaskGraph& program, uint64_t imported_bytes, double max_size,
                      size_t variants);

/// Returns the factor by which the fallback configs enlarge the weights under the default budget.
double untuned_growth(const TaskGraph& program, uint64_t imported_bytes, const Target& target,
                      int threads);

/// Finds the program's workloads, then applies `share_weight_budget` and
/// `pack_shared_weights_alike`.
std::vector<Workload> find_workloads_within(int64_t budget_bytes, const TaskGraph& program,
                                            const Target& target, int threads);

/// Winograd's method makes weights larger, and boards are small. This deals `budget_bytes` of such
/// growth to the workloads, where the estimates say that it saves most time, and drops the
/// candidates that want more than their share. Any selection from the remaining candidates then
/// fits.
void share_weight_budget(std::vector<Workload>& workloads, int64_t budget_bytes);

/// Returns the bytes of growth that `share_weight_budget` has left to all the workload's tasks.
int64_t weight_share(const Workload& workload);

/// Returns the bytes by which this config enlarges the weights of all the workload's tasks.
int64_t extra_weight_bytes(const Workload& workload, const Config& config, const Target& target);

/// The variants of a model have workloads that read the same weights. This gives the later
/// workloads fallbacks that pack those weights as the first one does, so that the artifact stores
/// them once. It accepts a fallback whose estimate is up to a tenth slower for that.
void pack_shared_weights_alike(std::vector<Workload>& workloads, const Target& target);

}  // namespace onnxc
