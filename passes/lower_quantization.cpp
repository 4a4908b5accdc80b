#include "passes/lower_quantization.h"

#include <algorithm>

#include "passes/fold_constants.h"
#include "passes/merge_common_subexpressions.h"
#include "passes/quantized/fold_scales.h"
#include "passes/quantized/hoist_quantizers.h"
#include "passes/quantized/integer_products.h"
#include "passes/quantized/patterns.h"
#include "passes/quantized/tabulate_activations.h"
#include "passes/remove_dead_code.h"

namespace onnxc {

void lower_quantization(Graph& graph, const Target& target) {
  const auto centres = [](const Node& node) { return node.is<Map>() && as_centred(*node.body()); };
  if (std::ranges::none_of(graph.nodes, centres)) return;
  fold_constants_except(graph, centres);  // Weights and scales become known, and stay quantised.
  merge_common_subexpressions(graph);
  use_integer_products(graph, target);
  remove_dead_code(graph);
  hoist_quantizers(graph);
  remove_dead_code(graph);
  tabulate_activations(graph);
  remove_dead_code(graph);
  fold_scales(graph);
}

}  // namespace onnxc
