#include "passes/precision.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

namespace onnxc {
namespace {

/// These are in the order of Precision.
constexpr std::array<std::string_view, 6> kPrecisionNames{"",     "fp32", "fp16",
                                                          "tf32", "int8", "int4"};

}  // namespace

std::string_view name_of(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}

std::optional<Precision> precision_named(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found == kPrecisionNames.end()) return std::nullopt;
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

bool PrecisionOptions::allows_half(const Value& value) const {
  return precision == Precision::Fp16 || (precision == Precision::AsModel && value.was_half);
}

bool PrecisionOptions::keeps(const Node& node) const {
  return std::ranges::any_of(keep_fp32, [&](const std::string& pattern) {
    return std::ranges::any_of(node.origin.onnx_nodes, [&](const std::string& name) {
      return matches_node_name(pattern, name);
    });
  });
}

bool matches_node_name(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

ElementType image_storage_type(const Graph& graph, const PrecisionOptions& options) {
  using enum ElementType;
  int64_t lead_of_halves = 0;
  for (const Node& node : graph.nodes) {
    if (!node.is<Conv>()) continue;
    const Value& result = graph.values[node.output()];
    // The integer templates assume the channel block of Float32.
    if (!is_float(result.type.element)) return Float32;
    lead_of_halves += options.allows_half(result) && !options.keeps(node) ? 1 : -1;
  }
  return lead_of_halves > 0 ? Float16 : Float32;
}

}  // namespace onnxc
