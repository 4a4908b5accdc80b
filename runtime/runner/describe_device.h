#pragma once

#include "runtime/cpu/cpu_features.h"
#include "runtime/cpu/topology.h"
#include "runtime/device_description.h"

namespace onnxc::runtime {

/// This names the runner's folder under boards/: see `DeviceDescription::runner_build`.
#if defined(__arm__) && !defined(__ARM_PCS_VFP)
inline constexpr const char* kRunnerBuild = "armv7-softfp";
#else
inline constexpr const char* kRunnerBuild = kArchitecture;
#endif

/// Describes the CPU that this process runs on, as seen through its affinity mask.
DeviceDescription describe_device();

/// Groups `cpus` by the text of /proc/cpuinfo and the files in `cpu_folder`, big and fast ones
/// first.
std::vector<CoreCluster> find_clusters(const CpuList& cpus, const std::string& cpuinfo,
                                       const std::string& cpu_folder);

}  // namespace onnxc::runtime
