#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace onnxc {

using OutputJson = nlohmann::ordered_json;

/// Returns JSON on one line, and in ASCII so that no name can control a terminal. Names from
/// drivers and logs may not be UTF-8, and then get replacement characters.
inline std::string to_json_text(const OutputJson& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, OutputJson::error_handler_t::replace);
}

}  // namespace onnxc
