#pragma once

#include <fmt/format.h>

#include <functional>
#include <map>
#include <string>

namespace onnxc::opencl {

/// The text of a function, as it is written line by line.
class Source {
 public:
  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  void indented(const std::function<void()>& body) {
    ++depth_;
    body();
    --depth_;
  }

  /// "row_0", then "row_1". No keyword or built-in function has that form.
  std::string fresh_name(std::string stem) {
    while (stem.ends_with('_')) stem.pop_back();
    return fmt::format("{}_{}", stem, counts_[stem]++);
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 0;
  std::map<std::string, int> counts_;
};

}  // namespace onnxc::opencl
