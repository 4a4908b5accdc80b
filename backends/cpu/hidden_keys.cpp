#include "backends/cpu/hidden_keys.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/common/lanes.h"
#include "backends/common/tiling.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

/// A logit this far below the top has a weight of zero, even among subnormal floats.
constexpr double kHidingGap = 128;

bool mentions(const Expr& formula, const Expr& score) {
  return std::ranges::count(post_order(formula), score) > 0;
}

/// Rounding is monotonic, so this holds for floats as it does for real numbers.
bool is_monotonic_in(const Expr& formula, const Expr& score) {
  if (formula == score || !mentions(formula, score)) return true;
  const std::vector<Expr>& operands = formula.operands();
  const auto has_score = [&](const Expr& operand) { return mentions(operand, score); };
  const bool takes_one = std::ranges::count_if(operands, has_score) == 1;
  const bool keeps_order =
      ((formula.is(Op::Add) || formula.is(Op::Sub) || formula.is(Op::Mul)) && takes_one) ||
      (formula.is(Op::Div) && !has_score(operands[1])) ||
      (formula.is(Op::Select) && !has_score(operands[0]));
  return keeps_order && std::ranges::all_of(operands, [&](const Expr& operand) {
           return is_monotonic_in(operand, score);
         });
}

/// A division takes as long as six multiply-adds. Multiplying by the reciprocal of a constant adds
/// one rounding to the many of the score's own sum.
Expr without_divisions_by_constants(const Expr& logits) {
  return rewrite(logits, [](const Expr& part, const std::vector<Expr>& in) -> std::optional<Expr> {
    if (!part.is(Op::Div) || !is_float(part.element()) || !in[1].constant()) return std::nullopt;
    const double divisor = in[1].constant()->floating();
    if (!(std::abs(divisor) > 1e-9 && std::abs(divisor) < 1e9)) return std::nullopt;
    return in[0] * (1 / divisor);
  });
}

}  // namespace

Expr quick_logits(const AttentionAccess& attention, TaskAccess& access,
                  const AttentionAccess::Scores& scores) {
  return without_divisions_by_constants(attention.logits(access, scores));
}

bool may_hide_keys(const Task& task, const AttentionAccess& attention) {
  constexpr int64_t kFewestKeys = 65;
  constexpr int kLanes = 2;
  if (attention.keys().bounds().max < kFewestKeys) return false;
  KernelBuilder b;
  TaskAccess access(b, task);
  const auto [batch, at] =
      parallel_over(b, attention.batch(), {attention.queries(), attention.keys() / kLanes});
  const Expr score = b.read(b.variable("score", zeros(kLanes)));
  const Expr logits = attention.logits(access, {batch, at[0], ramp(at[1] * kLanes, kLanes), score});
  // Nothing is hidden unless something but the score differs from key to key.
  const auto differs = [&](const Expr& part) {
    return part != score && part.lanes() > 1 && (part.is(Op::Ramp) || part.as<Symbol>() != nullptr);
  };
  return std::ranges::any_of(post_order(logits), differs) && is_monotonic_in(logits, score);
}

HiddenKeys::HiddenKeys(TaskAccess& access, const AttentionAccess& attention, Coordinates batch,
                       int lanes)
    : access_(access),
      b_(access.builder()),
      attention_(attention),
      batch_(std::move(batch)),
      lanes_(lanes),
      of_queries_(b_.variable("greatest_query", zeros(lanes, ElementType::Int32))),
      of_keys_(b_.variable("greatest_key", zeros(lanes, ElementType::Int32))),
      of_values_(b_.variable("greatest_value", zeros(lanes, ElementType::Int32))),
      bound_(b_.variable("bound", zeros(1))) {}

void HiddenKeys::note(VariableId greatest, const Expr& vector) {
  b_.assign(greatest, max(b_.read(greatest), bitcast(abs(vector), ElementType::Int32)));
}

void HiddenKeys::start_block() {
  for (const VariableId greatest : {of_keys_, of_values_})
    b_.assign(greatest, zeros(lanes_, ElementType::Int32));
}

void HiddenKeys::end_block() {
  const auto magnitude = [&](VariableId greatest) {
    return bitcast(combine_lanes(Op::Max, b_.read(greatest)), ElementType::Float32);
  };
  // Doubling the number of terms covers their rounding errors.
  const auto terms = static_cast<double>(2 * attention_.scores().channels.fixed());
  const Expr bound = magnitude(of_queries_) * magnitude(of_keys_) * terms;
  b_.assign(bound_, select((bound <= FLT_MAX) & (magnitude(of_values_) <= FLT_MAX), bound, NAN));
}

Expr HiddenKeys::logits(const Expr& query, const Expr& keys, const Expr& score) const {
  return quick_logits(attention_, access_, {batch_, query, keys, splat(score, keys.lanes())});
}

Expr HiddenKeys::visible_vectors(const Coordinates& queries,
                                 const std::function<Expr(int64_t row)>& top_of,
                                 const Expr& first_key, const Expr& vectors) {
  const Expr bound = b_.read(bound_);
  const VariableId visible = b_.variable("visible", vectors);
  const auto last_row = std::ssize(queries) - 1;
  const auto first_of = [&](const Expr& vector) {
    return b_.let_within("key", first_key + vector * lanes_, Range::below(attention_.keys()));
  };
  const Expr first = first_of(0);

  const auto search = [&] {
    // The block's first key may be the only one yet that tells how great a top will be.
    std::vector<Expr> limits;
    for (int64_t row = 0; row <= last_row; ++row) {
      const Expr least =
          min(logits(queries[row], first, bound), logits(queries[row], first, -bound));
      limits.push_back(max(top_of(row), least) - kHidingGap);
    }
    b_.loop("hidden", vectors, [&](const Expr& done) {
      const Expr vector = vectors - 1 - done;
      b_.branch(equal(b_.read(visible), vector + 1), [&] {
        // A partial vector reaches back into the one before it, which spares all masks.
        const Extent last_start = attention_.keys() - lanes_;
        const Expr keys = ramp(
            b_.let_within("key", min(first_key + vector * lanes_, last_start), {0, last_start}),
            lanes_);
        Expr is_hidden = splat(boolean(true), lanes_);
        for (int64_t row = 0; row <= last_row; ++row)
          for (const Expr& score : {bound, -bound})
            is_hidden = is_hidden & (logits(queries[row], keys, score) < limits[row]);
        const Expr seen = select(is_hidden, zeros(lanes_, ElementType::Int32), -1);
        b_.branch(equal(combine_lanes(Op::Or, seen), 0), [&] { b_.assign(visible, vector); });
      });
    });
  };
  // One key of one query tells whether the search is worth its time.
  const Expr usual = max(top_of(last_row), logits(queries.back(), first, zeros(1)));
  const Expr at_end = logits(queries.back(), first_of(vectors - 1), zeros(1));
  b_.branch((at_end < usual - kHidingGap) & !is_nan(bound) & (Expr(attention_.keys()) >= lanes_),
            search);
  return b_.let("vectors", b_.read(visible), {0, vectors.bounds().max});
}

}  // namespace onnxc::cpu
