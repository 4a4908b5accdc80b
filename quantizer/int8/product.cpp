#include "quantizer/int8/product.h"

#include <algorithm>
#include <cmath>

#include "passes/fold_constants.h"
#include "passes/quantized/use_integer_products.h"

namespace onnxc {
namespace {

bool reads_outside(const Window& window, const Shape& image, const Shape& output) {
  for (size_t axis = kFirstSpatialAxis; const WindowAxis& along : window) {
    const Extent last = along.input_at<Extent>(output[axis] - 1, along.taps - 1);
    if (along.padding > 0 || !always_at_most(last, image[axis] - 1)) return true;
    ++axis;
  }
  return false;
}

std::optional<Product> as_product(const Graph& graph, size_t position) {
  const Node& node = graph.nodes[position];
  if (!multiplies(node)) return std::nullopt;
  const std::optional<Tensor>& weights = graph.values[node.inputs[1]].constant;
  if (!weights || weights->type().element != ElementType::Float32 || weights->size() == 0 ||
      !std::ranges::all_of(weights->elements<float>(), [](float w) { return std::isfinite(w); }))
    return std::nullopt;

  const Shape& input = graph.shape(node.inputs[0]);
  const FixedShape& shape = weights->shape();
  Product product{node, position, *weights};
  if (const Conv* conv = node.as<Conv>()) {
    product.channel_axis = kChannelAxis;
    product.groups = conv->groups;
    product.outputs = shape[0];
    product.channels = shape[1];
    product.taps = element_count(taps_of(conv->window));
    product.has_padding = reads_outside(conv->window, input, graph.shape(node.output()));
  } else {
    product.channel_axis = static_cast<int>(input.size()) - 1;
    product.outputs = shape.back();
    product.channels = shape[shape.size() - 2];
  }
  const bool is_one_matrix = product.outputs * product.k() == weights->size();
  if (!is_one_matrix || input[product.channel_axis].is_open() || product.k() > kLargestScaledK)
    return std::nullopt;
  return product;
}

}  // namespace

std::vector<float> Product::filter(int64_t n) const {
  const std::span<const float> all = weights.elements<float>();
  const int64_t first = offset(n, 0);
  const int64_t stride = offset(n, 1) - first;
  std::vector<float> row(k());
  for (int64_t at = 0; at < std::ssize(row); ++at) row[at] = all[first + at * stride];
  return row;
}

std::string name_of_node(const Node& node) {
  // A Pad that was folded into a convolution comes before its own name.
  return node.origin.onnx_nodes.empty() ? node.origin.label : node.origin.onnx_nodes.back();
}

std::vector<Product> find_products(const Graph& graph) {
  const PerValue<bool> is_known = find_known_values(graph);
  std::vector<Product> products;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    std::optional<Product> product = as_product(graph, position);
    if (!product || is_known[product->input()]) continue;
    const std::string name = product->name();
    product->repetition = std::ranges::count_if(products, [&](const Product& earlier) {
      return earlier.name() == name && earlier.weights == product->weights;
    });
    products.push_back(*std::move(product));
  }
  return products;
}

Planes::Planes(const FixedShape& shape, int channel_axis)
    : outer(element_count(std::span(shape).first(channel_axis))),
      channels(shape[channel_axis]),
      inner(element_count(std::span(shape).subspan(channel_axis + 1))) {}

}  // namespace onnxc
