#include "driver/reports/rounding.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "ir/evaluator.h"

namespace onnxc {
namespace {

/// We try this many sets of random errors. Each is tried with both signs, so that one of the two
/// crosses any threshold that lies within reach.
constexpr unsigned kSetsOfErrors = 4;

/// Returns the relative error that a correct kernel may have. A float16 result is rounded once,
/// from float32 accumulators. Wider types gather the errors of long sums and of Winograd's
/// transforms, for which this allows 64 units in the last place.
double largest_relative_error(ElementType type) {
  if (type == ElementType::Float16) return 0x1p-10;
  return type == ElementType::Float32 ? 0x1p-17 : 0x1p-46;
}

Tensor with_errors(const Tensor& tensor, double sign, std::minstd_rand& random) {
  if (!is_float(tensor.type().element)) return tensor;
  const double largest = largest_relative_error(tensor.type().element);
  std::uniform_real_distribution<double> error(-largest, largest);
  return Tensor::generate(tensor.type(), [&](int64_t offset) {
    return Scalar::from_float(tensor.float_at(offset) * (1 + sign * error(random)));
  });
}

using NodeEvaluator = std::function<std::vector<Tensor>(const Node&, std::vector<Tensor> operands)>;

Tensor evaluate_by(const Graph& layer, const std::vector<Tensor>& inputs,
                   const NodeEvaluator& evaluate_node) {
  PerValue<std::optional<Tensor>> tensors(layer.values.size());
  for (const ValueId value : layer.value_ids()) tensors[value] = layer.values[value].constant;
  for (size_t i = 0; i < inputs.size(); ++i) tensors[layer.inputs[i].value] = inputs[i];
  for (const Node& node : layer.nodes) {
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) operands.push_back(tensors[input].value());
    for (size_t i = 0; Tensor & output : evaluate_node(node, std::move(operands)))
      tensors[node.outputs[i++]] = std::move(output);
  }
  return tensors[layer.outputs.front().value].value();
}

/// Evaluates the layer as if every node read its floats with a small relative error.
Tensor evaluate_with_errors(const Graph& layer, const std::vector<Tensor>& inputs, unsigned seed,
                            double sign) {
  std::minstd_rand random(seed);
  return evaluate_by(layer, inputs, [&](const Node& node, std::vector<Tensor> operands) {
    for (Tensor& operand : operands) operand = with_errors(operand, sign, random);
    return evaluate(layer, node, operands);
  });
}

/// Evaluates the layer as if each Float16 convolution or matrix product were off by `share` of the
/// sum of its products' magnitudes.
Tensor evaluate_with_sums_off(const Graph& layer, const std::vector<Tensor>& inputs, double share) {
  return evaluate_by(layer, inputs, [&](const Node& node, std::vector<Tensor> operands) {
    std::vector<Tensor> sums = evaluate(layer, node, operands);
    const bool is_product = node.is<Conv>() || node.is<MatMul>();
    if (!is_product || operands.back().type().element != ElementType::Float16) return sums;
    for (Tensor& factor : operands)
      factor = Tensor::generate(factor.type(), [&](int64_t i) {
        return Scalar::from_float(std::abs(factor.float_at(i)));
      });
    const Tensor magnitudes = evaluate(layer, node, operands).front();
    sums[0] = Tensor::generate(sums[0].type(), [&](int64_t i) {
      return Scalar::from_float(sums[0].float_at(i) + share * magnitudes.float_at(i));
    });
    return sums;
  });
}

bool is_same_number(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// A Spread records how far the injected errors have moved each element of a result.
struct Spread {
  /// Each element has moved at most this far from its expected value, or from 0 if that is not
  /// finite.
  std::vector<double> distance;
  std::vector<bool> met_actual;

  void add(const Tensor& trial, const Tensor& expected, const Tensor& actual) {
    for (int64_t i = 0, size = trial.size(); i < size; ++i) {
      if (is_same_number(trial.float_at(i), actual.float_at(i))) met_actual[i] = true;
      if (const double moved = distance_from(expected, trial, i); std::isfinite(moved))
        distance[i] = std::max(distance[i], moved);
    }
  }

  static double distance_from(const Tensor& expected, const Tensor& other, int64_t offset) {
    const double centre = expected.float_at(offset);
    return std::abs(other.float_at(offset) - (std::isfinite(centre) ? centre : 0));
  }
};

}  // namespace

Tensor allowing_for_half_sums(const Graph& layer, const std::vector<Tensor>& inputs,
                              const Tensor& expected, const Tensor& actual) {
  constexpr double kShare = 0x1p-9;
  const Tensor below = evaluate_with_sums_off(layer, inputs, -kShare);
  const Tensor above = evaluate_with_sums_off(layer, inputs, kShare);
  return Tensor::generate(expected.type(), [&](int64_t i) {
    const auto [least, most] =
        std::minmax({below.float_at(i), expected.float_at(i), above.float_at(i)});
    return (least <= actual.float_at(i) && actual.float_at(i) <= most ? actual : expected).at(i);
  });
}

Tensor allowing_for_rounding(const Graph& layer, const std::vector<Tensor>& inputs,
                             const Tensor& expected, const Tensor& actual) {
  const auto size = static_cast<size_t>(expected.size());
  if (size == 0) return expected;
  Spread spread{std::vector<double>(size), std::vector<bool>(size)};
  for (unsigned seed = 1; seed <= kSetsOfErrors; ++seed)
    for (const double sign : {1.0, -1.0})
      spread.add(evaluate_with_errors(layer, inputs, seed, sign), expected, actual);

  // Where the errors scramble most elements, a few stay near their values by chance. So every
  // element is also allowed the median distance.
  std::vector<double> sorted = spread.distance;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  return Tensor::generate(expected.type(), [&](int64_t i) {
    const bool is_explained = spread.met_actual[i] || Spread::distance_from(expected, actual, i) <=
                                                          2 * (spread.distance[i] + *median);
    return (is_explained ? actual : expected).at(i);
  });
}

}  // namespace onnxc
