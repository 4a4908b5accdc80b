#include "driver/reports/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/printer.h"
#include "runtime/support/text.h"

namespace onnxc {
namespace {

/// Counts the UTF-8 characters of `text`.
size_t cell_width(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string printable(const std::string& text) {
  const std::string quoted = runtime::without_controls(quote(text));
  return quoted.substr(1, quoted.size() - 2);
}

std::string spell_bytes(uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  const auto size = static_cast<double>(bytes);
  return size < 1e6 ? fmt::format("{:.1f} kB", size / 1e3) : fmt::format("{:.2f} MB", size / 1e6);
}

Table::Table(const std::vector<Column>& columns) : rows_(1) {
  for (const Column& column : columns) {
    alignments_.push_back(column.align);
    rows_.front().push_back(column.heading);
  }
}

void Table::add_row(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = printable(cell);
  cells.resize(alignments_.size());
  rows_.push_back(std::move(cells));
}

std::string Table::text() const {
  std::vector<size_t> widths(alignments_.size());
  for (const std::vector<std::string>& row : rows_)
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], cell_width(row[i]));
  std::string text;
  for (const std::vector<std::string>& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - cell_width(row[i]), ' ');
      text += alignments_[i] == Align::Left ? row[i] + padding : padding + row[i];
      text += "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace onnxc
