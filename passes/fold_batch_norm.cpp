#include "passes/fold_batch_norm.h"

#include <algorithm>
#include <cmath>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {
namespace {

/// The Maps in `steps` together compute `convolution * scale[channel] + shift[channel]`.
struct AffineChain {
  std::vector<double> scale;
  std::vector<double> shift;
  std::vector<const Node*> steps;
};

/// Returns an operand's value for each channel of `node`'s output, if the operand is a constant
/// that varies along no other axis.
std::optional<std::vector<double>> per_channel_values(const Graph& graph, const Node& node,
                                                      const Expr& term) {
  const Shape& shape = graph.shape(node.output());
  const int64_t channels = shape[kChannelAxis].fixed();
  if (const std::optional<Scalar> value = term.constant())
    return std::vector<double>(channels, value->floating());

  const auto* read = term.as<Element>();
  if (read == nullptr) return std::nullopt;
  const std::optional<Tensor>& source = graph.values[node.inputs[read->input]].constant;
  if (!source || !is_inside(term.operands(), source->type().shape).is_integer(1))
    return std::nullopt;
  const Expr offset = flatten(term.operands(), source->shape());
  if (offset.constant())
    return std::vector<double>(channels, source->float_at(offset.constant()->integer()));
  if (offset != axis_symbols(shape)[kChannelAxis]) return std::nullopt;

  std::vector<double> values(channels);
  for (int64_t channel = 0; channel < channels; ++channel)
    values[channel] = source->float_at(channel);
  return values;
}

/// Adds `node` to the chain if it scales or shifts `running` by finite per-channel constants.
bool extend(AffineChain& chain, const Graph& graph, const Node& node, ValueId running) {
  if (!node.is<Map>() || !reads_pointwise(graph, node, running)) return false;
  const Expr& body = *node.body();
  const auto is_running = [&](const Expr& term) {
    return term.as<Element>() != nullptr && node.inputs[term.as<Element>()->input] == running;
  };
  const bool commutes = body.is(Op::Add) || body.is(Op::Mul);
  if (!commutes && !body.is(Op::Sub) && !body.is(Op::Div)) return false;
  const int running_side = commutes && is_running(body.operand(1)) ? 1 : 0;
  const auto operands = per_channel_values(graph, node, body.operand(1 - running_side));
  if (!is_running(body.operand(running_side)) || !operands) return false;

  std::vector<double> scales = chain.scale;
  std::vector<double> shifts = chain.shift;
  for (size_t channel = 0; channel < operands->size(); ++channel) {
    const double operand = (*operands)[channel];
    double& scale = scales[channel];
    double& shift = shifts[channel];
    if (body.is(Op::Add) || body.is(Op::Sub)) {
      shift += body.is(Op::Add) ? operand : -operand;
    } else {
      const double factor = body.is(Op::Mul) ? operand : 1 / operand;
      scale *= factor;
      shift *= factor;
    }
    if (!std::isfinite(static_cast<float>(scale)) || !std::isfinite(static_cast<float>(shift)))
      return false;
  }
  chain.scale = std::move(scales);
  chain.shift = std::move(shifts);
  chain.steps.push_back(&node);
  return true;
}

AffineChain chain_after(const Graph& graph, const Uses& uses, const Node& conv) {
  const int64_t channels = graph.shape(conv.output())[kChannelAxis].fixed();
  AffineChain chain{std::vector<double>(channels, 1), std::vector<double>(channels, 0), {}};
  ValueId running = conv.output();
  while (const Node* next = uses.sole_reader(running)) {
    if (!extend(chain, graph, *next, running)) break;
    running = next->output();
  }
  return chain;
}

bool is_mere_bias(const AffineChain& chain) {
  return chain.steps.empty() || (chain.steps.size() == 1 && chain.steps[0]->body()->is(Op::Add));
}

/// Appends the convolution with its new weights, and a bias Map that defines the chain's result.
void append_folded(Graph& graph, Node conv, const AffineChain& chain) {
  GraphBuilder b(graph);
  const Tensor weights = *graph.values[conv.inputs[1]].constant;
  const int64_t filter_size = weights.size() / weights.shape()[0];
  conv.inputs[1] = b.constant(Tensor::generate(weights.type(), [&](int64_t offset) {
    return Scalar::from_float(weights.at(offset).floating() * chain.scale[offset / filter_size]);
  }));
  graph.nodes.push_back(conv);

  TensorType bias_type{weights.type().element, Shape(weights.shape().size() - 1, 1)};
  bias_type.shape[0] = weights.shape()[0];
  const ValueId bias = b.constant(Tensor::generate(
      bias_type, [&](int64_t channel) { return Scalar::from_float(chain.shift[channel]); }));
  Origin origin;
  for (const Node* step : chain.steps)
    std::ranges::copy(step->origin.onnx_nodes, std::back_inserter(origin.onnx_nodes));
  b.set_origin(origin);
  b.elementwise({conv.output(), bias}, [](const auto& x) { return x[0] + x[1]; });
  graph.nodes.back().outputs = {chain.steps.back()->output()};
}

}  // namespace

void fold_batch_norm(Graph& graph) {
  const Uses uses(graph);
  PerValue<bool> folded(graph.values.size());
  // `uses` points into the old nodes, which stay at their addresses when the vector is moved.
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (node.is<Map>() && folded[node.output()]) continue;
    const bool can_fold = node.is<Conv>() && graph.values[node.inputs[1]].constant &&
                          is_float(graph.type(node.output()).element);
    const AffineChain chain = can_fold ? chain_after(graph, uses, node) : AffineChain{};
    if (is_mere_bias(chain)) {
      graph.nodes.push_back(node);
      continue;
    }
    append_folded(graph, node, chain);
    // The old weights are freed now, or all of the model's weights would be held twice.
    if (uses.sole_reader(node.inputs[1]) != nullptr && node.inputs[0] != node.inputs[1])
      graph.values[node.inputs[1]].constant.reset();
    for (const Node* step : chain.steps) folded[step->output()] = true;
  }
}

}  // namespace onnxc
