#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

/// `scores` are log-probabilities [N, classes, ...], and input 1 holds the true classes [N, ...].
ValueId likelihood_loss(OpContext& op, ValueId scores) {
  OpBuilder& b = op.b;
  const TensorType type = b.type(scores);
  Shape shape = type.shape;
  shape.erase(shape.begin() + kChannelAxis);
  const ValueId labels =
      b.conform(op.input(1, Types::Integer), shape, {"the labels must have the shape {}", shape});
  std::optional<ValueId> weights;
  if (op.has_input(2))
    weights =
        b.conform(op.input_like(2, scores), {type.shape[kChannelAxis]},
                  {"there must be one weight for each of {} classes", type.shape[kChannelAxis]});
  const std::optional<int64_t> ignored = op.optional_attribute<int64_t>("ignore_index");
  op.check_indices(labels, {"labels", {0, type.shape[kChannelAxis] - 1}, ignored});

  const auto label = [&](const Coordinates& at) {
    return coordinate_of(b.read(labels, at), type.shape[kChannelAxis]);
  };
  const auto unless_ignored = [&](const Coordinates& at, const Expr& x) {
    if (!ignored) return x;
    return select(equal(cast(b.read(labels, at), ElementType::Int64), *ignored), 0, x);
  };
  const auto weight = [&](const Coordinates& at) {
    return unless_ignored(at, weights ? b.read(*weights, {label(at)}) : literal(type.element, 1));
  };
  const auto loss = [&](const Coordinates& at) {
    Coordinates from = at;
    from.insert(from.begin() + kChannelAxis, label(at));
    return unless_ignored(at, -b.read(scores, from) * weight(at));
  };

  const std::string_view reduction = op.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return b.map(shape, loss);
  const Reduction all{axes_between(0, std::ssize(shape)), false};
  const ValueId total = reduce_formula(b, Combiner::Sum, shape, all, loss);
  if (reduction == "sum") return total;
  return binary(b, total, reduce_formula(b, Combiner::Sum, shape, all, weight), Op::Div);
}

Results negative_log_likelihood_loss(OpContext& op) {
  return likelihood_loss(op, op.image(0, Types::Float));
}

Results softmax_cross_entropy_loss(OpContext& op) {
  const ValueId scores = log_softmax_of(op.b, op.image(0, Types::Float), {kChannelAxis});
  return std::vector{likelihood_loss(op, scores), scores};
}

}  // namespace

OperatorFamily loss_operators() {
  return {"Losses",
          {
              {"NegativeLogLikelihoodLoss", 12, negative_log_likelihood_loss},
              {"SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy_loss},
          }};
}

}  // namespace onnxc
