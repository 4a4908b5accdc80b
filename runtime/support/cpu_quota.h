#pragma once

#include <cstdint>
#include <string>

namespace onnxc::runtime {

inline constexpr uint64_t kNoCpuQuota = UINT64_MAX;

/// Returns how many CPUs' worth of time Linux grants this process, rounded up: the tightest quota
/// of its cgroup and of those above it, in version 1 or 2. This is what `docker run --cpus` and a
/// Kubernetes limit set. `process_folder` holds the files `cgroup` and `mountinfo`.
uint64_t cpu_quota(const std::string& process_folder = "/proc/self");

}  // namespace onnxc::runtime
