#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>

#include "support/error.h"
#include "support/quote.h"

namespace onnxc {

/// Parses an object that a person may have edited. Throws UserError if it is not JSON, gives a
/// field twice, or is nested so deeply that copying it could exhaust the stack.
inline nlohmann::ordered_json parse_shallow_json(std::string_view text, bool allows_comments) {
  using Json = nlohmann::ordered_json;
  constexpr int kMostDepth = 32;
  std::set<std::string> fields;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kMostDepth) throw UserError("it is nested too deeply");
    if (depth == 1 && event == Json::parse_event_t::key &&
        !fields.insert(parsed.get<std::string>()).second)
      throw UserError("it gives {} twice; remove one", quote(parsed.get<std::string>()));
    return true;
  };
  try {
    return Json::parse(text, watch, /*allow_exceptions=*/true, allows_comments);
  } catch (const Json::exception& error) {
    // The library opens its messages with a tag, such as "[json.exception.parse_error.101] ".
    const std::string_view message = error.what();
    throw UserError("it is not JSON: {}", message.substr(message.find(' ') + 1));
  }
}

}  // namespace onnxc
