#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

namespace onnxc {

/// An Interval holds every integer from `min` to `max`, both included.
struct Interval {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;

  /// Returns the indices of an axis. An empty axis is never indexed, so any interval serves for it.
  static Interval below(int64_t extent) { return {0, extent > 0 ? extent - 1 : 0}; }

  /// Returns the interval that spans `corners`. Indices and sizes are assumed to fit 64 bits, so an
  /// end that overflows stops at the type's limit, and the other end keeps its meaning.
  static Interval spanning(std::initializer_list<__int128_t> corners) {
    const auto [low, high] = std::minmax(corners);
    return {static_cast<int64_t>(std::clamp<__int128_t>(low, INT64_MIN, INT64_MAX - 1)),
            static_cast<int64_t>(std::clamp<__int128_t>(high, INT64_MIN + 1, INT64_MAX))};
  }

  bool contains(Interval other) const { return min <= other.min && other.max <= max; }
  bool operator==(const Interval&) const = default;
};

/// Returns the smallest interval that holds both intervals.
inline Interval hull(Interval a, Interval b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

inline Interval sum_of(Interval a, Interval b) {
  return Interval::spanning({__int128_t{a.min} + b.min, __int128_t{a.max} + b.max});
}

inline Interval product_of(Interval a, Interval b) {
  const __int128_t low = a.min;
  const __int128_t high = a.max;
  return Interval::spanning({low * b.min, low * b.max, high * b.min, high * b.max});
}

}  // namespace onnxc
