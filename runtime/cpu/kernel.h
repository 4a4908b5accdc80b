#pragma once

#include <cstdint>

namespace onnxc::runtime {

/// A kernel computes the blocks [first_block, end_block) of a launch. Each argument is one 64-bit
/// slot, an address or an integer. No other thread uses `thread_scratch` meanwhile.
using Kernel = void (*)(const uint64_t* arguments, uint32_t first_block, uint32_t end_block,
                        void* thread_scratch);

}  // namespace onnxc::runtime
