#pragma once

#include <string>
#include <vector>

namespace onnxc {

/// Escapes the control characters in untrusted text, so that it is safe on a terminal.
std::string printable(const std::string& text);

/// Returns a text such as "512 B", "37.6 kB" or "1.20 MB".
std::string spell_bytes(uint64_t bytes);

/// A Table lays out text in columns for a terminal, each as wide as it needs to be.
class Table {
 public:
  enum class Align { Left, Right };
  struct Column {
    std::string heading;
    Align align = Align::Left;
  };

  explicit Table(const std::vector<Column>& columns);

  /// Adds a row, with the control characters in its cells escaped.
  void add_row(std::vector<std::string> cells);
  std::string text() const;

 private:
  std::vector<Align> alignments_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace onnxc
