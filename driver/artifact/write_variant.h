#pragma once

#include <span>

#include "backends/common/lowered_task.h"
#include "driver/artifact/weight_file.h"
#include "driver/step_log.h"
#include "runtime/format/manifest.h"
#include "tuner/select_configs.h"

namespace onnxc {

/// A TaskCode holds the kernels and the config of one task of the program.
struct TaskCode {
  const LoweredTask* lowered = nullptr;
  const Selection* selection = nullptr;
};

/// Plans the program's memory, and writes its launches and the plan that runs them. `codes` has an
/// entry for each of the program's `kernel_tasks`. A program of fixed shapes, with no control node
/// and no state, gets no plan.
runtime::Variant write_variant(const TaskGraph& program, std::span<const TaskCode> codes,
                               const Target& target, WeightFile& weights, StepLog& steps);

}  // namespace onnxc
