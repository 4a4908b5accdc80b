#pragma once

#include <filesystem>

namespace onnxc {

/// Counts the entries of a model file without parsing it, since parsing could take a hundred times
/// the file's size in memory. Throws UserError if a count is past its limit. The parser reports
/// damage later.
void require_within_limits(const std::filesystem::path& file);

}  // namespace onnxc
