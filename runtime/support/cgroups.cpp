#include "runtime/support/cgroups.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/support/system_file.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

bool lists_controller(std::string_view controllers, const std::string& controller) {
  const std::vector<std::string> names = split(controllers, ',');
  return std::count(names.begin(), names.end(), controller) != 0;
}

/// Returns the process's cgroup, from lines such as "0::/pod/app" or, in version 1,
/// "3:cpu,cpuacct:/app".
std::string own_cgroup(const std::string& process_folder, const std::string& controller,
                       bool version_2) {
  for (const std::string& line : split(read_system_file(process_folder + "/cgroup"), '\n')) {
    const size_t first = line.find(':') + 1;
    const size_t end = line.find(':', first);
    const std::string controllers = line.substr(first, end - first);
    if (version_2 ? controllers.empty() : lists_controller(controllers, controller))
      return line.substr(end + 1);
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

}  // namespace

std::vector<Cgroup> enclosing_cgroups(const std::string& controller,
                                      const std::string& process_folder) {
  std::vector<Cgroup> cgroups;
  // A line is "ID PARENT DEVICE ROOT MOUNT-POINT OPTIONS [TAG...] - TYPE SOURCE TYPE'S-OPTIONS".
  for (const std::string& line : split(read_system_file(process_folder + "/mountinfo"), '\n')) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    const std::vector<std::string> words = split(line, ' ');
    const bool version_2 = line.find(" - cgroup2 ") != std::string::npos;
    if (words.size() < 5 || !(version_2 || lists_controller(words.back(), controller))) continue;
    // In a container, the top of the mount is not the root of the hierarchy.
    const std::vector<std::string> top = split(unescaped_path(words[3]), '/');
    const std::vector<std::string> own =
        split(own_cgroup(process_folder, controller, version_2), '/');
    const auto [outside, below] = std::mismatch(top.begin(), top.end(), own.begin(), own.end());
    if (outside != top.end()) continue;
    cgroups.push_back({unescaped_path(words[4]), version_2});
    for (auto name = below; name != own.end(); ++name)
      cgroups.push_back({cgroups.back().folder + "/" + *name, version_2});
  }
  return cgroups;
}

}  // namespace onnxc::runtime
