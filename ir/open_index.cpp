#include "ir/open_index.h"

#include "ir/index_algebra.h"

namespace onnxc {
namespace {

/// Bounds beyond this say nothing, and would only overflow the arithmetic on ranges.
constexpr int64_t kLargestUsefulBound = int64_t{1} << 32;

bool is_useful(const Extent& bound) {
  const auto fits = [](int64_t value) {
    return -kLargestUsefulBound <= value && value <= kLargestUsefulBound;
  };
  return fits(bound.constant_term()) &&
         std::ranges::all_of(bound.terms(), fits, &Monomial::coefficient);
}

bool is_useful(const Range& range) { return is_useful(range.least) && is_useful(range.greatest); }

/// Returns whether multiplying the ends of two useful ranges cannot overflow.
bool can_multiply(const Range& a, const Range& b) {
  const auto largest = [](const Range& range) {
    int64_t result = 1;
    for (const Extent& end : {range.least, range.greatest}) {
      result = std::max(result, std::abs(end.constant_term()));
      for (const Monomial& term : end.terms())
        result = std::max(result, std::abs(term.coefficient));
    }
    return result;
  };
  return largest(a) <= (int64_t{1} << 52) / largest(b);
}

bool is_never_negative(const Expr& index) {
  return index.bounds().min >= 0 || always_at_most(0, index.range().least);
}

std::optional<Range> range_of_product(const Expr& x, const Expr& y) {
  const Range a = x.range();
  const Range b = y.range();
  if (!can_multiply(a, b)) return std::nullopt;
  if (is_never_negative(x) && is_never_negative(y))
    return Range{a.least * b.least, a.greatest * b.greatest};
  if (b.least != b.greatest) return std::nullopt;
  if (is_never_negative(y)) return Range{a.least * b.least, a.greatest * b.least};
  if (y.bounds().max <= 0) return Range{a.greatest * b.least, a.least * b.least};
  return std::nullopt;
}

std::optional<Range> range_of_operation(Op op, const Expr& index) {
  const Expr& x = index.operands().front();
  const Expr& y = index.operands().back();
  if (op == Op::Splat) return x.range();
  if (op == Op::Select) {
    const Range a = index.operand(1).range();
    const Range b = y.range();
    if (!is_useful(a) || !is_useful(b)) return std::nullopt;
    return Range{min(a.least, b.least), max(a.greatest, b.greatest)};
  }
  if (x.element() != ElementType::Index) return std::nullopt;

  const Range a = x.range();
  const Range b = y.range();
  const bool divides_plainly = b.least == b.greatest && is_useful(b) && is_never_negative(x);
  // An index is clamped or wrapped to an open size in order to stay below it, so that is the bound
  // worth keeping. It also keeps the formula short.
  const auto capped = [&](const Extent& limit) {
    const bool is_size = b.least == b.greatest && b.greatest.is_open();
    return is_size && !always_at_most(a.greatest, limit) ? limit : min(a.greatest, limit);
  };
  if (op == Op::Min) return Range{min(a.least, b.least), capped(b.greatest)};
  if (op == Op::Max) return Range{max(a.least, b.least), max(a.greatest, b.greatest)};
  if (op == Op::Rem && divides_plainly && is_never_negative(y))
    return Range{0, capped(max(b.least, 1) - 1)};
  if (!is_useful(a) || !is_useful(b)) return std::nullopt;
  switch (op) {
    case Op::Add: return Range{a.least + b.least, a.greatest + b.greatest};
    case Op::Sub: return Range{a.least - b.greatest, a.greatest - b.least};
    case Op::Neg: return Range{-a.greatest, -a.least};
    case Op::Mul: return range_of_product(x, y);
    case Op::Ramp: {
      const int64_t span = b.least.fixed() * (index.lanes() - 1);
      return Range{a.least + std::min<int64_t>(span, 0), a.greatest + std::max<int64_t>(span, 0)};
    }
    case Op::Div:
      if (!divides_plainly || !always_at_most(1, b.least)) return std::nullopt;
      return Range{b.least.is_fixed() ? a.least / b.least : 0, a.greatest / b.least};
    default: return std::nullopt;
  }
}

/// Computes with two extents as polynomials, which keeps equal sizes the same expression.
std::optional<Expr> combine_extents(Op op, const Extent& a, const Extent& b) {
  const auto decided = [](const Extent& condition) {
    return condition.is_fixed() ? std::optional(boolean(condition == 1)) : std::nullopt;
  };
  // An Expr's division rounds toward zero, and that of an Extent down.
  const bool divides_alike = always_at_most(0, a) && always_at_most(1, b);
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Min: return min(a, b);
    case Op::Max: return max(a, b);
    case Op::Div: return divides_alike ? std::optional<Expr>(a / b) : std::nullopt;
    case Op::Rem: return divides_alike && b.is_fixed() ? std::optional<Expr>(a % b) : std::nullopt;
    case Op::Less: return decided(is_less(a, b));
    case Op::LessEqual: return decided(is_at_most(a, b));
    case Op::Equal: return decided(is_equal(a, b));
    default: return std::nullopt;
  }
}

/// Multiples is a scalar index, split as `quotient * divisor + rest`.
struct Multiples {
  Expr quotient;
  Expr rest;
};

Multiples multiples_of(const Expr& index, const Extent& divisor) {
  if (const std::optional<Extent> extent = index.as_extent()) {
    if (const auto quotient = exact_quotient(*extent, divisor)) return {*quotient, 0};
  }
  if (index.is(Op::Add)) {
    const Multiples a = multiples_of(index.operand(0), divisor);
    const Multiples b = multiples_of(index.operand(1), divisor);
    return {a.quotient + b.quotient, a.rest + b.rest};
  }
  if (const auto factor = index.is(Op::Mul) ? index.operand(1).as_extent() : std::nullopt) {
    if (const auto quotient = exact_quotient(*factor, divisor))
      return {index.operand(0) * *quotient, 0};
    if (const auto left_over = exact_quotient(divisor, *factor)) {
      const Multiples inner = multiples_of(index.operand(0), *left_over);
      return {inner.quotient, inner.rest * *factor};
    }
  }
  return {0, index};
}

/// Undoes `flatten`: `(y * width + x) / width` is `y`, if `x` lies in `[0, width)`.
std::optional<Expr> divide_flattened(Op op, const Expr& a, const Expr& b) {
  const std::optional<Extent> divisor = b.lanes() == 1 ? b.as_extent() : lane_of(b, 0).as_extent();
  const bool is_progression = a.lanes() == 1 || a.is(Op::Ramp);
  if (!divisor || *divisor == 0 || !is_progression || (b.lanes() > 1 && !b.is(Op::Splat)))
    return std::nullopt;
  const auto [quotient, rest] = multiples_of(lane_of(a, 0), *divisor);
  const Expr rests = a.lanes() == 1 ? rest : ramp(rest, a.lanes(), a.operand(1).bounds().min);
  if (!is_never_negative(rests) || !always_below(rests, b, 1) || !is_never_negative(quotient))
    return std::nullopt;
  return op == Op::Div ? splat(quotient, a.lanes()) : rests;
}

}  // namespace

Expr spell_extent(const Extent& extent) {
  const Interval bounds = extent.bounds();
  if (bounds.min == bounds.max) return bounds.min;
  if (as_atom(extent) != nullptr) return Expr::intern(Size{extent}, {}, {}, bounds);

  // The shapes of these trees are those that the rules for fixed indices expect.
  const auto join = [&](Op op, const Extent& a, const Extent& b) {
    return Expr::intern(Operation{op}, {a, b}, {}, bounds);
  };
  if (const int64_t constant = extent.constant_term(); constant != 0)
    return join(Op::Add, extent - constant, constant);
  if (const int64_t divisor = extent.divisor(); divisor > 1)
    return join(Op::Mul, extent / divisor, divisor);
  Monomial last = extent.terms().back();
  if (extent.terms().size() > 1) return join(Op::Add, extent - Extent({last}, 0), {{last}, 0});
  if (last.coefficient < 0) return join(Op::Mul, -extent, -1);
  const Extent factor = extent_of(last.factors.back());
  last.factors.pop_back();
  return join(Op::Mul, {{last}, 0}, factor);
}

Range infer_range(const Expr& index) {
  if (const std::optional<Extent> extent = index.as_extent()) return {*extent, *extent};
  if (const auto* name = index.as<Symbol>()) return name->range.value();
  if (const auto* operation = index.as<Operation>())
    if (const std::optional<Range> range = range_of_operation(operation->op, index)) return *range;
  return {index.bounds().min, index.bounds().max};
}

bool always_below(const Expr& a, const Expr& b, int64_t gap) {
  if (__int128_t{a.bounds().max} + gap <= b.bounds().min) return true;
  if (!a.is_open() && !b.is_open()) return false;
  const Extent greatest = a.range().greatest;
  const Extent least = b.range().least;
  if (!is_useful(greatest) || !is_useful(least)) return false;
  if (always_at_most(greatest + gap, least)) return true;
  // A quotient's range hides its dividend's: `x / d < n` follows from `x < n * d`.
  const std::optional<Extent> divisor = a.is(Op::Div) ? a.operand(1).as_extent() : std::nullopt;
  if (!divisor || divisor->is_fixed() || !always_at_most(1, *divisor) ||
      !is_never_negative(a.operand(0)) || !is_useful(*divisor) ||
      !can_multiply({least, least}, {*divisor, *divisor}))
    return false;
  return always_below(a.operand(0), (least - gap + 1) * *divisor, 1);
}

std::optional<Expr> simplify_open_index(Op op, const Expr& a, const Expr& b) {
  const std::optional<Extent> x = a.as_extent();
  const std::optional<Extent> y = b.as_extent();
  if (x && y) return combine_extents(op, *x, *y);

  const auto everywhere = [&](bool holds) { return splat(boolean(holds), a.lanes()); };
  switch (op) {
    case Op::Mul:
      // A size goes to the right, as a constant does.
      return x && x->is_open() ? std::optional(b * a) : std::nullopt;
    case Op::Div:
    case Op::Rem: return divide_flattened(op, a, b);
    case Op::Min:
    case Op::Max:
      if (always_below(a, b, 0)) return op == Op::Min ? a : b;
      if (always_below(b, a, 0)) return op == Op::Min ? b : a;
      break;
    case Op::Less:
    case Op::LessEqual:
      if (always_below(a, b, op == Op::Less ? 1 : 0)) return everywhere(true);
      if (always_below(b, a, op == Op::Less ? 0 : 1)) return everywhere(false);
      break;
    case Op::Equal:
      if (always_below(a, b, 1) || always_below(b, a, 1)) return everywhere(false);
      break;
    default: break;
  }
  return std::nullopt;
}

}  // namespace onnxc
