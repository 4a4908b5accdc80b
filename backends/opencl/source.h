#pragma once

#include <fmt/format.h>

#include <functional>
#include <map>
#include <string>
#include <utility>

namespace onnxc::opencl {

/// Source collects the text of a function line by line.
class Source {
 public:
  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  /// A Gap marks a position between two lines, where more lines can be inserted later.
  struct Gap {
    size_t position;
    size_t depth;
  };
  Gap gap() const { return {text_.size(), depth_}; }

  /// Inserts the lines that `body` writes at the gap, and moves the gap to after them.
  void fill(Gap& gap, const std::function<void()>& body) {
    const std::string rest = text_.substr(gap.position);
    text_.resize(gap.position);
    const size_t depth = std::exchange(depth_, gap.depth);
    body();
    gap.position = text_.size();
    depth_ = depth;
    text_ += rest;
  }

  void indented(const std::function<void()>& body) {
    ++depth_;
    body();
    --depth_;
  }

  /// Returns "row_0", then "row_1", and so on. No keyword or built-in function has that form.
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
