#pragma once

#include <ostream>
#include <string>
#include <string_view>

namespace onnxc {

/// Where progress, notes, warnings and errors go. It escapes control characters, since messages
/// hold text from users' files and from devices.
class Console {
 public:
  /// `columns` is the terminal's width, or 0 if the stream is no terminal.
  explicit Console(std::ostream& stream, int columns = 0) : stream_(stream), columns_(columns) {}

  void say(std::string_view line);
  void note(std::string_view text);
  void warn(std::string_view text);

  bool is_terminal() const { return columns_ > 0; }
  /// On a terminal, a line that the next one replaces; elsewhere an ordinary line.
  void show_status(std::string_view line);
  void clear_status();

 private:
  std::ostream& stream_;
  int columns_;
  bool shows_status_ = false;
};

/// "1 task", "2 tasks".
std::string counted(size_t count, std::string_view noun);

}  // namespace onnxc
