#pragma once

// Telling artifacts from users' other files. Both functions are false for what cannot be read.

#include <filesystem>

namespace onnxc {

bool is_tar_archive(const std::filesystem::path& path);

/// Whether the file is an artifact of any release, with nothing added to it. One that is cut off or
/// damaged after its start counts, since compiling again is the remedy for that.
bool is_artifact_file(const std::filesystem::path& path);

}  // namespace onnxc
