// The subfolders of backends/ are one CMake library, so this test enforces their layers.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace onnxc {
namespace {

/// A subfolder may include only itself and those before it. The files directly in backends/ come
/// last, so no subfolder may include them.
constexpr std::array kBackendFolders{"math",     "common", "llvm", "opencl", "contraction",
                                     "winograd", "cpu",    "gpu",  "mali",   "irregular"};

/// Returns the position in that order of a path that is relative to backends/.
size_t rank_in_backends(const std::filesystem::path& path) {
  if (!path.has_parent_path()) return kBackendFolders.size();
  const auto* folder = std::ranges::find(kBackendFolders, path.begin()->string());
  EXPECT_NE(folder, kBackendFolders.end()) << "add the folder of " << path << " to the order";
  return folder - kBackendFolders.begin();
}

TEST(BackendFolders, NoIncludeRunsBackUp) {
  const std::filesystem::path root = SOURCE_FOLDER "/backends";
  constexpr std::string_view kInclude = "#include \"backends/";
  int includes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (!entry.is_regular_file()) continue;
    const std::filesystem::path source = entry.path().lexically_relative(root);
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      if (!line.starts_with(kInclude)) continue;
      ++includes;
      const std::string header = line.substr(kInclude.size(), line.rfind('"') - kInclude.size());
      EXPECT_LE(rank_in_backends(header), rank_in_backends(source)) << source << " has " << line;
    }
  }
  EXPECT_GT(includes, 0);
}

}  // namespace
}  // namespace onnxc
