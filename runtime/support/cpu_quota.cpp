#include "runtime/support/cpu_quota.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/support/system_file.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

bool lists_cpu(std::string_view controllers) {
  const std::vector<std::string> names = split(controllers, ',');
  return std::count(names.begin(), names.end(), "cpu") != 0;
}

/// Returns the process's cgroup, from lines such as "0::/pod/app" or, in version 1,
/// "3:cpu,cpuacct:/app".
std::string own_cgroup(const std::string& process_folder, bool version_2) {
  for (const std::string& line : split(read_system_file(process_folder + "/cgroup"), '\n')) {
    const size_t first = line.find(':') + 1;
    const size_t end = line.find(':', first);
    const std::string controllers = line.substr(first, end - first);
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return line.substr(end + 1);
  }
  return {};
}

/// In mountinfo, a space or a backslash in a path is a backslash and three octal digits.
std::string unescaped_path(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    const auto code = std::strtoul(path.substr(at + 1, 3).c_str(), nullptr, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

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

/// Returns the tightest quota from the top of a mount down to `cgroup`. In a container, that top is
/// not the root of the hierarchy but the cgroup `mounted`.
uint64_t tightest_quota(std::string folder, const std::string& mounted, const std::string& cgroup,
                        bool version_2) {
  const std::vector<std::string> top = split(mounted, '/');
  const std::vector<std::string> own = split(cgroup, '/');
  const auto [outside, below] = std::mismatch(top.begin(), top.end(), own.begin(), own.end());
  if (outside != top.end()) return kNoCpuQuota;
  uint64_t tightest = quota_of(folder, version_2);
  for (auto name = below; name != own.end(); ++name)
    tightest = std::min(tightest, quota_of(folder += "/" + *name, version_2));
  return tightest;
}

}  // namespace

uint64_t cpu_quota(const std::string& process_folder) {
  uint64_t tightest = kNoCpuQuota;
  // A line is "ID PARENT DEVICE ROOT MOUNT-POINT OPTIONS [TAG...] - TYPE SOURCE TYPE'S-OPTIONS".
  for (const std::string& line : split(read_system_file(process_folder + "/mountinfo"), '\n')) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    const std::vector<std::string> words = split(line, ' ');
    const bool version_2 = line.find(" - cgroup2 ") != std::string::npos;
    if (words.size() < 5 || !(version_2 || lists_cpu(words.back()))) continue;
    tightest = std::min(tightest, tightest_quota(unescaped_path(words[4]), unescaped_path(words[3]),
                                                 own_cgroup(process_folder, version_2), version_2));
  }
  return tightest;
}

}  // namespace onnxc::runtime
