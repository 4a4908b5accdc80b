#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/target.h"

namespace onnxc {

/// Links ELF objects into a shared object with LLD, in this process. An undefined symbol is a bug.
std::vector<uint8_t> link_shared_object(const std::vector<std::string>& objects,
                                        const Target& target);

}  // namespace onnxc
