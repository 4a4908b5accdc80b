#pragma once

#include <cstdint>

#include "support/error.h"

namespace onnxc {

/// Checked wraps an integer that comes from a model. Its arithmetic throws UserError on overflow.
class Checked {
 public:
  Checked(int64_t value) : value_(value) {}
  int64_t value() const { return value_; }

  friend Checked operator+(Checked a, Checked b) { return fit(a.wide() + b.wide()); }
  friend Checked operator-(Checked a, Checked b) { return fit(a.wide() - b.wide()); }
  friend Checked operator*(Checked a, Checked b) { return fit(a.wide() * b.wide()); }

 private:
  __int128_t wide() const { return value_; }
  static Checked fit(__int128_t result) {
    if (result < INT64_MIN || result > INT64_MAX)
      throw UserError("an extent is too large for 64-bit arithmetic");
    return static_cast<int64_t>(result);
  }

  int64_t value_;
};

}  // namespace onnxc
