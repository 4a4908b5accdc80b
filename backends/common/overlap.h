#pragma once

#include <cmath>
#include <initializer_list>

namespace onnxc {

/// Models the time of activities that mostly overlap. It is the longest one's, and a little more
/// the nearer the others come to that.
inline double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time * time;
  return std::pow(sum, 0.2);
}

}  // namespace onnxc
