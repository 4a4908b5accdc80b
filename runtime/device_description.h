#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onnxc::runtime {

/// Cores of one kind and one top speed.
struct CoreCluster {
  uint32_t cores = 0;
  uint32_t midr_part = 0;
  uint32_t max_khz = 0;
  bool big = false;  ///< Whether the thread pool uses them by default.
};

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
  /// The folder under boards/ with this kind of runner: the architecture, or "armv7-softfp".
  std::string runner_build;
  std::string runner_release;         ///< Such as "0.1.0".
  std::vector<CoreCluster> clusters;  ///< Of the cores in the affinity mask, big ones first.
  uint64_t memory_bytes = 0;
  uint64_t free_memory_bytes = 0;  ///< Including caches that the system can give up.
  std::string kernel_version;      ///< Such as "4.9.337-tegra".
  std::string glibc_version;       ///< Such as "2.27"; empty for another C library.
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

/// What an OpenCL driver says of a device. Numbers that it does not know are 0.
struct OpenClDescription {
  std::string name;  ///< Such as "Mali-T860". Two devices may share it.
  std::string vendor;
  std::string platform;
  std::string version;  ///< In full: a Mali driver's release shows only here.
  std::string driver_version;
  bool is_gpu = false;
  uint32_t compute_units = 0;
  uint32_t clock_khz = 0;
  uint32_t max_work_group_size = 0;  ///< In one dimension. A kernel may be granted less.
  uint64_t local_memory_bytes = 0;
  bool dedicated_local_memory = false;  ///< If not, it is ordinary memory, as on a Mali.
  uint64_t memory_bytes = 0;
  uint64_t max_allocation_bytes = 0;
  uint64_t cache_bytes = 0;
  uint32_t float_vector_width = 0;  ///< The preferred one.
  std::vector<std::string> extensions;
  bool simulated = false;  ///< If so, its times say nothing about real hardware.
};

}  // namespace onnxc::runtime
