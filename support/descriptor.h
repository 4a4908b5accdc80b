#pragma once

#include <unistd.h>

#include <utility>

namespace onnxc {

/// Owns a file descriptor, and closes it. A negative number means that there is none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() { reset(-1); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }
  void reset(int number) {
    if (const int earlier = std::exchange(number_, number); earlier >= 0) close(earlier);
  }

 private:
  int number_ = -1;
};

}  // namespace onnxc
