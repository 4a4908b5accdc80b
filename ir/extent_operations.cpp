// This file simplifies the operations on extents that polynomials cannot express.

#include <numeric>
#include <set>

#include "ir/extent.h"
#include "ir/polynomial.h"

namespace onnxc {
namespace {

using AtomKind = Atom::Kind;

struct LongDivision {
  Extent quotient;
  Extent remainder;
};

/// Returns the term that gives `dividend` when it is multiplied by `divisor`, if there is one.
std::optional<Monomial> divide_terms(Monomial dividend, const Monomial& divisor) {
  if (dividend.coefficient % divisor.coefficient != 0) return std::nullopt;
  dividend.coefficient /= divisor.coefficient;
  for (const Factor& factor : divisor.factors) {
    const auto same = std::ranges::find_if(
        dividend.factors, [&](const Factor& other) { return compare(*other, *factor) == 0; });
    if (same == dividend.factors.end()) return std::nullopt;
    dividend.factors.erase(same);
  }
  return dividend;
}

/// Divides by an open extent. Each round replaces one term by lower ones, so the rounds end.
LongDivision divide_polynomials(const Extent& a, const Extent& b) {
  LongDivision result{0, a};
  for (size_t position = a.terms().size(); position-- > 0;) {
    const auto part = divide_terms(result.remainder.terms()[position], b.terms().back());
    if (!part) continue;
    const Extent multiple({*part}, 0);
    result.quotient += multiple;
    result.remainder -= multiple * b;
    position = result.remainder.terms().size();
  }
  return result;
}

Extent divide_by_open(const Extent& a, const Extent& b) {
  const auto [quotient, remainder] = divide_polynomials(a, b);
  if (remainder == 0) return quotient;
  if (always_at_most(0, remainder) && always_at_most(remainder + 1, b)) return quotient;
  if (always_at_most(remainder, -1) && always_at_most(-remainder, b)) return quotient - 1;

  const Interval over = a.bounds();
  const Interval under = b.bounds();
  Interval bounds = hull(over, product_of(over, {-1, 0}));
  if (under.min >= 0) bounds = hull(over, {0, 0});
  if (under.min > 0)
    bounds =
        Interval::spanning({divide_down(over.min, under.min), divide_down(over.min, under.max),
                            divide_down(over.max, under.min), divide_down(over.max, under.max)});
  return make_atom(AtomKind::Quotient, {a, b}, bounds);
}

/// Divides a polynomial whose coefficients lie in `[0, divisor)`.
Extent divide_remainder(const Extent& a, int64_t divisor) {
  if (a.is_fixed()) return 0;
  const Extent variable = a - a.constant_term();
  if (const int64_t common = std::gcd(variable.divisor(), divisor); common > 1)
    return (variable / common + a.constant_term() / common) / (divisor / common);

  // Nested divisions become one, so that a chain of strided layers has short formulas.
  for (const Monomial& term : a.terms()) {
    const Extent part({term}, 0);
    const Atom* inner = as_atom(part);
    if (inner == nullptr || inner->kind != AtomKind::Quotient || inner->operands[1].is_open())
      continue;
    const int64_t inner_divisor = inner->operands[1].fixed();
    if (inner_divisor > kLargestOpenExtent / divisor) continue;
    return (inner->operands[0] + (a - part) * inner_divisor) / (inner_divisor * divisor);
  }
  const Interval bounds = a.bounds();
  return make_atom(
      AtomKind::Quotient, {a, divisor},
      Interval::spanning({divide_down(bounds.min, divisor), divide_down(bounds.max, divisor)}));
}

Extent divide_by_constant(const Extent& a, int64_t divisor) {
  if (divisor <= 0) return divisor == 0 ? 0 : -a / -Extent(divisor);
  // Rounding up is often written as `-(-a / d)`, and gets the same formula as `ceil_div`.
  std::vector<Monomial> uneven = a.terms();
  std::erase_if(uneven, [&](const Monomial& term) { return term.coefficient % divisor == 0; });
  if (!uneven.empty() &&
      std::ranges::all_of(uneven, [](const Monomial& term) { return term.coefficient < 0; }))
    return -ceil_div(-a, divisor);
  std::vector<Monomial> multiples = a.terms();
  for (Monomial& term : multiples)
    term.coefficient = static_cast<int64_t>(divide_down(term.coefficient, divisor));
  const Extent whole(std::move(multiples),
                     static_cast<int64_t>(divide_down(a.constant_term(), divisor)));
  return a.is_fixed() ? whole : whole + divide_remainder(a - whole * divisor, divisor);
}

std::vector<Extent> in_order(const Extent& a, const Extent& b) {
  return compare(a, b) > 0 ? std::vector{a, b} : std::vector{b, a};
}

Extent substitute_atom(const Factor& atom, const SizeValues& values) {
  if (atom->kind == AtomKind::Symbol) {
    const auto value = values.find(atom->symbol.id);
    return value == values.end() ? extent_of(atom) : value->second;
  }
  std::vector<Extent> operands;
  operands.reserve(atom->operands.size());
  for (const Extent& operand : atom->operands) operands.push_back(substitute(operand, values));
  return operands == atom->operands ? extent_of(atom) : apply_to_extents(atom->kind, operands);
}

}  // namespace

Extent operator/(const Extent& a, const Extent& b) {
  return b.is_fixed() ? divide_by_constant(a, b.fixed()) : divide_by_open(a, b);
}

std::optional<Extent> exact_quotient(const Extent& a, const Extent& b) {
  if (b.is_fixed())
    return b != 0 && a.is_multiple_of(b.fixed()) ? std::optional(a / b) : std::nullopt;
  const auto [quotient, remainder] = divide_polynomials(a, b);
  return remainder == 0 ? std::optional(quotient) : std::nullopt;
}

bool always_at_most(const Extent& a, const Extent& b) {
  // The bounds decide first, because an extreme constant would overflow the difference.
  if (a.bounds().max <= b.bounds().min) return true;
  return a.is_open() && b.is_open() && (b - a).bounds().min >= 0;
}

Extent min(const Extent& a, const Extent& b) {
  if (always_at_most(a, b)) return a;
  if (always_at_most(b, a)) return b;
  return make_atom(
      AtomKind::Min, in_order(a, b),
      {std::min(a.bounds().min, b.bounds().min), std::min(a.bounds().max, b.bounds().max)});
}

Extent max(const Extent& a, const Extent& b) {
  if (always_at_most(a, b)) return b;
  if (always_at_most(b, a)) return a;
  return make_atom(
      AtomKind::Max, in_order(a, b),
      {std::max(a.bounds().min, b.bounds().min), std::max(a.bounds().max, b.bounds().max)});
}

Extent broadcast(const Extent& a, const Extent& b) {
  if (a == b || b == 1 || !a.bounds().contains({1, 1})) return a;
  if (a == 1 || !b.bounds().contains({1, 1})) return b;
  // The operands form a set, so that broadcasting with one of them again changes nothing.
  std::set<Extent, ByFormula> operands;
  for (const Extent& side : {a, b}) {
    if (const Atom* atom = as_atom(side); atom != nullptr && atom->kind == AtomKind::Broadcast)
      operands.insert(atom->operands.begin(), atom->operands.end());
    else
      operands.insert(side);
  }
  Interval bounds = operands.begin()->bounds();
  for (const Extent& operand : operands) bounds = hull(bounds, operand.bounds());
  return make_atom(AtomKind::Broadcast, {operands.begin(), operands.end()}, bounds);
}

Extent is_less(const Extent& a, const Extent& b) {
  if (always_at_most(b, a)) return 0;
  if (always_at_most(a + 1, b)) return 1;
  return make_atom(AtomKind::Less, {a, b}, {0, 1});
}

Extent is_equal(const Extent& a, const Extent& b) {
  if (a == b) return 1;
  if (is_less(a, b) == 1 || is_less(b, a) == 1) return 0;
  return make_atom(AtomKind::Equal, in_order(a, b), {0, 1});
}

Extent choose(const Extent& condition, const Extent& a, const Extent& b) {
  if (condition == 0) return b;
  if (a == b || !condition.bounds().contains({0, 0})) return a;
  return make_atom(AtomKind::Choice, {condition, a, b}, hull(a.bounds(), b.bounds()));
}

Extent apply_to_extents(AtomKind kind, const std::vector<Extent>& operands) {
  switch (kind) {
    case AtomKind::Quotient: return operands[0] / operands[1];
    case AtomKind::Min: return min(operands[0], operands[1]);
    case AtomKind::Max: return max(operands[0], operands[1]);
    case AtomKind::Less: return is_less(operands[0], operands[1]);
    case AtomKind::Equal: return is_equal(operands[0], operands[1]);
    case AtomKind::Choice: return choose(operands[0], operands[1], operands[2]);
    case AtomKind::Broadcast:
      return std::accumulate(operands.begin(), operands.end(), Extent(1), broadcast);
    case AtomKind::Symbol: break;
  }
  throw InternalError("a symbol is no operation");
}

Extent substitute(const Extent& extent, const SizeValues& values) {
  Extent result = extent.constant_term();
  for (const Monomial& term : extent.terms()) {
    Extent product = term.coefficient;
    for (const Factor& factor : term.factors) product *= substitute_atom(factor, values);
    result += product;
  }
  return result;
}

}  // namespace onnxc
