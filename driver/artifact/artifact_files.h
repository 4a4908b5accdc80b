#pragma once

// These functions tell artifacts from users' other files. Both return false for an unreadable file.

#include <filesystem>

namespace onnxc {

bool is_tar_archive(const std::filesystem::path& path);

/// Tells whether the file is an artifact of any release, with nothing added to it. One that is cut
/// off or damaged after its start counts, since compiling again is the remedy for that.
bool is_artifact_file(const std::filesystem::path& path);

}  // namespace onnxc
