#pragma once

#include <span>
#include <vector>

#include "driver/artifact/variants.h"
#include "driver/tuning/resolve_target.h"
#include "tuner/workload.h"

namespace onnxc {

/// Does the work of `--tune`: fills the log of `resolved` by measuring on its devices, which it
/// then releases, or by estimates if it has none. The workloads are those of the variants'
/// `all_tasks`. `weight_budget` is the one that the build will select configs within.
void tune_model(std::span<const ModelVariant> variants, std::vector<Workload> workloads,
                int threads, const CompileOptions& options, ResolvedTarget& resolved,
                Console& console, int64_t weight_budget);

}  // namespace onnxc
