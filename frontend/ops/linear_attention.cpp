// Linear attention keeps a matrix S of [key features, value features] for each head, and loops over
// the tokens:
//
//     D = gate * S
//     u = beta * (v - k D)      or just v, without the delta rule
//     S = D + outer(k, u)
//     o = q S
//
// Each token costs the same, whatever came before it. All of this is float32.

#include "frontend/ops/linear_attention.h"

#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/loops.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

/// Each of these tensors is [batch, tokens, heads, features]. Neighbouring heads of a result share
/// a head of a tensor that has fewer, and a single feature serves for all.
struct TokenTensors {
  ValueId queries;
  ValueId keys;
  ValueId values;
  std::optional<ValueId> gates;
  std::optional<ValueId> betas;
};

int64_t packed_features(OpContext& op, int position) {
  const Shape shape = op.b.shape(op.input(position, Types::Float));
  require(shape.size() == 3, "input {} must be [batch, tokens, features], but has the shape {}",
          position, to_string(shape));
  return shape[2].fixed();
}

/// Splits the last axis of an input into heads, as float32.
ValueId read_token_heads(OpContext& op, int position, int64_t heads) {
  OpBuilder& b = op.b;
  const int64_t features = packed_features(op, position);
  require(features > 0 && features % heads == 0,
          "the {} features of input {} cannot be split into {} heads", features, position, heads);
  const Shape queries = b.shape(op.input(0));
  const ValueId packed =
      b.conform(op.input_like(position, op.input(0)), {queries[0], queries[1], features},
                {"input {} must have the queries' batch of {} and their {} tokens", position,
                 queries[0], queries[1]});
  return b.reshape(converted(b, packed, ElementType::Float32),
                   {queries[0], queries[1], heads, features / heads});
}

TokenTensors read_token_tensors(OpContext& op) {
  OpBuilder& b = op.b;
  const auto query_heads = op.attribute<int64_t>("q_num_heads");
  const auto key_heads = op.attribute<int64_t>("kv_num_heads");
  const int64_t given = op.integer("v_num_heads", 0);
  const int64_t heads = given == 0 ? key_heads : given;
  require(query_heads > 0 && key_heads > 0 && query_heads % key_heads == 0,
          "q_num_heads must be a positive multiple of kv_num_heads, but they are {} and {}",
          query_heads, key_heads);
  require(given == 0 || (given > 0 && given % key_heads == 0 && query_heads == key_heads),
          "v_num_heads must be a multiple of kv_num_heads, which q_num_heads must then equal");
  TokenTensors tensors{read_token_heads(op, 0, query_heads), read_token_heads(op, 1, key_heads),
                       read_token_heads(op, 2, heads)};
  const Extent key_size = b.shape(tensors.keys)[3];
  require(b.shape(tensors.queries)[3] == key_size, "the heads of queries and keys differ in size");

  const std::string_view rule =
      op.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  require(
      op.has_input(4) == rule.starts_with("gated") && op.has_input(5) == rule.ends_with("delta"),
      "decay must be given just for the gated rules, and beta just for the delta rules");
  if (op.has_input(4)) {
    const ValueId decay = read_token_heads(op, 4, heads);
    require(b.shape(decay)[3] == 1 || b.shape(decay)[3] == key_size,
            "decay must have an entry for each head, or for each of its {} key features", key_size);
    tensors.gates = unary(b, decay, [](const Expr& logarithm) { return exp(logarithm); });
  }
  if (op.has_input(5)) {
    const int64_t count = packed_features(op, 5);
    require(count == 1 || count == heads, "beta must have 1 or {} entries for each token", heads);
    tensors.betas = read_token_heads(op, 5, count);
  }
  return tensors;
}

/// TokenStep adds the work of one token to the loop's body, or to the operator's own region where
/// the loop is unrolled. Its coordinates begin with an item of the batch and a head.
class TokenStep {
 public:
  TokenStep(OpContext& op, Region& region, TokenTensors tensors, Extent token, ValueId state)
      : b_(region.b), tensors_(tensors), token_(std::move(token)), state_(state) {
    if (&region == &op.region()) return;
    b_.set_origin({"linear_attention", {op.full_name()}});
    for (ValueId* tensor : {&tensors_.queries, &tensors_.keys, &tensors_.values})
      *tensor = region.capture(*tensor);
    for (std::optional<ValueId>* tensor : {&tensors_.gates, &tensors_.betas})
      if (*tensor) *tensor = region.capture(**tensor);
  }

  ValueId next_state() {
    const ValueId update = updates();
    return b_.map(b_.shape(state_), [&](const Coordinates& at) {
      return decayed(at) + read(tensors_.keys, at, at[2]) * b_.read(update, {at[0], at[1], at[3]});
    });
  }

  /// Returns [batch, heads, value features].
  ValueId outputs(ValueId state) {
    const Shape shape = b_.shape(state);
    const int64_t heads = std::max(shape[1].fixed(), b_.shape(tensors_.queries)[2].fixed());
    return b_.reduce(Combiner::Sum, {shape[0], heads, shape[3]}, {shape[2]},
                     [&](const Coordinates& at, const Coordinates& k) {
                       return read(tensors_.queries, at, k[0], heads) *
                              b_.read(state, {at[0], at[1] / (heads / shape[1]), k[0], at[2]});
                     });
  }

 private:
  /// Reads the token's entry for the head `at[1]`, which is by default one of the state's.
  Expr read(ValueId tensor, const Coordinates& at, const Expr& feature,
            const std::optional<Extent>& heads = {}) const {
    const Shape shape = b_.shape(tensor);
    const Extent sharing = heads.value_or(b_.shape(state_)[1]) / shape[2];
    return b_.read(tensor, {at[0], token_, at[1] / sharing, shape[3] == 1 ? 0 : feature});
  }

  Expr decayed(const Coordinates& at) const {
    const Expr entry = b_.read(state_, at);
    return tensors_.gates ? entry * read(*tensors_.gates, at, at[2]) : entry;
  }

  /// Returns u, as [batch, heads, value features].
  ValueId updates() {
    const Shape state = b_.shape(state_);
    const Shape shape = {state[0], state[1], state[3]};
    const auto value = [&](const Coordinates& at) { return read(tensors_.values, at, at[2]); };
    if (!tensors_.betas) return b_.map(shape, value);
    const ValueId recalled = b_.reduce(
        Combiner::Sum, shape, {state[2]}, [&](const Coordinates& at, const Coordinates& k) {
          return read(tensors_.keys, at, k[0]) * decayed({at[0], at[1], k[0], at[2]});
        });
    return b_.map(shape, [&](const Coordinates& at) {
      return read(*tensors_.betas, at, 0) * (value(at) - b_.read(recalled, at));
    });
  }

  OpBuilder& b_;
  TokenTensors tensors_;
  Extent token_;
  ValueId state_;
};

}  // namespace

Results linear_attention(OpContext& op) {
  OpBuilder& b = op.b;
  op.ignore_attribute("chunk_size");  // This is only a hint for implementations that use chunks.
  const TokenTensors tensors = read_token_tensors(op);
  const Shape values = b.shape(tensors.values);
  const Shape shape = {values[0], values[2], b.shape(tensors.keys)[3], values[3]};
  const ElementType type = b.type(op.input(0)).element;
  const ValueId past = op.has_input(3) ? b.conform(op.input(3, Types::Float), shape,
                                                   {"past_state must have the shape {}", shape})
                                       : filled(b, shape, literal(type, 0));

  const auto write_trip = [&](Region& region, const Extent& token, const OnnxValues& carried) {
    TokenStep step(op, region, tensors, token, std::get<ValueId>(carried[0]));
    const ValueId state = step.next_state();
    std::vector rows = {step.outputs(state)};
    if (op.is_output_used(2)) rows.push_back(state);
    return TripResults{always(region.b), {state}, rows};
  };
  const std::vector<ValueId> looped = tensors_in(
      counted_loop(op, values[1], {converted(b, past, ElementType::Float32)}, write_trip));

  const auto by_batch = [&](ValueId rows) {
    Axes order = axes_between(0, b.type(rows).rank());
    std::swap(order[0], order[1]);
    return transposed(b, rows, order);
  };
  const float given = op.floating("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(shape[2].fixed());
  const ValueId heads =
      unary(b, by_batch(looped[1]), [&](const Expr& x) { return cast(x * scale, type); });
  std::vector results = {b.reshape(heads, {values[0], values[1], b.shape(heads)[2] * values[3]}),
                         converted(b, looped[0], b.type(past).element)};
  if (op.is_output_used(2))
    results.push_back(converted(b, by_batch(looped[2]), b.type(past).element));
  // A float32 state stays so beside bfloat16 tokens.
  op.set_narrow_result(nullptr);
  for (size_t i = 0; i < results.size(); ++i)
    b.as_narrow(results[i], b.narrow_type(op.input(i > 0 && op.has_input(3) ? 3 : 0)));
  return results;
}

}  // namespace onnxc
