#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc::runtime {

/// Parsed JSON. nlohmann::json allocates in its destructor, and so ends the process when memory is
/// short; the C API promises never to.
struct JsonNode {
  /// `Other` is what graph.json has no use for: null, booleans and fractions.
  enum class Kind { Other, NonNegativeInteger, NegativeInteger, String, Array, Object };

  Kind kind = Kind::Other;
  std::string key;       ///< If the parent is an object.
  uint64_t integer = 0;  ///< In two's complement.
  std::string string;
  std::vector<JsonNode> children;
};

/// Nothing, if the text is not JSON or is nested too deeply to be destroyed by recursion.
std::optional<JsonNode> parse_json(std::string_view text);

}  // namespace onnxc::runtime
