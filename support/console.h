#pragma once

#include <ostream>
#include <string>
#include <string_view>

namespace onnxc {

/// The Console prints progress, notes, warnings and errors. It escapes control characters, since
/// messages hold text from users' files and from devices.
class Console {
 public:
  /// `columns` is the terminal's width, or 0 if the stream is no terminal.
  explicit Console(std::ostream& stream, int columns = 0) : stream_(stream), columns_(columns) {}

  void say(std::string_view line);
  void note(std::string_view text);
  void warn(std::string_view text);

  bool is_terminal() const { return columns_ > 0; }
  /// Shows a line that the next one replaces on a terminal. Elsewhere it is an ordinary line.
  void show_status(std::string_view line);
  void clear_status();

 private:
  std::ostream& stream_;
  int columns_;
  bool shows_status_ = false;
};

/// Returns a text such as "1 task" or "2 tasks".
std::string counted(size_t count, std::string_view noun);

}  // namespace onnxc
