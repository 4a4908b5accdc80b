#include "quantizer/int8/layer_speeds.h"

#include "ir/graph_builder.h"
#include "ir/printer.h"
#include "ir/sizes.h"
#include "quantizer/int8/quantized_layer.h"

namespace onnxc {
namespace {

Graph product_alone(const Graph& whole, const Product& product, const SizeValues& sizes) {
  const auto sized = [&](ValueId value) {
    return TensorType{ElementType::Float32, substitute(whole.shape(value), sizes)};
  };
  Graph graph;
  GraphBuilder b(graph);
  b.set_origin(product.node.origin);
  const ValueId input = b.input("input", sized(product.input()));
  b.output("output", b.add(product.node.primitive, {input, b.constant(product.weights)},
                           sized(product.node.output())));
  return graph;
}

}  // namespace

const LayerSpeeds& SpeedEstimator::estimate(const Graph& graph, const Product& product,
                                            const SizeValues& sizes) {
  const Graph in_float = product_alone(graph, product, sizes);
  const auto [entry, is_new] =
      by_text_.try_emplace(print_node(in_float, in_float.nodes.front()) +
                           to_string(in_float.type(in_float.inputs[0].value)));
  LayerSpeeds& speeds = entry->second;
  if (!is_new) return speeds;

  speeds.in_float = timer_(in_float);
  std::vector<Limits> all(1);
  std::ranges::copy(weight_limits(target_), std::back_inserter(all));
  for (size_t i = 0; i < all.size(); ++i) {
    Graph in_int8 = in_float;
    const QuantizedLayer blank = QuantizedLayer::blank(product, all[i]);
    apply_layers(in_int8, {&blank, 1}, target_);
    const double seconds = timer_(std::move(in_int8));
    // Tighter limits cost accuracy, so they must gain more than a trifle.
    constexpr double kWorthwhile = 0.98;
    if (seconds >=
        (speeds.in_int8.empty() ? speeds.in_float : kWorthwhile * speeds.in_int8.back().second))
      continue;
    // The loosest limits cost next to none, so they take the place of having no limits.
    if (i == 1) speeds.in_int8.clear();
    speeds.in_int8.emplace_back(all[i], seconds);
  }
  return speeds;
}

}  // namespace onnxc
