#include "backends/gpu/attention/online_softmax.h"

#include <cmath>

#include "backends/common/lanes.h"
#include "backends/gpu/threads.h"

namespace onnxc::gpu {
namespace {

Expr float32(double value) { return literal(ElementType::Float32, value); }

/// While all of a row's keys are hidden, its top is -infinity. Zero then stands in for that, so
/// that the hidden keys weigh nothing, and a later key may still be seen.
Expr finite_top(const Expr& top) { return select(equal(top, -INFINITY), 0, top); }

/// Returns how much smaller the weights must be for no sum to overflow.
Expr headroom_of_sums(const AttentionAccess& attention, const Accumulators& sums,
                      const Target& target) {
  if (sums.arithmetic().has_partial_sums()) return float32(2.0 * longest_partial_sum(target));
  // Small weights would lose digits in Float16, whose products are far too small to overflow.
  const bool has_half_factors = sums.arithmetic().types.a == ElementType::Float16 ||
                                attention.mixing().types.a == ElementType::Float16 ||
                                attention.mixing().types.rounding == FactorRounding::Float16;
  return has_half_factors ? float32(1) : attention.headroom();
}

}  // namespace

Expr rescaling(TaskAccess& access, const Expr& top, const Expr& greater_top) {
  return access.math().expand(Op::Exp, {top - finite_top(greater_top)}).value();
}

OnlineSoftmax::OnlineSoftmax(TaskAccess& access, const Target& target,
                             const AttentionAccess& attention, OutputTile output,
                             Accumulators& sums, ThreadGroup row_group)
    : access_(access),
      b_(access.builder()),
      target_(target),
      attention_(attention),
      output_(std::move(output)),
      sums_(sums),
      row_group_(std::move(row_group)),
      shrinking_(b_.let("shrinking", 1 / headroom_of_sums(attention, sums, target))) {
  // Weights that are rounded to 11 bits hide the approximation, and an exact exp would take more
  // instructions than both products do on tensor cores.
  const OperandTypes& types = attention.mixing().types;
  if (target.isa() == Isa::Ptx &&
      (types.a == ElementType::Float16 || types.rounding != FactorRounding::None))
    access.math().leave_exp_to_hardware();
  for (int64_t row = 0; row < sums.shape().rows; ++row) {
    tops_.push_back(b_.variable("top", float32(-INFINITY)));
    totals_.push_back(b_.variable("total", float32(0)));
  }
}

std::vector<Expr> OnlineSoftmax::take(const Accumulators& scores,
                                      const std::function<Expr(const Expr& vector)>& key_vector) {
  const auto [rows, vectors] = scores.shape();
  std::vector<std::vector<AttentionAccess::Scores>> tile(rows);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t vector = 0; vector < vectors; ++vector)
      tile[row].push_back({output_.batch, min(output_.m(row), attention_.queries() - 1),
                           ramp(key_vector(vector) * kVec4, kVec4), scores.read(row, vector)});

  std::vector<Expr> weights;
  access_.remember_elements([&] {
    std::vector<Expr> tops;
    for (const auto& row : tile) {
      Expr greatest = attention_.logits(access_, row.front());
      for (const auto& part : std::span(row).subspan(1))
        greatest = max(greatest, attention_.logits(access_, part));
      tops.push_back(combine_lanes(Op::Max, splat(greatest, kVec4)));
    }
    tops = combine_in_group(b_, target_, Op::Max, tops, row_group_);

    for (size_t row = 0; row < tile.size(); ++row) {
      const Expr before = b_.read(tops_[row]);
      const Expr top = max(before, tops[row]);
      const Expr factor = rescaling(access_, before, top);
      Expr total = b_.read(totals_[row]) * factor;
      for (const auto& part : tile[row]) {
        total = total + combine_lanes(Op::Add, attention_.powers(access_, part, finite_top(top)));
        const Expr weight = attention_.weights(access_, part, finite_top(top), float32(1));
        weights.push_back(weight * cast(shrinking_, weight.element()));
      }
      b_.assign(tops_[row], top);
      b_.assign(totals_[row], total);
      sums_.scale_row(static_cast<int64_t>(row), factor);
    }
  });
  return weights;
}

std::vector<AttendedRow> OnlineSoftmax::rows() const {
  std::vector<Expr> totals;
  totals.reserve(totals_.size());
  for (const VariableId total : totals_) totals.push_back(b_.read(total));
  totals = combine_in_group(b_, target_, Op::Add, totals, row_group_);

  std::vector<AttendedRow> rows;
  for (int64_t row = 0; row < sums_.shape().rows; ++row) {
    rows.push_back({b_.read(tops_[row]), totals[row] * shrinking_, {}});
    for (int64_t vector = 0; vector < sums_.shape().vectors; ++vector)
      rows.back().sums.push_back(sums_.read(row, vector));
  }
  return rows;
}

std::vector<Expr> normalized(TaskAccess& access, const AttentionAccess& attention,
                             const Coordinates& batch, const Expr& query, const AttendedRow& row) {
  // A row has no softmax if all its keys are hidden, or if a logit is NaN or infinite. Its weights
  // are then NaN, except where the model replaces them by zero, so their sum is the result.
  KernelBuilder& b = access.builder();
  const Expr has_softmax = row.total > 0;
  const VariableId otherwise = b.variable("without_softmax", float32(0));
  const auto add_weight = [&](const Expr& key) {
    const Expr weight =
        attention.weights(access, {batch, query, key, float32(0)}, row.top, float32(NAN));
    b.assign(otherwise, b.read(otherwise) + cast(weight, ElementType::Float32));
  };
  b.rare_branch(!has_softmax,
                [&] { b.loop("key", 0, attention.keys(), add_weight, Unrolling::Forbidden); });

  std::vector<Expr> results = row.sums;
  const Expr fallback = b.read(otherwise);
  for (Expr& sum : results) sum = select(has_softmax, sum * (1 / row.total), fallback);
  return results;
}

}  // namespace onnxc::gpu
