#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "frontend/import.h"
#include "runtime/commands/tensor_files.h"
#include "support/console.h"

namespace onnxc {

/// A SavedSample is a sample as the user saved it, whose types and shapes are yet to be checked.
struct SavedSample {
  std::string name;
  /// Returns a tensor for each of the callers' inputs, in their order. Throws UserError.
  std::function<std::vector<runtime::SavedTensor>()> open;
};

/// Lists the samples that a folder or a file has for the inputs of `variant`. There is at least
/// one. Throws UserError.
std::vector<SavedSample> list_samples(const std::filesystem::path& data,
                                      const runtime::Variant& variant, const ImportOptions& options,
                                      Console& console);

}  // namespace onnxc
