#pragma once

#include <chrono>
#include <string>

#include "support/console.h"

namespace onnxc {

/// Returns a bar such as "[###     ]", for a share from 0 to 1.
std::string draw_bar(double share, int width);

/// A ProgressBar shows how far a job of known length has come, and erases itself at its end. It
/// prints nothing unless the console is a terminal.
///
///     [#####               ] 25/100 comparing samples, 12s left
class ProgressBar {
 public:
  ProgressBar(Console& console, std::string activity, size_t steps);
  ~ProgressBar() { console_.clear_status(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Counts steps as done. Throws Interrupted after Ctrl-C.
  void advance(size_t steps = 1);

 private:
  using Clock = std::chrono::steady_clock;

  void show();

  Console& console_;
  std::string activity_;
  size_t steps_;
  size_t done_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_;
};

}  // namespace onnxc
