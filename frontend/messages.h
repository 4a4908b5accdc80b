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

/// DependsOnData reports that a value which must be known at compile time comes from a run's data.
class DependsOnData : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

/// A NodeRefusal already names its node and its remedy, so callers pass it on unchanged.
class NodeRefusal : public UserError {
 public:
  using UserError::UserError;
};

/// An InvalidNode refuses a node that no engine could run on its inputs. That is no fault in a
/// branch which is never taken.
class InvalidNode : public NodeRefusal {
 public:
  using NodeRefusal::NodeRefusal;

  /// Returns the message's first line, which names the node and what is wrong with it.
  std::string cause() const {
    const std::string message = what();
    return message.substr(0, message.find('\n'));
  }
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
