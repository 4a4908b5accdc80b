#pragma once

#include <fmt/core.h>

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/interval.h"
#include "support/error.h"

namespace onnxc {

/// No open axis is longer than this, so that a coordinate fits 32 bits.
constexpr int64_t kLargestOpenExtent = INT32_MAX;

/// A SizeSymbol is an integer that only a run knows: the extent of an input's axis, a count that a
/// kernel wrote, or the number of a loop's trip.
struct SizeSymbol {
  int id = 0;  ///< The id is unique within its model, or within a task that has sizes of its own.
  std::string name;
  /// The plan refuses a run in which the symbol lies outside these bounds.
  Interval bounds{0, kLargestOpenExtent};
  /// Kernels are chosen and tuned for this value.
  int64_t typical = 1;
  /// These flags would make the symbol a constant, as in `--dim seq=N`. A size from data has none.
  std::string fixing_flag;
  /// The user has declared the bounds, so memory is reserved for the largest value from the start.
  bool has_declared_range = false;
  bool operator==(const SizeSymbol&) const = default;
};

/// `Extent::fixed` throws this. The message names the flags that would fix the extent.
class OpenExtentError : public UserError {
 public:
  using UserError::UserError;
};

struct Monomial;

/// An Extent is an integer that is either fixed, or open: a formula in SizeSymbols. It never
/// converts to an integer by itself. Code that emits kernels converts it to an Expr, code that
/// estimates asks for `typical()`, and code that cannot do without a constant asks for `fixed()`.
///
/// A formula is kept as a polynomial in one normal form, so `==` tells whether two extents are
/// *known* to be equal. Extents that differ may still be equal in some runs, or even in all.
class Extent {
 public:
  Extent() = default;
  template <std::integral T>
  Extent(T value) : constant_(static_cast<int64_t>(value)) {}
  explicit Extent(SizeSymbol symbol);
  /// Makes `constant + sum(terms)`. The terms may come in any order.
  Extent(std::vector<Monomial> terms, int64_t constant);

  bool is_fixed() const { return sum_ == nullptr; }
  bool is_open() const { return sum_ != nullptr; }
  /// Throws OpenExtentError if the extent is open.
  int64_t fixed() const { return is_fixed() ? constant_ : refuse_open(); }
  /// Returns the value at the symbols' typical values. That of an open extent is at least 1, so
  /// that estimates may divide by it.
  int64_t typical() const { return is_fixed() ? constant_ : typical_of_open(); }
  /// Returns an interval that holds the value in every run.
  Interval bounds() const { return is_fixed() ? Interval{constant_, constant_} : bounds_of_open(); }
  /// Returns the largest number that is known to divide the extent, or 0 if the extent is 0.
  int64_t divisor() const;
  bool is_multiple_of(int64_t factor) const { return divisor() % factor == 0; }
  /// Returns null unless the extent is just one symbol.
  const SizeSymbol* as_symbol() const;

  // The extent is `constant_term() + sum(terms())`.
  int64_t constant_term() const { return constant_; }
  const std::vector<Monomial>& terms() const;

  bool operator==(const Extent& other) const {
    return constant_ == other.constant_ && (sum_ == other.sum_ || compare(*this, other) == 0);
  }
  size_t hash() const;

  Extent& operator+=(const Extent& other);
  Extent& operator-=(const Extent& other);
  Extent& operator*=(const Extent& other);

  /// Orders extents by their formulas, and not by their values. The result is -1, 0 or 1.
  friend int compare(const Extent& a, const Extent& b);

 private:
  struct Sum;

  [[noreturn]] int64_t refuse_open() const;
  int64_t typical_of_open() const;
  Interval bounds_of_open() const;

  int64_t constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

/// This orders the keys of a map or set of extents.
struct ByFormula {
  bool operator()(const Extent& a, const Extent& b) const { return compare(a, b) < 0; }
};

// Arithmetic throws UserError if a constant overflows.
inline Extent operator+(Extent a, const Extent& b) { return a += b; }
inline Extent operator-(Extent a, const Extent& b) { return a -= b; }
inline Extent operator*(Extent a, const Extent& b) { return a *= b; }
inline Extent operator-(const Extent& a) { return a * -1; }
/// Unlike that of C++ and of Expr, this division rounds down. A run divides by 0 to get 0, but a
/// formula cancels: `a * b / b` is `a`.
Extent operator/(const Extent& a, const Extent& b);
inline Extent operator%(const Extent& a, const Extent& b) { return a - a / b * b; }
inline Extent ceil_div(const Extent& a, const Extent& step) { return (a + step - 1) / step; }
inline Extent round_up(const Extent& a, const Extent& step) { return ceil_div(a, step) * step; }
Extent min(const Extent& a, const Extent& b);
Extent max(const Extent& a, const Extent& b);
/// Returns the extent to which numpy broadcasts two compatible extents: `a == 1 ? b : a`.
Extent broadcast(const Extent& a, const Extent& b);

// A condition on sizes is an extent too: 1 where it holds and else 0.
Extent is_less(const Extent& a, const Extent& b);
inline Extent is_at_most(const Extent& a, const Extent& b) { return 1 - is_less(b, a); }
Extent is_equal(const Extent& a, const Extent& b);
/// Returns `condition ? a : b`.
Extent choose(const Extent& condition, const Extent& a, const Extent& b);

/// Returns whether `a <= b` can be proven for every run.
bool always_at_most(const Extent& a, const Extent& b);
/// Returns whether `a <= b` in every run, or else by a margin at the typical sizes.
inline bool likely_at_most(const Extent& a, const Extent& b) {
  return always_at_most(a, b) || a.typical() < b.typical();
}
/// Returns `a / b` if the formulas divide without a remainder.
std::optional<Extent> exact_quotient(const Extent& a, const Extent& b);

/// SizeValues gives, by their ids, what some symbols stand for.
using SizeValues = std::map<int, Extent>;
/// Replaces the symbols that `values` has, all at once, and simplifies.
Extent substitute(const Extent& extent, const SizeValues& values);
/// Returns the distinct symbols of a formula, in the order in which it spells them.
std::vector<SizeSymbol> symbols_of(const Extent& extent);

/// Formats an extent as "2 * ((height + 1) / 2) - 1".
std::string to_string(const Extent& extent);

/// An Atom is a factor of a polynomial: a symbol, or an operation that polynomials cannot express.
/// Kernels get the atoms that they use as integer arguments, which the plan computes.
struct Atom {
  enum class Kind { Symbol, Quotient, Min, Max, Less, Equal, Choice, Broadcast };

  Kind kind = Kind::Symbol;
  SizeSymbol symbol;
  /// A Choice has three operands, a Broadcast two or more, and the other operations two.
  std::vector<Extent> operands;
  Interval bounds;
  int64_t typical = 0;
  size_t hash = 0;
  int64_t weight = 1;  ///< This counts the atoms in the formula, with this one.
};

struct Monomial {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;
};

/// Returns null unless `extent` is just one atom.
const Atom* as_atom(const Extent& extent);
inline Extent extent_of(std::shared_ptr<const Atom> atom) { return {{{1, {std::move(atom)}}}, 0}; }

}  // namespace onnxc

template <>
struct fmt::formatter<onnxc::Extent> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const onnxc::Extent& extent, format_context& context) {
    return fmt::format_to(context.out(), "{}", to_string(extent));
  }
};
