#pragma once

#include <string>
#include <vector>

namespace onnxc {

/// Text that anyone may have written, without what would drive a terminal.
std::string printable(const std::string& text);

/// "512 B", "37.6 kB", "1.20 MB".
std::string spell_bytes(uint64_t bytes);

/// Columns of text for a terminal, each as wide as it needs to be.
class Table {
 public:
  enum class Align { Left, Right };
  struct Column {
    std::string heading;
    Align align = Align::Left;
  };

  explicit Table(const std::vector<Column>& columns);

  /// The cells are made printable.
  void add_row(std::vector<std::string> cells);
  std::string text() const;

 private:
  std::vector<Align> alignments_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace onnxc
