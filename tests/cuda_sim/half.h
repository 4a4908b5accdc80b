// IEEE 754 binary16, without branches, so that loops over lanes are vectorised.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace cuda_sim {

/// The f16 in the low half of `bits`.
inline float from_half(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7FFF;
  const uint32_t rebias = (magnitude >= 0x7C00 ? 255 - 31 : 127 - 15) << 23;
  const float subnormal = static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F;
  const uint32_t wide =
      magnitude < 0x400 ? std::bit_cast<uint32_t>(subnormal) : (magnitude << 13) + rebias;
  return std::bit_cast<float>(wide | (bits & 0x8000) << 16);
}

/// The nearest f16, ties going to the even one.
inline uint32_t to_half(double value) {
  constexpr int64_t kLeastExponent = 1023 - 14;
  const double magnitude = std::abs(value);
  const int64_t exponent = std::max(std::bit_cast<int64_t>(magnitude) >> 52, kLeastExponent);
  // Adding a number whose last bit is worth as much as the result's does the rounding. The
  // significand's leading bit, and any carry, then add themselves to the exponent.
  const int64_t rounder = (std::min(exponent, int64_t{1023 + 16}) + 52 - 10) << 52;
  const int64_t significand =
      std::bit_cast<int64_t>(magnitude + std::bit_cast<double>(rounder)) - rounder;
  const int64_t bits = std::min(((exponent - kLeastExponent) << 10) + significand, int64_t{0x7C00});
  const auto sign = static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> 63 << 15);
  return std::isnan(value) ? 0x7FFF : sign | static_cast<uint32_t>(bits);
}

}  // namespace cuda_sim
