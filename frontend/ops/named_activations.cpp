#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "frontend/messages.h"
#include "frontend/ops/activations.h"

namespace onnxc::activations {
namespace {

constexpr auto kNamed = std::to_array<Named>({
    {"Affine", 1, 0, [](const Expr& x, float a, float b) { return x * a + b; }},
    {"Celu", 1, {}, [](const Expr& x, float a, float) { return celu(x, a); }},
    {"Clip", -INFINITY, INFINITY, [](const Expr& x, float a, float b) { return clamp(x, a, b); }},
    {"Elu", 1, {}, [](const Expr& x, float a, float) { return elu(x, a); }},
    {"HardSigmoid", 0.2F, 0.5F, hard_sigmoid},
    {"HardSwish", {}, {}, [](const Expr& x, float, float) { return hard_swish(x); }},
    {"LeakyRelu", 0.01F, {}, [](const Expr& x, float a, float) { return leaky_relu(x, a); }},
    {"ParametricSoftplus", 1, 1,
     [](const Expr& x, float a, float b) { return a * softplus(x * b); }},
    {"Relu", {}, {}, [](const Expr& x, float, float) { return max(x, 0); }},
    {"ScaledTanh", 1, 1, [](const Expr& x, float a, float b) { return a * tanh(x * b); }},
    {"Selu", 1.67326319F, 1.05070102F,
     [](const Expr& x, float a, float b) { return elu(x, a) * b; }},
    {"Sigmoid", {}, {}, [](const Expr& x, float, float) { return sigmoid(x); }},
    {"Softplus", {}, {}, [](const Expr& x, float, float) { return softplus(x); }},
    {"Softsign", {}, {}, [](const Expr& x, float, float) { return softsign(x); }},
    {"Tanh", {}, {}, [](const Expr& x, float, float) { return tanh(x); }},
    {"ThresholdedRelu",
     1,
     {},
     [](const Expr& x, float a, float) { return thresholded_relu(x, a); }},
});

}  // namespace

const Named& named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto* const found = std::ranges::find_if(kNamed, [&](const Named& activation) {
    return std::ranges::equal(activation.name, name, {}, lower, lower);
  });
  require(found != kNamed.end(), "the activation {} is not one of ONNX's", quote(name));
  return *found;
}

}  // namespace onnxc::activations
