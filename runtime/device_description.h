#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onnxc::runtime {

/// What a device says of itself. Numbers that it does not know are 0.
struct DeviceDescription {
  std::string architecture;           ///< "x86-64", "aarch64" or "armv7".
  std::vector<std::string> features;  ///< As LLVM spells them.
  std::string cpu_name;               ///< For people to read; may be empty.
  uint32_t midr_implementer = 0;      ///< Of the big cores on ARM, such as 0x41 for Arm.
  uint32_t midr_part = 0;             ///< Such as 0xd08 for a Cortex-A72.
  uint32_t default_threads = 1;
  uint64_t l1d_bytes = 0;
  uint64_t l2_bytes = 0;
  bool emulated = false;  ///< If so, its times say nothing about real hardware.
};

/// What an NVIDIA GPU's driver says of it.
struct CudaDescription {
  std::string name;
  uint32_t compute_major = 0;  ///< With the minor, the compute capability: 6 and 2 for sm_62.
  uint32_t compute_minor = 0;
  uint32_t multiprocessors = 0;  ///< A Jetson's power mode can lower this.
  uint32_t clock_khz = 0;
  uint32_t driver_version = 0;  ///< The newest CUDA that the driver supports: 10020 for 10.2.
  uint64_t memory_bytes = 0;
  bool simulated = false;  ///< If so, its times say nothing about real hardware.
};

}  // namespace onnxc::runtime
