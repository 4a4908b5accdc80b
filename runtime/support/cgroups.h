#pragma once

#include <string>
#include <vector>

namespace onnxc::runtime {

struct Cgroup {
  std::string folder;
  bool version_2 = false;
};

/// Returns the process's cgroup and those above it, in each hierarchy that may have `controller`,
/// such as "cpu". `process_folder` holds the files `cgroup` and `mountinfo`.
std::vector<Cgroup> enclosing_cgroups(const std::string& controller,
                                      const std::string& process_folder);

}  // namespace onnxc::runtime
