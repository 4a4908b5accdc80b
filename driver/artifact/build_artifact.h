#pragma once

#include <vector>

#include "driver/artifact/variants.h"
#include "driver/step_log.h"
#include "runtime/format/artifact.h"
#include "tuner/select_configs.h"

namespace onnxc {

/// Runs the second half of the pipeline: lowers each workload with its selected config, plans
/// memory, packs the weights and emits the module. The workloads are those of the variants'
/// `all_tasks`.
runtime::Artifact build_artifact(std::span<const ModelVariant> variants,
                                 const std::vector<Workload>& workloads,
                                 const std::vector<Selection>& selections, const Target& target,
                                 StepLog& steps);

/// Builds the artifact of a single program that comes from no model file.
runtime::Artifact build_artifact(const TaskGraph& program, const std::vector<Workload>& workloads,
                                 const std::vector<Selection>& selections, const Target& target,
                                 StepLog& steps);

/// Builds an artifact that runs one task alone. `program_of` describes its inputs.
runtime::Artifact build_task_artifact(const Task& task, const Config& config, const Target& target);

/// Builds one task in several configs, each as a variant, because some drivers build one large
/// program sooner than many small ones. Variants whose weights are packed alike share them.
runtime::Artifact build_task_artifact(const Task& task, std::span<const Config> configs,
                                      const Target& target);

}  // namespace onnxc
