#pragma once

// Commands print to standard output through these functions. Results hold text from users' files
// and from devices, whose control characters must not reach the terminal.

#include <fmt/core.h>

#include <utility>

#include "driver/reports/json.h"
#include "runtime/support/text.h"

namespace onnxc {

template <typename... Arguments>
void print_text(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fmt::print("{}",
             runtime::without_controls(fmt::format(format, std::forward<Arguments>(arguments)...)));
}

inline void print_json(const OutputJson& value) { fmt::print("{}\n", to_json_text(value)); }

}  // namespace onnxc
