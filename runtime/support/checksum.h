#pragma once

#include <cstdint>
#include <string>

#include "runtime/support/bytes.h"

namespace onnxc::runtime {

/// Returns the 64-bit XXH3 hash. It detects damage and names content; it is no defence against
/// forgery.
uint64_t checksum(ByteView bytes);

/// Spells a checksum as sixteen lower-case hexadecimal digits.
std::string to_hex(uint64_t checksum);

}  // namespace onnxc::runtime
