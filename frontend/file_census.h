#pragma once

#include <filesystem>

namespace onnxc {

/// Counts what a model's file holds without parsing it, which could take a hundred times its size
/// in memory. Throws UserError if that is past the limits. Damage is left for the parser to find.
void require_within_limits(const std::filesystem::path& file);

}  // namespace onnxc
