#include "support/progress_bar.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/interruption.h"

namespace onnxc {

std::string draw_bar(double share, int width) {
  const int filled = std::clamp(static_cast<int>(width * share), 0, width);
  return fmt::format("[{:<{}}]", std::string(filled, '#'), width);
}

ProgressBar::ProgressBar(Console& console, std::string activity, size_t steps)
    : console_(console), activity_(std::move(activity)), steps_(steps) {
  show();
}

void ProgressBar::advance(size_t steps) {
  constexpr std::chrono::milliseconds kTimeBetweenRedraws{100};
  throw_if_interrupted();
  done_ = std::min(done_ + steps, steps_);
  if (Clock::now() - last_shown_ >= kTimeBetweenRedraws) show();
}

void ProgressBar::show() {
  constexpr int kWidth = 20;
  last_shown_ = Clock::now();
  if (!console_.is_terminal()) return;
  const double share = done_ == 0 ? 0 : static_cast<double>(done_) / static_cast<double>(steps_);
  const double seconds = std::chrono::duration<double>(last_shown_ - start_).count();
  const std::string left =
      done_ == 0 ? "" : fmt::format(", {:.0f}s left", std::ceil(seconds / share - seconds));
  console_.show_status(
      fmt::format("{} {}/{} {}{}", draw_bar(share, kWidth), done_, steps_, activity_, left));
}

}  // namespace onnxc
