#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace onnxc {

/// ` did you mean "NAME"?` for the known name that `typed` is a slip for, or nothing.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

}  // namespace onnxc
