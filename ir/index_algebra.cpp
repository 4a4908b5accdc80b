#include "ir/index_algebra.h"

#include <algorithm>
#include <numeric>
#include "ir/open_index.h"
#include "support/error.h"

namespace onnxc {
namespace {

/// Computes `a * b + c`. Only products of a model's pads and strides can make it overflow.
int64_t multiply_add(int64_t a, int64_t b, int64_t c = 0) {
  const __int128_t result = __int128_t{a} * b + c;
  if (result <= INT64_MIN || result >= INT64_MAX)
    throw UserError("the model's shapes, pads and strides are too large for 64-bit addresses");
  return static_cast<int64_t>(result);
}

std::optional<int64_t> constant_of(const Expr& index) {
  const Interval bounds = index.bounds();
  return bounds.min == bounds.max && index.constant() ? std::optional(bounds.min) : std::nullopt;
}

/// Lane `i` of a Progression is `base + i * stride`.
struct Progression {
  Expr base;
  int64_t stride;
};

std::optional<Progression> as_progression(const Expr& vector) {
  if (vector.is(Op::Splat)) return Progression{vector.operand(0), 0};
  if (vector.is(Op::Ramp)) return Progression{vector.operand(0), *constant_of(vector.operand(1))};
  return std::nullopt;
}

/// A Division splits an index into `quotient * divisor + rest`. The quotient takes every addend
/// that is known to be a multiple of the divisor.
struct Division {
  Expr quotient;
  Expr rest;
};

Division take_multiples(const Expr& index, int64_t divisor) {
  if (const auto constant = constant_of(index)) {
    const int64_t rest = (*constant % divisor + divisor) % divisor;
    return {(*constant - rest) / divisor, rest};
  }
  if (index.is(Op::Add)) {
    const Division a = take_multiples(index.operand(0), divisor);
    const Division b = take_multiples(index.operand(1), divisor);
    return {a.quotient + b.quotient, a.rest + b.rest};
  }
  if (index.is(Op::Mul)) {
    const auto factor = constant_of(index.operand(1));
    if (factor && *factor % divisor == 0) return {index.operand(0) * (*factor / divisor), 0};
    const std::optional<Extent> size = index.operand(1).as_extent();
    if (size && size->is_multiple_of(divisor)) return {index.operand(0) * (*size / divisor), 0};
  }
  return {0, index};
}

std::optional<Expr> simplify_sum(Op op, const Expr& a, const Expr& b) {
  const int64_t sign = op == Op::Add ? 1 : -1;
  if (b.is_integer(0)) return a;
  if (op == Op::Add && a.is_integer(0)) return b;
  if (op == Op::Sub && a == b) return splat(0, a.lanes());
  if (const auto x = as_progression(a), y = as_progression(b); x && y)
    return ramp(operate(op, {x->base, y->base}), a.lanes(),
                multiply_add(sign, y->stride, x->stride));

  const Displaced x = as_displaced(a);
  const Displaced y = as_displaced(b);
  const bool is_canonical = x.constant == 0 && (y.constant == 0 || (op == Op::Add && b.constant()));
  if (is_canonical) return std::nullopt;
  return operate(op, {x.variable, y.variable}) + multiply_add(sign, y.constant, x.constant);
}

std::optional<Expr> simplify_product(const Expr& a, const Expr& b) {
  const auto factor = constant_of(b);
  if (!factor) return a.constant() ? std::optional(b * a) : std::nullopt;
  if (*factor == 1) return a;
  if (a.constant()) return std::nullopt;  // Interval analysis folds constants.
  if (const auto x = as_progression(a))
    return ramp(x->base * *factor, a.lanes(), multiply_add(x->stride, *factor));
  if (const Displaced x = as_displaced(a); x.constant != 0)
    return x.variable * *factor + multiply_add(x.constant, *factor);
  if (a.is(Op::Mul) && (a.operand(1).constant() || a.operand(1).as_extent()))
    return a.operand(0) * (a.operand(1) * *factor);
  return std::nullopt;
}

std::optional<Expr> simplify_division(Op op, const Expr& a, const Expr& b) {
  const auto divisor = constant_of(b);
  if (!divisor || *divisor <= 0) return std::nullopt;
  if (const auto dividend = constant_of(a))
    return op == Op::Div ? *dividend / *divisor : *dividend % *divisor;
  if (*divisor == 1) return op == Op::Div ? a : splat(0, a.lanes());

  const auto progression = a.lanes() == 1 ? Progression{a, 0} : as_progression(a);
  if (!progression) return std::nullopt;
  const auto [base, stride] = *progression;
  const int lanes = a.lanes();

  // These rules assume floor division. Truncating division agrees with it, unless the index is
  // negative and has a remainder.
  const auto [quotient, rest] = take_multiples(base, *divisor);
  const Expr rests = ramp(rest, lanes, stride);
  if (a.bounds().min < 0 && !rests.is_integer(0)) return std::nullopt;
  if (Interval::below(*divisor).contains(rests.bounds()))
    return op == Op::Div ? splat(quotient, lanes) : rests;

  const bool stays_in_one_period =
      stride == 1 && *divisor % lanes == 0 && known_divisor(base) % lanes == 0;
  if (stays_in_one_period)
    return op == Op::Div ? splat(base / *divisor, lanes)
                         : ramp(base / lanes % (*divisor / lanes) * lanes, lanes);
  return std::nullopt;
}

void add_multiple(LinearForm& form, const Expr& index, int64_t coefficient) {
  if (const auto constant = constant_of(index)) {
    form.constant = multiply_add(*constant, coefficient, form.constant);
  } else if (index.is(Op::Add) || index.is(Op::Sub)) {
    add_multiple(form, index.operand(0), coefficient);
    add_multiple(form, index.operand(1), index.is(Op::Add) ? coefficient : -coefficient);
  } else if (index.is(Op::Mul) && index.operand(1).constant()) {
    add_multiple(form, index.operand(0), multiply_add(coefficient, *constant_of(index.operand(1))));
  } else {
    form.terms.emplace_back(index, coefficient);
  }
}

/// Turns a vector comparison into a scalar one if alignment makes all lanes give the same answer.
std::optional<Expr> compare_as_one(Op op, const Expr& a, const Expr& b) {
  const auto is_aligned_ramp = [](const Expr& vector, const Expr& limit) {
    return vector.is(Op::Ramp) && vector.operand(1).is_integer(1) && limit.is(Op::Splat) &&
           known_divisor(vector.operand(0)) % vector.lanes() == 0 &&
           known_divisor(limit.operand(0)) % vector.lanes() == 0;
  };
  if (!(op == Op::Less && is_aligned_ramp(a, b)) && !(op == Op::LessEqual && is_aligned_ramp(b, a)))
    return std::nullopt;
  return splat(operate(op, {a.operand(0), b.operand(0)}), a.lanes());
}

std::optional<bool> decide_comparison(Op op, Interval a, Interval b) {
  if (a.min > b.max) return false;
  if (a.max < b.min) return op != Op::Equal;
  if (op == Op::Less && a.min == b.max) return false;
  if (op == Op::LessEqual && a.max == b.min) return true;
  if (op == Op::Equal && a.min == a.max && a == b) return true;
  return std::nullopt;
}

}  // namespace

Interval bounds_of(Op op, const std::vector<Expr>& operands) {
  if (op == Op::Select) return hull(operands[1].bounds(), operands[2].bounds());
  const Interval a = operands.front().bounds();
  const Interval b = operands.back().bounds();
  const __int128_t low = a.min;
  const __int128_t high = a.max;
  switch (op) {
    case Op::Add: return sum_of(a, b);
    case Op::Sub: return Interval::spanning({low - b.max, high - b.min});
    case Op::Mul: return product_of(a, b);
    case Op::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Op::Max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case Op::Neg: return Interval::spanning({-low, -high});
    case Op::Abs:
      return Interval::spanning({std::max({low, -high, __int128_t{0}}), std::max(-low, high)});
    case Op::Div:
      if (b.min <= 0) return b.min == 0 ? hull(a, {0, 0}) : Interval{};
      return Interval::spanning({low / b.min, low / b.max, high / b.min, high / b.max});
    case Op::Rem:
      if (b.min <= 0) return hull(a, {0, 0});
      return {std::clamp<int64_t>(a.min, 1 - b.max, 0), std::clamp<int64_t>(a.max, 0, b.max - 1)};
    default: return {};
  }
}

Displaced as_displaced(const Expr& index) {
  if (const auto constant = constant_of(index)) return {splat(0, index.lanes()), *constant};
  if (index.is(Op::Add)) {
    if (const auto constant = constant_of(index.operand(1))) return {index.operand(0), *constant};
  }
  return {index, 0};
}

LinearForm linear_form(const Expr& index) {
  LinearForm form;
  add_multiple(form, index, 1);
  return form;
}

int64_t known_divisor(const Expr& index) {
  const LinearForm form = linear_form(index);
  int64_t divisor = std::abs(form.constant);
  for (const auto& [factor, coefficient] : form.terms) {
    // A factor is a product only if both of its operands vary, as a row and an open width do.
    const int64_t inner = factor.is(Op::Mul) ? multiply_add(known_divisor(factor.operand(0)),
                                                            known_divisor(factor.operand(1)))
                                             : 1;
    divisor = std::gcd(divisor, multiply_add(coefficient, inner));
  }
  return divisor;
}

std::optional<Expr> simplify_index(Op op, const std::vector<Expr>& operands) {
  const Expr& a = operands[0];
  if (a.element() != ElementType::Index) return std::nullopt;
  if (op == Op::Abs && always_below(0, a, 0)) return a;
  if (op == Op::Abs && always_below(a, 0, 0)) return a * -1;
  if (operands.size() != 2) return std::nullopt;
  const Expr& b = operands[1];
  // A move that flattens what another has unflattened gives the first offset again.
  if (op == Op::Add && b.is(Op::Rem) && a.is(Op::Mul) && a.operand(0).is(Op::Div) &&
      a == b.operand(0) / b.operand(1) * b.operand(1))
    return b.operand(0);
  if (a.is_open() || b.is_open())
    if (auto simpler = simplify_open_index(op, a, b)) return simpler;
  switch (op) {
    case Op::Add:
    case Op::Sub:
      if (a.constant() && b.constant()) return std::nullopt;  // Interval analysis folds constants.
      return simplify_sum(op, a, b);
    case Op::Mul: return simplify_product(a, b);
    case Op::Div:
    case Op::Rem: return simplify_division(op, a, b);
    case Op::Min:
    case Op::Max:
      if (a.bounds().max <= b.bounds().min) return op == Op::Min ? a : b;
      if (b.bounds().max <= a.bounds().min) return op == Op::Min ? b : a;
      return std::nullopt;
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
      if (const auto holds = decide_comparison(op, a.bounds(), b.bounds()))
        return splat(boolean(*holds), a.lanes());
      return compare_as_one(op, a, b);
    default: return std::nullopt;
  }
}

}  // namespace onnxc
