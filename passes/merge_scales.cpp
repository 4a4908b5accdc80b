#include "passes/merge_scales.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {
namespace {

/// The Maps in `steps` together compute `input * scale + shift`.
struct ScaleChain {
  ValueId input{};
  double scale = 1;
  std::optional<double> shift;
  std::vector<const Node*> steps;
};

std::optional<double> single_value(const Graph& graph, const Node& node, const Expr& term) {
  if (const std::optional<Scalar> value = term.constant()) return value->floating();
  const auto* read = term.as<Element>();
  if (read == nullptr) return std::nullopt;
  const std::optional<Tensor>& source = graph.values[node.inputs[read->input]].constant;
  if (!source || source->size() != 1 ||
      !is_inside(term.operands(), source->type().shape).is_integer(1))
    return std::nullopt;
  return source->float_at(0);
}

/// Returns the constant that a Map of the form `x op constant` has, which may also come first if
/// the operation commutes.
std::optional<double> constant_beside(const Graph& graph, const Node& node, Op op, ValueId x) {
  if (!node.is<Map>() || !node.body()->is(op) || node.body()->element() != ElementType::Float32 ||
      !reads_pointwise(graph, node, x))
    return std::nullopt;
  for (int side = 0; side < (op == Op::Div ? 1 : 2); ++side) {
    const auto* read = node.body()->operand(side).as<Element>();
    if (read != nullptr && node.inputs[read->input] == x)
      return single_value(graph, node, node.body()->operand(1 - side));
  }
  return std::nullopt;
}

bool is_moderate_factor(double factor) {
  constexpr double kLargest = 0x1p10;
  return 1 / kLargest <= std::abs(factor) && std::abs(factor) <= kLargest;
}

ScaleChain scale_chain_from(const Graph& graph, const Uses& uses, const Node& first,
                            ValueId input) {
  ScaleChain chain{input};
  ValueId running = input;
  double largest_scale = 1;
  for (const Node* node = &first; node != nullptr; node = uses.sole_reader(running)) {
    const double factor =
        constant_beside(graph, *node, Op::Mul, running)
            .value_or(1 / constant_beside(graph, *node, Op::Div, running).value_or(INFINITY));
    if (!is_moderate_factor(factor) || !is_moderate_factor(chain.scale * factor)) break;
    chain.scale *= factor;
    largest_scale = std::max(largest_scale, std::abs(chain.scale));
    chain.steps.push_back(node);
    running = node->output();
  }
  if (chain.steps.size() < 2 || largest_scale > std::max(1.0, std::abs(chain.scale))) return {};
  if (const Node* next = uses.sole_reader(running)) {
    chain.shift = constant_beside(graph, *next, Op::Add, running);
    if (chain.shift) chain.steps.push_back(next);
  }
  return chain;
}

void append_merged(Graph& graph, const ScaleChain& chain) {
  GraphBuilder b(graph);
  // The coefficients are tensors, so that layers which differ only in them share a kernel.
  const auto coefficient = [&](double value) {
    const std::vector elements{static_cast<float>(value)};
    return b.read(b.constant(Tensor::from({ElementType::Float32, {1}}, elements)), {0});
  };
  Origin origin{chain.steps.front()->origin.label};
  for (const Node* step : chain.steps)
    std::ranges::copy(step->origin.onnx_nodes, std::back_inserter(origin.onnx_nodes));
  b.set_origin(std::move(origin));
  b.map(b.shape(chain.input), [&](const Coordinates& at) {
    const Expr x = b.read(chain.input, at);
    const Expr scale = coefficient(chain.scale);
    return chain.shift ? mul_add(x, scale, coefficient(*chain.shift)) : x * scale;
  });
  graph.nodes.back().outputs = chain.steps.back()->outputs;
}

}  // namespace

void merge_scales(Graph& graph, ResultsGo results) {
  const Uses uses(graph);
  std::map<const Node*, ScaleChain> chain_ending_in;
  std::set<const Node*> in_chain;
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (in_chain.contains(&node) || graph.values[input].constant) continue;
      const ScaleChain chain = scale_chain_from(graph, uses, node, input);
      in_chain.insert(chain.steps.begin(), chain.steps.end());
      if (!chain.steps.empty()) chain_ending_in[chain.steps.back()] = chain;
    }
  }
  if (in_chain.empty()) return;
  const PerValue<double> margins = find_error_margins(graph, results);
  // The chains point into the old nodes, which stay at their addresses when the vector is moved.
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (chain_ending_in.contains(&node) && margins[node.output()] >= kLeastErrorMargin) {
      append_merged(graph, chain_ending_in.at(&node));
    } else {
      graph.nodes.push_back(node);
    }
  }
}

}  // namespace onnxc
