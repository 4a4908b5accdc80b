#include "frontend/ops/activations.h"
#include "frontend/ops/elementwise.h"

namespace onnxc {
namespace {

/// Lowers an operator that applies `Formula` to each element of a floating-point tensor.
template <Expr (*Formula)(OpContext& op, const Expr& x)>
Results activation(OpContext& op) {
  return unary(op.b, op.input(0, Types::Float), [&](const Expr& x) { return Formula(op, x); });
}

/// Lowers a gated linear unit, which multiplies its second input by the activation of its first.
template <Expr (*Formula)(OpContext& op, const Expr& x)>
Results gated_unit(OpContext& op) {
  const ValueId gates = op.input(0, Types::Float);
  const ValueId values = op.input_like(1, gates);
  const Message mismatch("the inputs must have one shape, but have {} and {}", op.b.shape(gates),
                         op.b.shape(values));
  return binary(op.b, gates, op.b.conform(values, op.b.shape(gates), mismatch),
                [&](const Expr& gate, const Expr& value) { return Formula(op, gate) * value; });
}

Expr sigmoid(OpContext&, const Expr& x) { return activations::sigmoid(x); }

Expr swish(OpContext& op, const Expr& x) { return x * sigmoid(op, x * op.floating("alpha", 1)); }

Expr hard_sigmoid(OpContext& op, const Expr& x) {
  return activations::hard_sigmoid(x, op.floating("alpha", 0.2F), op.floating("beta", 0.5F));
}

Expr hard_swish(OpContext&, const Expr& x) { return activations::hard_swish(x); }

Expr leaky_relu(OpContext& op, const Expr& x) {
  return activations::leaky_relu(x, op.floating("alpha", 0.01F));
}

Expr thresholded_relu(OpContext& op, const Expr& x) {
  return activations::thresholded_relu(x, op.floating("alpha", 1));
}

Expr elu(OpContext& op, const Expr& x) { return activations::elu(x, op.floating("alpha", 1)); }

Expr celu(OpContext& op, const Expr& x) { return activations::celu(x, op.floating("alpha", 1)); }

Expr selu(OpContext& op, const Expr& x) {
  const bool has_short_defaults = op.opset() < 6;
  return activations::elu(x, op.floating("alpha", has_short_defaults ? 1.6732F : 1.67326319F)) *
         op.floating("gamma", has_short_defaults ? 1.0507F : 1.05070102F);
}

Expr gelu(OpContext& op, const Expr& x) {
  const bool is_exact = op.choice("approximate", {"none", "tanh"}) == "none";
  return is_exact ? activations::gelu(x) : activations::tanh_gelu(x);
}

Expr softplus(OpContext&, const Expr& x) { return activations::softplus(x); }

Expr mish(OpContext& op, const Expr& x) { return x * tanh(softplus(op, x)); }

Expr softsign(OpContext&, const Expr& x) { return activations::softsign(x); }

Results shrink(OpContext& op) {
  const float bias = op.floating("bias", 0);
  const float threshold = op.floating("lambd", 0.5F);
  return unary(op.b, op.input(0, Types::Number), [&](const Expr& number) {
    return through_floats(number, [&](const Expr& x) {
      return select(x < -threshold, x + bias, select(x > threshold, x - bias, 0));
    });
  });
}

Results relu(OpContext& op) {
  return unary(op.b, op.input(0, Types::Number), [](const Expr& x) { return max(x, 0); });
}

Results prelu(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId input = op.input(0, Types::Number);
  ValueId slopes = op.input_like(1, input);
  // Before broadcasting came in opset 7, a list of slopes ran along the channels.
  if (op.opset() < 7 && b.type(slopes).rank() == 1 && b.type(slopes).size().bounds().max > 1 &&
      b.type(input).rank() > kChannelAxis)
    slopes = per_channel(b, slopes, input, "slope");
  slopes = b.broadcastable(slopes, b.shape(input), "slope");
  return binary(b, input, slopes,
                [](const Expr& x, const Expr& slope) { return select(x < 0, x * slope, x); });
}

/// Reads one of Clip's bounds, which were attributes before opset 11.
std::optional<Expr> clip_bound(OpContext& op, ValueId input, std::string_view name, int position) {
  if (op.opset() >= 11) {
    if (!op.has_input(position)) return std::nullopt;
    return op.b.read(op.scalar_like(position, input), {});
  }
  const std::optional<float> bound = op.optional_attribute<float>(name);
  if (!bound) return std::nullopt;
  return literal(op.b.type(input).element, *bound);
}

Results clip(OpContext& op) {
  const ValueId input = op.input(0, op.opset() < 11 ? Types::Float : Types::Number);
  const std::optional<Expr> low = clip_bound(op, input, "min", 1);
  const std::optional<Expr> high = clip_bound(op, input, "max", 2);
  return unary(op.b, input, [&](const Expr& x) {
    const Expr raised = low ? max(x, *low) : x;
    return high ? min(raised, *high) : raised;
  });
}

}  // namespace

OperatorFamily activation_operators() {
  return {"Activations",
          {
              {"Celu", 12, activation<celu>},
              {"Clip", 1, clip},
              {"Elu", 1, activation<elu>},
              {"GeGLU", 29, gated_unit<gelu>},
              {"Gelu", 20, activation<gelu>},
              {"HardSigmoid", 1, activation<hard_sigmoid>},
              {"HardSwish", 14, activation<hard_swish>},
              {"LeakyRelu", 1, activation<leaky_relu>},
              {"Mish", 18, activation<mish>},
              {"PRelu", 1, prelu},
              {"Relu", 1, relu},
              {"Selu", 1, activation<selu>},
              {"Shrink", 9, shrink},
              {"Sigmoid", 1, activation<sigmoid>},
              {"Softplus", 1, activation<softplus>},
              {"Softsign", 1, activation<softsign>},
              {"SwiGLU", 28, gated_unit<swish>},
              {"Swish", 24, activation<swish>},
              {"ThresholdedRelu", 10, activation<thresholded_relu>},
          }};
}

}  // namespace onnxc
