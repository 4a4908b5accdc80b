#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/type.h"

namespace onnxc {

/// What the compiler knows of a device. Targets are data: see backends/targets.json.
struct Target {
  std::string kind;   ///< "x86-64", "aarch64" or "armv7".
  std::string model;  ///< "x86-64-v3", "cortex-a72".

  /// The instructions that may be used beyond the kind's baseline, in LLVM's spelling. A device
  /// must offer all of them.
  std::vector<std::string> features;
  /// LLVM's name of the core to schedule instructions for. It enables no instruction.
  std::string schedule_for = "generic";

  int vector_bytes = 16;
  int vector_registers = 16;
  /// Whether a multiply-add can take one factor from a lane of a register, as on aarch64.
  bool multiplies_by_lane = false;
  /// Of whole vectors.
  double multiply_adds_per_cycle = 1;
  double loads_per_cycle = 1;
  /// In cycles.
  int multiply_add_latency = 4;

  /// Data caches as one core sees them.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  /// The threads that a run uses by default.
  int cores = 1;
  double gigahertz = 1;

  std::string name() const { return kind + ":" + model; }
  int lanes(ElementType type) const { return vector_bytes / byte_size(type); }
  /// The layout of tensors between convolutions: one vector of channels at a time.
  Layout blocked_layout(ElementType type) const { return {lanes(type)}; }
};

}  // namespace onnxc
