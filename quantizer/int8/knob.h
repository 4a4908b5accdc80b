#pragma once
#include <cstdlib>
inline double knob(const char* name, double otherwise) {
  const char* t = std::getenv(name);
  return t ? std::atof(t) : otherwise;
}
