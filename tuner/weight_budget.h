#pragma once

#include <vector>

#include "tuner/workload.h"

namespace onnxc {

/// How many times its model's size an artifact may take, unless the user says.
inline constexpr double kDefaultMaxSize = 2.5;

/// Of its constants.
uint64_t weight_bytes(const Graph& graph);

/// By how many bytes the weights of all variants may grow, for each to stay within `max_size`
/// times the `imported_bytes` that they took before the passes.
int64_t weight_budget(const TaskGraph& program, uint64_t imported_bytes, double max_size,
                      size_t variants);

/// How many times its weights the untuned artifact of `program` holds, at the default size.
double untuned_growth(const TaskGraph& program, uint64_t imported_bytes, const Target& target,
                      int threads);

/// The program's workloads, with the candidates that the functions below leave them.
std::vector<Workload> find_workloads_within(int64_t budget_bytes, const TaskGraph& program,
                                            const Target& target, int threads);

/// Winograd's method makes weights larger, and boards are small. This deals `budget_bytes` of such
/// growth to the workloads, where the estimates say that it saves most time, and drops the
/// candidates that want more than their share. Whichever of the rest are taken then fit together.
void share_weight_budget(std::vector<Workload>& workloads, int64_t budget_bytes);

/// By how many bytes all of the workload's weights grow with this config.
int64_t extra_weight_bytes(const Workload& workload, const Config& config, const Target& target);

/// Where workloads read the same weights, as those of a model's variants do, gives the later ones
/// fallbacks that pack them as the first one's does, so that they are stored once. That may cost a
/// tenth of a task's estimated speed.
void pack_shared_weights_alike(std::vector<Workload>& workloads, const Target& target);

}  // namespace onnxc
