#pragma once

#include <vector>

#include "tuner/workload.h"

namespace onnxc {

/// Winograd's method makes weights larger, and boards are small. This deals `budget_bytes` of such
/// growth to the workloads, where the estimates say that it saves most time, and drops the
/// candidates that want more than their share. Whichever of the rest are taken then fit together.
void share_weight_budget(std::vector<Workload>& workloads, int64_t budget_bytes);

/// By how many bytes all of the workload's weights grow with this config.
int64_t extra_weight_bytes(const Workload& workload, const Config& config, const Target& target);

}  // namespace onnxc
