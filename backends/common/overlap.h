#pragma once

#include <cmath>

namespace onnxc {

/// For cost models: the time of two activities that mostly overlap. It is the longer one's, and
/// more the nearer the other comes to it.
inline double overlapped(double a, double b) {
  return std::pow(std::pow(a, 5) + std::pow(b, 5), 0.2);
}

}  // namespace onnxc
