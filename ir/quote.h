#pragma once

#include <string>
#include <string_view>

namespace onnxc {

/// `text` in double quotes, with quotes, backslashes and control characters escaped. Names from a
/// model or a file reach messages and dumps through this.
std::string quote(std::string_view text);

}  // namespace onnxc
