// ONNX Runtime's optimiser fuses neighbouring nodes into these operators. They are taken apart
// again here, and then fuse as the plain ones do.

#include "frontend/ops/activations.h"
#include "frontend/ops/convolution.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/products.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

/// Applies the activation that the attribute `activation` names, if there is one.
ValueId activated(OpContext& op, ValueId x, std::optional<float> alpha, std::optional<float> beta) {
  const std::string name = op.optional_attribute<std::string>("activation").value_or("");
  if (name.empty()) return x;
  const activations::Named& activation = activations::named(name);
  op.b.set_label(default_label(activation.name));
  return unary(op.b, x, [&](const Expr& element) {
    return activation.formula(element, alpha.value_or(activation.alpha.value_or(0)),
                              beta.value_or(activation.beta.value_or(0)));
  });
}

Results fused_conv(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  ValueId sums = with_conv_bias(op, convolved(op, image, op.input_like(1, image)));
  if (op.has_input(3)) {
    op.b.set_label("add");
    sums = binary(op.b, sums, op.input_like(3, sums), Op::Add);
  }
  const auto given = op.optional_attribute<std::vector<float>>("activation_params");
  const auto parameter = [&](size_t i) {
    return given && i < given->size() ? std::optional((*given)[i]) : std::nullopt;
  };
  return activated(op, sums, parameter(0), parameter(1));
}

/// The image and the weights have their channels last.
Results channels_last_conv(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  const ValueId weights = op.input_like(1, image);
  require(op.b.type(weights).rank() == op.b.type(image).rank(),
          "the image and the weights must have as many axes");
  op.b.set_label("");
  const ValueId planes = with_channels_first(op.b, image);
  const ValueId sums = convolved(op, planes, with_channels_first(op.b, weights));
  return with_channels_last(op.b, with_conv_bias(op, sums));
}

Results fused_gemm(OpContext& op) {
  const std::optional<float> beta = op.optional_attribute<float>("activation_beta");
  const std::optional<float> gamma = op.optional_attribute<float>("activation_gamma");
  const ValueId rows = gemm_factor(op, op.input(0, Types::Float), "transA");
  return activated(op, general_product(op, rows), op.optional_attribute<float>("activation_alpha"),
                   gamma ? gamma : beta);
}

/// `transBatch` moves a factor's first axis to just before its last, and `trans` then exchanges the
/// last two.
ValueId fused_matmul_factor(OpContext& op, ValueId factor, const std::string& side) {
  Axes order = axes_between(0, op.b.type(factor).rank());
  const bool moves_first = op.flag("transBatch" + side);
  const bool is_transposed = op.flag("trans" + side);
  if (order.size() < 2) return factor;
  if (moves_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (is_transposed) std::swap(order.end()[-2], order.back());
  return transposed(op.b, factor, order);
}

Results fused_matmul(OpContext& op) {
  OpBuilder& b = op.b;
  b.set_label("");
  const ValueId lhs = fused_matmul_factor(op, op.input(0, Types::Float), "A");
  const ValueId rhs = fused_matmul_factor(op, op.input_like(1, lhs), "B");
  b.set_label("matmul");
  const ValueId product = matrix_product(b, lhs, rhs);
  const float alpha = op.floating("alpha", 1);
  b.set_label("");
  return alpha == 1 ? product : unary(b, product, [&](const Expr& x) { return x * alpha; });
}

/// Adds input `position`, if it is given, along the last axis.
ValueId plus_bias(OpContext& op, ValueId x, int position) {
  if (!op.has_input(position)) return x;
  return binary(op.b, x, op.b.broadcastable(op.input_like(position, x), op.b.shape(x), "bias"),
                Op::Add);
}

template <Expr (*Gelu)(const Expr&)>
Results biased_gelu(OpContext& op) {
  op.b.set_label("gelu");
  return unary(op.b, plus_bias(op, op.input(0, Types::Float), 1), Gelu);
}

Results gemm_fast_gelu(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  op.b.set_label("matmul");
  const ValueId product = matrix_product(op.b, x, op.input_like(1, x));
  op.b.set_label("gelu");
  return unary(op.b, plus_bias(op, product, 2), activations::tanh_gelu);
}

/// The second half of the last axis gates the first.
Results bias_split_gelu(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = plus_bias(op, op.image(0, Types::Float), 1);
  const Extent half = b.shape(x).back() / 2;
  const std::vector<ValueId> halves = parts_of(b, x, b.type(x).rank() - 1, {half, half});
  return binary(b, halves[0], halves[1], [](const Expr& value, const Expr& gate) {
    return value * activations::gelu(gate);
  });
}

/// ONNX Runtime's optimiser writes QuickGelu also for SiLU.
Results quick_gelu(OpContext& op) {
  const float alpha = op.floating("alpha", 1.702F);
  return unary(op.b, op.input(0, Types::Float),
               [&](const Expr& x) { return x * activations::sigmoid(x * alpha); });
}

Results bias_add(OpContext& op) {
  const ValueId biased = plus_bias(op, op.input(0, Types::Float), 1);
  return binary(op.b, biased, op.input_like(2, biased), Op::Add);
}

Results bias_softmax(OpContext& op) {
  op.ignore_attribute("is_inner_broadcast");  // The bias's shape says as much.
  const ValueId x = plus_bias(op, op.input(0, Types::Float), 1);
  const int rank = op.b.type(x).rank();
  return softmax_of(op.b, x, axes_between(resolve_axis(op.integer("axis", 1), rank), rank));
}

}  // namespace

OperatorFamily microsoft_fused_operators() {
  return {"Fused operators, in the domain `com.microsoft`",
          {
              {"BiasAdd", 1, bias_add},
              {"BiasGelu", 1, biased_gelu<activations::gelu>},
              {"BiasSoftmax", 1, bias_softmax},
              {"BiasSplitGelu", 1, bias_split_gelu},
              {"FastGelu", 1, biased_gelu<activations::tanh_gelu>},
              {"FusedConv", 1, fused_conv, "1 to 3 spatial axes"},
              {"FusedGemm", 1, fused_gemm},
              {"FusedMatMul", 1, fused_matmul},
              {"Gelu", 1, biased_gelu<activations::gelu>},
              {"GemmFastGelu", 1, gemm_fast_gelu},
              {"NhwcConv", 1, channels_last_conv, "1 to 3 spatial axes"},
              {"QuickGelu", 1, quick_gelu},
              {"TransposeMatMul", 1, fused_matmul},
          },
          kMicrosoftDomain};
}

}  // namespace onnxc
