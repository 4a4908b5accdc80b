#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace onnxc {

using OutputJson = nlohmann::ordered_json;

/// On one line. Names from drivers and logs may not be UTF-8, and then get replacement characters.
inline std::string to_json_text(const OutputJson& value) {
  return value.dump(-1, ' ', false, OutputJson::error_handler_t::replace);
}

inline void print_json(const OutputJson& value) { fmt::print("{}\n", to_json_text(value)); }

}  // namespace onnxc
