#pragma once

#include <vector>

#include "driver/artifact/variants.h"
#include "driver/stage_log.h"
#include "runtime/format/artifact.h"
#include "tuner/select_configs.h"

namespace onnxc {

/// The second half of the pipeline: lowers each workload with its selected config, plans memory,
/// packs the weights and emits the module. The workloads are those of the variants' `all_tasks`.
runtime::Artifact build_artifact(std::span<const ModelVariant> variants,
                                 const std::vector<Workload>& workloads,
                                 const std::vector<Selection>& selections, const Target& target,
                                 StageLog& stages);

/// The same for a program that comes from no model file.
runtime::Artifact build_artifact(const TaskGraph& program, const std::vector<Workload>& workloads,
                                 const std::vector<Selection>& selections, const Target& target,
                                 StageLog& stages);

/// The same for one task alone, whose inputs and output keep their layouts.
runtime::Artifact build_task_artifact(const Task& task, const Config& config, const Target& target);

/// One task in several configs, each a variant, for drivers that build one large program sooner
/// than many small ones. Variants whose weights are packed alike share them.
runtime::Artifact build_task_artifact(const Task& task, std::span<const Config> configs,
                                      const Target& target);

}  // namespace onnxc
