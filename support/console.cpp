#include "support/console.h"

#include <string>
#include <utility>

#include "runtime/support/text.h"

namespace onnxc {

void Console::say(std::string_view line) {
  clear_status();
  stream_ << runtime::without_controls(line) << '\n' << std::flush;
}

void Console::note(std::string_view text) { say("note: " + std::string(text)); }

void Console::warn(std::string_view text) { say("warning: " + std::string(text)); }

void Console::show_status(std::string_view line) {
  if (!is_terminal()) return say(line);
  clear_status();
  // The status is cut to the terminal's width, because a line that wraps could not be erased.
  stream_ << runtime::without_controls(line).substr(0, columns_ - 1) << std::flush;
  shows_status_ = true;
}

void Console::clear_status() {
  if (std::exchange(shows_status_, false)) stream_ << "\r\033[K" << std::flush;
}

std::string counted(size_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

}  // namespace onnxc
