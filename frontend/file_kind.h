#pragma once

#include <filesystem>
#include <string>

namespace onnxc {

/// Throws UserError unless `file` is a regular file that can be read.
void require_readable_file(const std::filesystem::path& file);

/// For a readable file that holds no model: what it looks like instead, and what to do about it.
std::string explain_non_model(const std::filesystem::path& file);

}  // namespace onnxc
