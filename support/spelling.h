#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace onnxc {

/// Returns ` did you mean "NAME"?` if `typed` looks like a misspelling of a known name, or else "".
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

}  // namespace onnxc
