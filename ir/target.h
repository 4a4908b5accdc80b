#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/type.h"

namespace onnxc {

/// What runs a target's module.
enum class Backend { Cpu, Cuda, OpenCl };

/// The bytes that one instruction multiplies by four of Int8 and adds to a lane of Int32.
enum class ByteDot { None, OfInt8, OfUInt8 };

/// What a GPU has beyond the fields of Target, where a core is a streaming multiprocessor or an
/// OpenCL compute unit. Registers are counted in 32 bits.
struct Gpu {
  // CUDA only.
  int compute_capability = 52;  ///< 62 for sm_62.
  int ptx_version = 60;  ///< 60 for PTX 6.0: the oldest that serves, so that old drivers take it.

  int64_t registers_per_thread = 255;
  int64_t registers_per_block = 65536;
  int64_t registers_per_core = 65536;
  /// If not, shared memory is ordinary cached memory, and staging through it gains nothing.
  bool has_shared_memory = true;
  int64_t shared_bytes_per_block = 48 << 10;
  int64_t shared_bytes_per_core = 64 << 10;
  int64_t threads_per_block = 1024;
  int64_t threads_per_core = 2048;
  int64_t blocks_per_core = 32;
  /// The threads that run in step. Only costs depend on it, never results.
  int warp_size = 32;
  int multiply_adds_per_core = 128;  ///< Of float32, in each cycle.
  int load_bytes_per_core = 64;      ///< From the nearest cache, in each cycle.
  double gigabytes_per_second = 100;
  double launch_microseconds = 2;
};

/// What the compiler knows of a device. Targets are data: see backends/targets.json.
struct Target {
  std::string kind;   ///< "x86-64", "aarch64", "armv7", "cuda", "opencl" or "mali".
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
  /// Whether loads go on beside multiply-adds. On a Cortex-A53 each holds up the other.
  bool overlaps_loads = true;
  /// In cycles.
  int multiply_add_latency = 4;

  /// Data caches as one core sees them.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  /// On a CPU, the threads that a run uses by default.
  int cores = 1;
  double gigahertz = 1;

  std::optional<Gpu> gpu;

  Backend backend() const {
    if (!gpu) return Backend::Cpu;
    return kind == "cuda" ? Backend::Cuda : Backend::OpenCl;
  }
  bool has(std::string_view feature) const;
  /// Whether arithmetic on Float16 is faster than on Float32.
  bool computes_halves() const;
  ByteDot byte_dot() const;
  std::string name() const { return kind + ":" + model; }
  int lanes(ElementType type) const { return vector_bytes / byte_size(type); }
  /// What kernels may assume of a buffer's address, in bytes. A GPU's vector accesses must be
  /// aligned.
  int64_t buffer_alignment() const { return gpu ? vector_bytes : 1; }
  /// The layout of tensors between convolutions of `type`: as many channels at a time as one
  /// vector of their arithmetic has. A graph has one such layout, for tensors of all types.
  Layout blocked_layout(ElementType type) const;
};

}  // namespace onnxc
