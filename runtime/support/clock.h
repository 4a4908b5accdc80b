#pragma once

#include <chrono>
#include <cstdint>

namespace onnxc::runtime {

using Clock = std::chrono::steady_clock;

inline uint64_t nanoseconds_since(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

}  // namespace onnxc::runtime
