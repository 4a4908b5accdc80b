#include "passes/keep_convs_direct.h"

#include <algorithm>
#include <cmath>

namespace onnxc {
namespace {

/// Winograd's transform of a weight this large could overflow Float16.
constexpr float kHugeWeight = 0x1p14;

bool has_filters_of_one_sign(std::span<const float> weights, size_t filter_size) {
  for (size_t first = 0; first < weights.size(); first += filter_size) {
    const auto [least, most] = std::ranges::minmax(weights.subspan(first, filter_size));
    if (least < 0 && most > 0) return false;
  }
  return true;
}

/// A short binary fraction times a whole number is exact, and so are sums of such products.
bool is_short_fraction(float weight) { return weight * 256 == std::round(weight * 256); }

/// Returns whether some tap is zero in all filters, as the future pixels of a masked convolution
/// are.
bool has_unused_tap(std::span<const float> weights, size_t taps) {
  for (size_t tap = 0; tap < taps; ++tap) {
    size_t offset = tap;
    while (offset < weights.size() && weights[offset] == 0) offset += taps;
    if (offset >= weights.size()) return true;
  }
  return false;
}

/// A zero weight hides its pixel however large that is, but a Winograd tile's guard cannot know so.
bool is_pruned(std::span<const float> weights) {
  constexpr int64_t kWeightsForEachZero = 100;
  return std::ranges::count(weights, 0.0F) * kWeightsForEachZero > std::ssize(weights);
}

bool has_special_weights(const Graph& graph, const Node& conv) {
  const Tensor& tensor = graph.values[conv.inputs[1]].constant.value();
  if (tensor.type().element != ElementType::Float32 || tensor.size() == 0) return false;
  const std::span<const float> weights = tensor.elements<float>();
  return has_filters_of_one_sign(weights, weights.size() / tensor.shape()[0]) ||
         std::ranges::all_of(weights, is_short_fraction) || is_pruned(weights) ||
         has_unused_tap(weights, element_count(taps_of(conv.as<Conv>()->window))) ||
         !std::ranges::all_of(weights, [](float weight) { return std::abs(weight) < kHugeWeight; });
}

}  // namespace

void keep_convs_direct(Graph& graph, ResultsGo results) {
  const auto is_candidate = [&](const Node& node) {
    // On integers the method is exact.
    return suits_winograd(graph, node) && is_float(graph.type(node.output()).element);
  };
  if (std::ranges::none_of(graph.nodes, is_candidate)) return;
  const PerValue<double> margins = find_error_margins(graph, results);
  for (Node& node : graph.nodes)
    if (is_candidate(node))
      std::get<Conv>(node.primitive).must_be_direct =
          margins[node.output()] < kLeastErrorMargin || has_special_weights(graph, node);
}

}  // namespace onnxc
