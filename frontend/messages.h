#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"
#include "support/quote.h"

namespace onnxc {

/// Unsupported reports valid ONNX that onnxc cannot compile. Its remedy differs from that for a
/// malformed model.
class Unsupported : public UserError {
 public:
  using UserError::UserError;
};

/// Throws UserError with the message unless the condition holds.
template <typename... Arguments>
void require(bool holds, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (!holds) throw UserError(format, std::forward<Arguments>(arguments)...);
}

/// Returns a name from a model with `_` for each character that could be mistaken in a formula.
std::string plain_name(std::string_view name);

/// Formats names for a message, as `"a", "b" and 7 more`, or as `none`.
std::string quote_list(const std::vector<std::string>& names, size_t limit = 20);

/// Works like `quote_list`, but starts with the names that begin most like `wanted`.
std::string quote_likeliest(std::vector<std::string> names, std::string_view wanted);

}  // namespace onnxc
