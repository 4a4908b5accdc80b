#pragma once

#include <fmt/core.h>

#include "driver/reports/json.h"

namespace onnxc {

inline void print_json(const OutputJson& value) { fmt::print("{}\n", to_json_text(value)); }

}  // namespace onnxc
