#pragma once

#include <string>
#include <utility>
#include <vector>

#include "backends/opencl/expr_writer.h"
#include "ir/kernel.h"

namespace onnxc::opencl {

/// MemoryWriter writes a kernel's buffer declarations, loads and stores.
///
/// An argument is a pointer to bytes, to which an unsigned 32-bit offset is added. A Mali has no
/// 64-bit adder, so indexing a typed pointer by an `int` takes it about ten instructions.
class MemoryWriter {
 public:
  MemoryWriter(const Kernel& kernel, Source& source, ExprWriter& exprs);

  /// Returns the parameter list. Unless `threads_may_share`, writable buffers are `restrict` too.
  std::string parameters(bool threads_may_share) const;
  /// Declares the buffers that are not arguments.
  void declare_arrays();
  /// Returns, for each argument, the symbol of its starting byte and the name of that parameter.
  std::vector<std::pair<Expr, std::string>> starts() const;

  std::string spell_load(const Load& load);
  void write_store(const Store& store);

 private:
  std::string or_zero(const Expr& wanted, const std::string& value, std::string_view zero);
  std::string load_with_edges(const Load& load, const std::string& type,
                              const std::string& all_lanes);
  /// Writes an unmasked read of `lanes` elements.
  std::string spell_read(BufferId id, const Expr& offset, int lanes);
  /// Returns whether the elements have the alignment that their vector type requires.
  bool is_whole(BufferId id, const Expr& offset, int lanes) const;
  /// Returns the address of an element, as a pointer to `type`.
  std::string pointer(BufferId id, const Expr& offset, std::string_view type);
  std::string argument_address(BufferId id, const Expr& offset);
  Expr start_of(BufferId id) const;
  const std::string& name(BufferId id) const { return names_[static_cast<size_t>(id)]; }

  const Kernel& kernel_;
  Source& source_;
  ExprWriter& exprs_;
  std::vector<std::string> names_;
};

}  // namespace onnxc::opencl
