#pragma once

#include <filesystem>
#include <string>

namespace onnxc {

/// Throws UserError unless `file` is a regular file that can be read.
void require_readable_file(const std::filesystem::path& file);

/// Explains what a readable file that holds no model seems to be, and what to do about it.
std::string explain_non_model(const std::filesystem::path& file);

}  // namespace onnxc
