#include "frontend/size_formulas.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "frontend/integer_bounds.h"
#include "ir/scalar_evaluator.h"

namespace onnxc {
namespace {

/// A Fraction is the value of a formula. The denominator is positive, and 1 for an integer.
struct Fraction {
  Extent numerator;
  Extent denominator = 1;
  /// The float is only the one nearest to the fraction. It lies between the same whole numbers, but
  /// a multiple of it may not.
  bool is_rounded = false;

  bool is_whole() const { return denominator == 1 && !is_rounded; }
};

std::optional<Fraction> fraction_of(double number) {
  constexpr int64_t kFinestDenominator = 1 << 10;
  constexpr double kLargestNumerator = 1 << 24;
  for (int64_t denominator = 1; denominator <= kFinestDenominator; denominator *= 2, number *= 2)
    if (number == std::floor(number) && std::abs(number) <= kLargestNumerator)
      return Fraction{static_cast<int64_t>(number), denominator};
  return std::nullopt;
}

/// Returns whether float32 multiplies any size below 2^20 by this factor without rounding.
bool multiplies_exactly(const Fraction& factor) {
  if (factor.is_rounded || factor.numerator.is_open()) return !factor.is_rounded;
  const auto magnitude = static_cast<uint64_t>(std::abs(factor.numerator.fixed()));
  return magnitude == 0 || magnitude >> std::countr_zero(magnitude) < 16;
}

/// Divides as C++ does, toward zero.
std::optional<Extent> truncated_quotient(const Extent& a, const Extent& b) {
  if (always_at_most(b, -1)) return truncated_quotient(-a, -b);
  if (!always_at_most(0, b)) return std::nullopt;
  return max(a, 0) / b - max(-a, 0) / b;
}

std::optional<Fraction> whole(const std::optional<Extent>& integer) {
  return integer ? std::optional(Fraction{*integer}) : std::nullopt;
}

std::optional<Fraction> float_quotient(const Fraction& a, const Fraction& b) {
  if (a.is_rounded || b.is_rounded || !always_at_most(1, b.numerator)) return std::nullopt;
  const bool is_exact =
      b.numerator.is_fixed() && std::has_single_bit(static_cast<uint64_t>(b.numerator.fixed()));
  return Fraction{a.numerator * b.denominator, a.denominator * b.numerator, !is_exact};
}

std::optional<Fraction> converted_fraction(const Fraction& x, ElementType type) {
  if (is_float(type)) return x;
  if (type == ElementType::Bool) return whole(1 - is_equal(x.numerator, 0));
  return whole(x.is_whole() ? x.numerator : truncated_quotient(x.numerator, x.denominator));
}

std::optional<Fraction> apply_unary(Op op, ElementType type, const Fraction& x) {
  switch (op) {
    case Op::Cast: return converted_fraction(x, type);
    case Op::Neg: return Fraction{-x.numerator, x.denominator, x.is_rounded};
    case Op::Abs: return Fraction{max(x.numerator, -x.numerator), x.denominator, x.is_rounded};
    case Op::Floor: return whole(x.numerator / x.denominator);
    case Op::Round: return x.is_whole() ? std::optional(x) : std::nullopt;
    case Op::Not: return whole(type == ElementType::Bool ? 1 - x.numerator : -1 - x.numerator);
    default: return std::nullopt;
  }
}

std::optional<Fraction> apply_binary(Op op, ElementType type, const Fraction& a,
                                     const Fraction& b) {
  const bool are_alike = a.denominator == b.denominator;
  const Extent x = are_alike ? a.numerator : a.numerator * b.denominator;
  const Extent y = are_alike ? b.numerator : b.numerator * a.denominator;
  const auto over_both = [&](const Extent& numerator) {
    return Fraction{numerator, are_alike ? a.denominator : a.denominator * b.denominator,
                    a.is_rounded || b.is_rounded};
  };
  const bool is_logical = type == ElementType::Bool;
  switch (op) {
    case Op::Add:
    case Op::Sub:
      if ((a.is_rounded && !b.is_whole()) || (b.is_rounded && !a.is_whole())) return std::nullopt;
      return over_both(op == Op::Add ? x + y : x - y);
    case Op::Mul:
      if (is_float(type) && !(multiplies_exactly(a) && multiplies_exactly(b))) return std::nullopt;
      return Fraction{a.numerator * b.numerator, a.denominator * b.denominator};
    case Op::Div: return is_float(type) ? float_quotient(a, b) : whole(truncated_quotient(x, y));
    case Op::Rem: {
      const bool is_defined = a.is_whole() && b.is_whole() && is_equal(y, 0) == 0;
      const std::optional<Extent> quotient = is_defined ? truncated_quotient(x, y) : std::nullopt;
      return quotient ? whole(x - *quotient * y) : std::nullopt;
    }
    case Op::Min: return over_both(min(x, y));
    case Op::Max: return over_both(max(x, y));
    case Op::Less: return whole(is_less(x, y));
    case Op::LessEqual: return whole(is_at_most(x, y));
    case Op::Equal: return whole(is_equal(x, y));
    case Op::And: return is_logical ? whole(min(x, y)) : std::nullopt;
    case Op::Or: return is_logical ? whole(max(x, y)) : std::nullopt;
    case Op::Xor: return is_logical ? whole(1 - is_equal(x, y)) : std::nullopt;
    default: return std::nullopt;
  }
}

/// Returns whether a number of `type` holds the value without wrapping or rounding.
bool holds_value(ElementType type, const Fraction& value) {
  if (is_float(type)) return type != ElementType::Float16;
  if (type == ElementType::Index) return true;
  if (byte_size(type) < 4) return bounds_of_type(type).contains(value.numerator.bounds());
  return !is_unsigned(type) || always_at_most(0, value.numerator);
}

/// Returns the other operand of a Min or Max with a limit that no size reaches, as Clip's defaults.
std::optional<Expr> without_idle_limit(const Expr& formula) {
  if (!is_float(formula.element()) || !(formula.is(Op::Min) || formula.is(Op::Max)))
    return std::nullopt;
  const std::optional<Scalar> limit = formula.operand(1).constant();
  const bool is_idle = limit && limit->floating() * (formula.is(Op::Min) ? 1 : -1) >= 0x1p63;
  return is_idle ? std::optional(formula.operand(0)) : std::nullopt;
}

class FractionFinder {
 public:
  std::optional<Fraction> of(const Expr& formula) {
    if (const auto entry = found_.find(formula); entry != found_.end()) return entry->second;
    std::optional<Fraction> value = compute(formula);
    if (value && !holds_value(formula.element(), *value)) value.reset();
    return found_[formula] = value;
  }

 private:
  std::optional<Fraction> compute(const Expr& formula) {
    if (const std::optional<Scalar> number = constant_of(formula))
      return is_float(formula.element()) ? fraction_of(number->floating())
                                         : whole(number->integer());
    if (const std::optional<Extent> extent = formula.as_extent()) return whole(extent);
    const auto* operation = formula.as<Operation>();
    if (operation == nullptr) return std::nullopt;
    if (operation->op == Op::Select) return of_select(formula);
    if (const std::optional<Expr> operand = without_idle_limit(formula)) return of(*operand);

    const std::optional<Fraction> first = of(formula.operand(0));
    if (!first || formula.operands().size() > 2) return std::nullopt;
    if (formula.operands().size() == 1)
      return apply_unary(operation->op, formula.element(), *first);
    const std::optional<Fraction> second = of(formula.operand(1));
    if (!second) return std::nullopt;
    return apply_binary(operation->op, formula.operand(0).element(), *first, *second);
  }

  /// A side that is never taken may overflow, so it is not looked at.
  std::optional<Fraction> of_select(const Expr& formula) {
    const std::optional<Fraction> condition = of(formula.operand(0));
    if (!condition) return std::nullopt;
    if (condition->numerator.is_fixed())
      return of(formula.operand(condition->numerator != 0 ? 1 : 2));
    const std::optional<Fraction> a = of(formula.operand(1));
    const std::optional<Fraction> b = of(formula.operand(2));
    if (!a || !b || !a->is_whole() || !b->is_whole()) return std::nullopt;
    return whole(choose(condition->numerator, a->numerator, b->numerator));
  }

  std::unordered_map<Expr, std::optional<Fraction>> found_;
};

}  // namespace

bool reads_nothing(const Expr& formula) {
  return std::ranges::none_of(post_order(formula), [](const Expr& part) {
    return part.as<Element>() != nullptr || part.as<Symbol>() != nullptr;
  });
}

std::optional<Scalar> constant_of(const Expr& formula) {
  if (const std::optional<Scalar> number = formula.constant()) return number;
  if (formula.is_open() || !reads_nothing(formula)) return std::nullopt;
  return ScalarEvaluator(formula, {})({});
}

std::optional<Extent> extent_of_formula(const Expr& formula) {
  if (is_float(formula.element())) return std::nullopt;
  try {
    const std::optional<Fraction> value = FractionFinder().of(formula);
    return value ? std::optional(value->numerator) : std::nullopt;
  } catch (const UserError&) {
    return std::nullopt;  // The arithmetic wraps around, which only a kernel can do.
  }
}

Expr formula_of(const Extent& extent, ElementType type) {
  if (extent.is_fixed()) return literal(type, extent);
  std::optional<Expr> sum;
  for (const Monomial& term : extent.terms()) {
    std::optional<Expr> product;
    for (const auto& atom : term.factors) {
      const Expr factor = cast(extent_of(atom), ElementType::Int64);
      product = product ? *product * factor : factor;
    }
    const Expr part = term.coefficient == 1 ? product.value() : product.value() * term.coefficient;
    sum = sum ? *sum + part : part;
  }
  const int64_t constant = extent.constant_term();
  return cast(constant == 0 ? sum.value() : sum.value() + constant, type);
}

Expr index_of(const Expr& number) {
  const std::optional<Extent> extent = extent_of_formula(number);
  const bool fits = extent && Interval{-kLargestRunTimeIndex, kLargestRunTimeIndex}.contains(
                                  {extent->constant_term(), extent->constant_term()});
  return fits ? Expr(*extent) : cast(number, ElementType::Index);
}

}  // namespace onnxc
