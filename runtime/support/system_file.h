#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace onnxc::runtime {

/// Returns the trimmed text of a file under /proc or /sys, or "" if it cannot be read. Boards,
/// containers and old kernels each lack some of these files.
std::string read_system_file(const std::string& path);

/// Returns the number that `text` starts with, decimal or with "0x", or else 0.
uint64_t leading_number(std::string_view text);

/// Returns the value of the first line "KEY : VALUE" in `text`, or "".
std::string value_of_key(std::string_view text, std::string_view key);

}  // namespace onnxc::runtime
