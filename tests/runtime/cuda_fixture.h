#pragma once

#include <filesystem>
#include <sstream>

#include "runtime/support/system_file.h"
#include "tests/runtime/fixtures.h"

namespace onnxc::runtime::test {

/// `sample_artifact` for a GPU.
inline Artifact cuda_artifact() {
  Artifact artifact = sample_artifact();
  artifact.manifest.device = {"cuda", "sm_52", {}};
  artifact.manifest.module_name = "module.ptx";
  artifact.module = read_file(PTX_PATH);
  std::vector<Launch>& launches = artifact.manifest.variants[0].launches;
  launches[0].grid = {2, 1, 1};
  launches[0].block = {kElements / 2, 1, 1};
  launches[1].grid = {1, 2, 5};
  launches[1].block = {1, 5, 2};
  return artifact;
}

inline Artifact with_launch(size_t index, const std::function<void(Launch&)>& change) {
  Artifact artifact = cuda_artifact();
  change(artifact.manifest.variants[0].launches[index]);
  return artifact;
}

inline Artifact with_ptx(const std::string& original, const std::string& replacement) {
  Artifact artifact = cuda_artifact();
  std::string text(ByteView(artifact.module).text());
  text.replace(text.find(original), original.size(), replacement);
  artifact.module.assign(text.begin(), text.end());
  return artifact;
}

/// Its first kernel runs past the end of its buffers.
inline Artifact faulting_artifact() {
  return with_launch(0, [](Launch& launch) { launch.grid[0] = 3; });
}

/// A letter for each kernel that has run since the last call: g from a graph, p if launched
/// plainly.
inline std::string take_launches(const Folder& folder) {
  std::istringstream lines(read_system_file(folder.path("launches")));
  std::filesystem::remove(folder.path("launches"));
  std::string letters;
  for (std::string line; std::getline(lines, line);) {
    letters += line.find("\"from_graph\":true") != std::string::npos ? 'g' : 'p';
  }
  return letters;
}

}  // namespace onnxc::runtime::test
