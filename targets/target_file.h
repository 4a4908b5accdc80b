#pragma once

#include <string>
#include <string_view>

#include "ir/target.h"

namespace onnxc {

/// Reads a target from JSON: a "kind", a "model", and the fields in which it differs from its
/// "base". That is a built-in model, by default the same "model" or else the baseline. Throws
/// UserError.
Target parse_target(std::string_view json);

/// Returns the whole target as one line of JSON that `parse_target` reads back.
std::string to_json(const Target& target);

}  // namespace onnxc
