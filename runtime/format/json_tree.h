#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc::runtime {

/// A JsonNode is parsed JSON. We avoid nlohmann::json's own tree, whose destructor allocates and so
/// ends the process when memory is short. The C API promises never to abort.
struct JsonNode {
  /// `Other` is what graph.json has no use for: null, booleans and fractions.
  enum class Kind { Other, NonNegativeInteger, NegativeInteger, String, Array, Object };

  Kind kind = Kind::Other;
  std::string key;       ///< A node has a key only if its parent is an object.
  uint64_t integer = 0;  ///< A negative integer is stored in two's complement.
  std::string string;
  std::vector<JsonNode> children;
};

/// Returns nothing if the text is not JSON, or is nested too deeply to be destroyed by recursion.
std::optional<JsonNode> parse_json(std::string_view text);

}  // namespace onnxc::runtime
