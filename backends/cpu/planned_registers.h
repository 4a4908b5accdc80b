#pragma once

// A template that leaves its stages' tiles to the cost model has the registers that it plans for as
// a knob. So a tuner can still make up for a target that states too few or too many.

#include <algorithm>

#include "backends/kernel_template.h"

namespace onnxc::cpu {

constexpr KnobLimits kPlannedRegisters{"registers", 8, 64};

inline int64_t planned_registers(const Target& target) {
  return std::clamp<int64_t>(target.vector_registers, kPlannedRegisters.min, kPlannedRegisters.max);
}

inline Target with_registers(Target target, int64_t registers) {
  target.vector_registers = static_cast<int>(registers);
  return target;
}

}  // namespace onnxc::cpu
