#pragma once

#include <fmt/core.h>

#include <source_location>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace onnxc {

/// A UserError is a fault that the user can mend, in a model, a flag, a file, a device. The message
/// names the thing at fault, the cause and the remedy.
class UserError : public std::runtime_error {
 public:
  template <typename... Arguments>
  explicit UserError(fmt::format_string<Arguments...> format, Arguments&&... arguments)
      : std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...)) {}
};

/// An InternalError is a bug in onnxc.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(std::string_view what,
                         std::source_location where = std::source_location::current())
      : std::logic_error(fmt::format("{} ({}:{})", what, where.file_name(), where.line())) {}
};

/// Throws InternalError unless the invariant holds. The check stays on in release builds.
inline void check(bool holds, std::string_view invariant,
                  std::source_location where = std::source_location::current()) {
  if (!holds) throw InternalError(fmt::format("broken invariant: {}", invariant), where);
}

}  // namespace onnxc
