// The operations on one lane's numbers that several kinds of instruction share.
#pragma once

#include <cmath>
#include <limits>

namespace cuda_sim {

template <class T>
T add(T a, T b) {
  return a + b;
}

template <class T>
T subtract(T a, T b) {
  return a - b;
}

/// Zero for what is subnormal as an f32.
template <class T>
T flushed(T a) {
  return std::abs(a) < std::numeric_limits<float>::min() ? std::copysign(T{0}, a) : a;
}

}  // namespace cuda_sim
