#pragma once

#include <cstdint>
#include <string>

namespace onnxc::runtime {

struct MemoryLimits {
  uint64_t total = UINT64_MAX;      ///< The process can never hold more bytes than this.
  uint64_t available = UINT64_MAX;  ///< It can get about this many more now.
};

/// Returns the host's memory with its swap, within the limits of the process's cgroups. Linux
/// grants larger allocations too, and then ends the process when it touches them.
MemoryLimits host_memory_limits(const std::string& proc_folder = "/proc");

}  // namespace onnxc::runtime
