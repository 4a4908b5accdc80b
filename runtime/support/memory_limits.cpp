#include "runtime/support/memory_limits.h"

#include <algorithm>

#include "runtime/support/cgroups.h"
#include "runtime/support/system_file.h"

namespace onnxc::runtime {

MemoryLimits host_memory_limits(const std::string& proc_folder) {
  const std::string figures = read_system_file(proc_folder + "/meminfo");
  const auto bytes = [&](const char* key) {
    return leading_number(value_of_key(figures, key)) * 1024;
  };
  MemoryLimits limits;
  if (bytes("MemTotal") != 0) limits.total = bytes("MemTotal") + bytes("SwapTotal");
  if (bytes("MemAvailable") != 0) limits.available = bytes("MemAvailable") + bytes("SwapFree");
  for (const auto& [folder, version_2] : enclosing_cgroups("memory", proc_folder + "/self")) {
    // A cgroup without a limit has "max", which reads as 0.
    const uint64_t limit = leading_number(
        read_system_file(folder + (version_2 ? "/memory.max" : "/memory.limit_in_bytes")));
    if (limit != 0) limits.total = std::min(limits.total, limit + bytes("SwapTotal"));
  }
  return limits;
}

}  // namespace onnxc::runtime
