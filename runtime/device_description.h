#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onnxc::runtime {

/// A cluster is a group of cores of one kind and one top speed.
struct CoreCluster {
  uint32_t cores = 0;
  uint32_t midr_part = 0;
  uint32_t max_khz = 0;
  bool big = false;  ///< The thread pool uses big cores by default.
};

/// A runner describes its machine this way. Numbers that it does not know are 0.
struct DeviceDescription {
  std::string architecture;           ///< This is "x86-64", "aarch64" or "armv7".
  std::vector<std::string> features;  ///< The CPU's features are spelled as LLVM does.
  std::string cpu_name;               ///< The name is for people to read, and may be empty.
  /// On ARM, the big cores' maker has this code, such as 0x41 for Arm.
  uint32_t midr_implementer = 0;
  /// The big cores have this part number, such as 0xd08 for a Cortex-A72.
  uint32_t midr_part = 0;
  uint32_t default_threads = 1;
  uint64_t l1d_bytes = 0;
  uint64_t l2_bytes = 0;
  bool emulated = false;  ///< An emulator's times say nothing about real hardware.
  /// This kind of runner lies in this folder under boards/: the architecture, or "armv7-softfp".
  std::string runner_build;
  std::vector<CoreCluster> clusters;  ///< These cover the affinity mask, with the big cores first.
  uint64_t memory_bytes = 0;
  uint64_t free_memory_bytes = 0;  ///< This includes caches that the system can give up.
  std::string kernel_version;      ///< Linux reports a version such as "4.9.337-tegra".
  /// This is a version such as "2.27", or empty for another C library.
  std::string glibc_version;
};

/// NVIDIA's driver describes a GPU this way.
struct CudaDescription {
  std::string name;
  uint32_t compute_major = 0;  ///< The compute capability sm_62 has the major 6 and the minor 2.
  uint32_t compute_minor = 0;
  uint32_t multiprocessors = 0;  ///< A Jetson's power mode can lower this.
  uint32_t clock_khz = 0;
  uint32_t driver_version = 0;  ///< The driver supports CUDA up to this version: 10020 is 10.2.
  uint64_t memory_bytes = 0;
  bool simulated = false;  ///< A simulator's times say nothing about real hardware.
};

/// An OpenCL driver describes a device this way. Numbers that it does not know are 0.
struct OpenClDescription {
  std::string name;  ///< Two devices may share a name, such as "Mali-T860".
  std::string vendor;
  std::string platform;
  /// The version is kept in full, since a Mali driver's release shows only here.
  std::string version;
  std::string driver_version;
  bool is_gpu = false;
  uint32_t compute_units = 0;
  uint32_t clock_khz = 0;
  /// The limit is for one dimension. A kernel may be granted less.
  uint32_t max_work_group_size = 0;
  uint64_t local_memory_bytes = 0;
  /// If this is false, local memory is ordinary memory, as on a Mali.
  bool dedicated_local_memory = false;
  uint64_t memory_bytes = 0;
  uint64_t max_allocation_bytes = 0;
  uint64_t cache_bytes = 0;
  uint32_t float_vector_width = 0;  ///< The driver prefers float vectors of this width.
  std::vector<std::string> extensions;
  bool simulated = false;  ///< A simulator's times say nothing about real hardware.
};

}  // namespace onnxc::runtime
