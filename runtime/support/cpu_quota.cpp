#include "runtime/support/cpu_quota.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/support/cgroups.h"
#include "runtime/support/system_file.h"

namespace onnxc::runtime {
namespace {

/// Returns one cgroup's quota in CPUs. Both versions of cgroups give microseconds of CPU time and
/// of the period. A cgroup without a quota has "max" or "-1".
uint64_t quota_of(const std::string& cgroup_folder, bool version_2) {
  const std::string text = version_2 ? read_system_file(cgroup_folder + "/cpu.max")
                                     : read_system_file(cgroup_folder + "/cpu.cfs_quota_us") + " " +
                                           read_system_file(cgroup_folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const int64_t quota = std::strtoll(text.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : kNoCpuQuota;
}

}  // namespace

uint64_t cpu_quota(const std::string& process_folder) {
  uint64_t tightest = kNoCpuQuota;
  for (const auto& [folder, version_2] : enclosing_cgroups("cpu", process_folder))
    tightest = std::min(tightest, quota_of(folder, version_2));
  return tightest;
}

}  // namespace onnxc::runtime
