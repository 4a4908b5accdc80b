// This file keeps an Extent's polynomial in its normal form, and adds and multiplies polynomials.

#include "ir/extent.h"

#include <fmt/format.h>

#include <mutex>
#include <numeric>
#include <set>

#include "ir/polynomial.h"

namespace onnxc {

/// The terms are distinct and ascend by `compare_factors`. None is zero or constant.
struct Extent::Sum {
  std::vector<Monomial> terms;
  size_t hash = 0;
  // Inferring bounds builds further polynomials, so it waits until they are asked for.
  mutable std::once_flag bounds_inferred;
  mutable Interval bounds;
};

namespace {

/// This limit keeps a model from making formulas that grow exponentially.
constexpr int64_t kHeaviestFormula = 20'000;

int64_t narrowed(__int128_t value) {
  if (value < INT64_MIN || value > INT64_MAX) throw UserError("a size does not fit 64 bits");
  return static_cast<int64_t>(value);
}

size_t mixed(size_t hash, size_t value) {
  return (hash ^ value ^ (hash >> 29)) * 0x9E3779B97F4A7C15;
}

template <typename T>
int order_of(const T& a, const T& b) {
  return (b < a ? 1 : 0) - (a < b ? 1 : 0);
}

/// Orders lists by their lengths, and then by their first entries that differ.
template <typename T, typename Compare>
int compare_lists(const std::vector<T>& a, const std::vector<T>& b, const Compare& compare_entry) {
  if (a.size() != b.size()) return order_of(a.size(), b.size());
  for (size_t i = 0; i < a.size(); ++i)
    if (const int order = compare_entry(a[i], b[i]); order != 0) return order;
  return 0;
}

/// Multiplying two terms by a third keeps their order, which long division relies on.
int compare_factors(const Monomial& a, const Monomial& b) {
  return compare_lists(a.factors, b.factors,
                       [](const Factor& x, const Factor& y) { return compare(*x, *y); });
}

int64_t weight_of(const std::vector<Monomial>& terms) {
  int64_t weight = 0;
  for (const Monomial& term : terms)
    for (const Factor& factor : term.factors) weight += factor->weight;
  return weight;
}

/// A typical value only guides estimates, so it saturates rather than overflows.
int64_t unclamped_typical(const Extent& extent) {
  constexpr __int128_t kLargest = __int128_t{1} << 60;
  __int128_t sum = extent.constant_term();
  for (const Monomial& term : extent.terms()) {
    __int128_t product = term.coefficient;
    for (const Factor& factor : term.factors)
      product = std::clamp(product * factor->typical, -kLargest, kLargest);
    sum += product;
  }
  return static_cast<int64_t>(std::clamp(sum, -kLargest, kLargest));
}

void gather_symbols(const Extent& extent, std::vector<SizeSymbol>& symbols) {
  for (const Monomial& term : extent.terms()) {
    for (const Factor& atom : term.factors) {
      for (const Extent& operand : atom->operands) gather_symbols(operand, symbols);
      if (atom->kind == Atom::Kind::Symbol &&
          std::ranges::count(symbols, atom->symbol.id, &SizeSymbol::id) == 0)
        symbols.push_back(atom->symbol);
    }
  }
}

std::string spell_atom(const Atom& atom) {
  const auto enclosed = [&](size_t position) {
    const Extent& operand = atom.operands[position];
    const bool is_one_word = operand.is_fixed() || operand.as_symbol() != nullptr;
    return is_one_word ? to_string(operand) : fmt::format("({})", operand);
  };
  const auto call = [&](std::string_view name) {
    return fmt::format("{}({})", name, fmt::join(atom.operands, ", "));
  };
  switch (atom.kind) {
    case Atom::Kind::Symbol: return atom.symbol.name;
    case Atom::Kind::Quotient: return enclosed(0) + " / " + enclosed(1);
    case Atom::Kind::Min: return call("min");
    case Atom::Kind::Max: return call("max");
    case Atom::Kind::Less: return call("less");
    case Atom::Kind::Equal: return call("equal");
    case Atom::Kind::Choice: return call("choose");
    case Atom::Kind::Broadcast: return call("broadcast");
  }
  throw InternalError("unknown kind of atom");
}

/// Spells a term without its sign.
std::string spell_term(const Monomial& term) {
  std::vector<std::string> words;
  if (term.coefficient != 1 && term.coefficient != -1)
    words.push_back(fmt::to_string(term.coefficient).substr(term.coefficient < 0 ? 1 : 0));
  const bool is_product = words.size() + term.factors.size() > 1;
  for (const Factor& atom : term.factors)
    words.push_back(is_product && atom->kind == Atom::Kind::Quotient ? "(" + spell_atom(*atom) + ")"
                                                                     : spell_atom(*atom));
  return fmt::to_string(fmt::join(words, " * "));
}

}  // namespace

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  const auto key = [](const Atom& atom) {
    const SizeSymbol& symbol = atom.symbol;
    return std::tie(atom.kind, symbol.id, symbol.bounds.min, symbol.bounds.max, symbol.typical,
                    symbol.name);
  };
  if (const int order = order_of(key(a), key(b)); order != 0) return order;
  return compare_lists(a.operands, b.operands,
                       [](const Extent& x, const Extent& y) { return compare(x, y); });
}

int compare(const Extent& a, const Extent& b) {
  const auto compare_terms = [](const Monomial& x, const Monomial& y) {
    const int order = compare_factors(x, y);
    return order != 0 ? order : order_of(x.coefficient, y.coefficient);
  };
  const int order = a.sum_ == b.sum_ ? 0 : compare_lists(a.terms(), b.terms(), compare_terms);
  return order != 0 ? order : order_of(a.constant_, b.constant_);
}

Extent make_atom(Atom::Kind kind, std::vector<Extent> operands, Interval bounds) {
  if (bounds.min == bounds.max) return bounds.min;
  Atom atom{.kind = kind, .bounds = bounds, .hash = static_cast<size_t>(kind)};
  std::vector<Extent> typicals;
  for (const Extent& operand : operands) {
    typicals.emplace_back(unclamped_typical(operand));
    atom.hash = mixed(atom.hash, operand.hash());
    atom.weight += weight_of(operand.terms());
  }
  atom.typical = apply_to_extents(kind, typicals).fixed();
  atom.operands = std::move(operands);
  return extent_of(std::make_shared<const Atom>(std::move(atom)));
}

const Atom* as_atom(const Extent& extent) {
  const std::vector<Monomial>& terms = extent.terms();
  const bool is_atom = extent.constant_term() == 0 && terms.size() == 1 &&
                       terms[0].coefficient == 1 && terms[0].factors.size() == 1;
  return is_atom ? terms[0].factors[0].get() : nullptr;
}

Extent::Extent(SizeSymbol symbol) : constant_(symbol.bounds.min) {
  check(symbol.bounds.min <= symbol.bounds.max, "a size has a value");
  if (symbol.bounds.min == symbol.bounds.max) return;
  symbol.typical = std::clamp(symbol.typical, symbol.bounds.min, symbol.bounds.max);
  Atom atom{.bounds = symbol.bounds, .typical = symbol.typical, .hash = mixed(1, symbol.id)};
  atom.symbol = std::move(symbol);
  *this = extent_of(std::make_shared<const Atom>(std::move(atom)));
}

Extent::Extent(std::vector<Monomial> terms, int64_t constant) : constant_(constant) {
  for (Monomial& term : terms)
    std::ranges::sort(term.factors,
                      [](const Factor& a, const Factor& b) { return compare(*a, *b) < 0; });
  std::ranges::sort(terms,
                    [](const Monomial& a, const Monomial& b) { return compare_factors(a, b) < 0; });

  std::vector<Monomial> merged;
  for (Monomial& term : terms) {
    if (term.factors.empty()) {
      constant_ = narrowed(__int128_t{constant_} + term.coefficient);
    } else if (!merged.empty() && compare_factors(merged.back(), term) == 0) {
      merged.back().coefficient =
          narrowed(__int128_t{merged.back().coefficient} + term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Monomial& term) { return term.coefficient == 0; });
  if (merged.empty()) return;
  if (weight_of(merged) > kHeaviestFormula)
    throw UserError("the formula of a size is too long; fix the inputs' shapes with --shape");

  const auto sum = std::make_shared<Sum>();
  for (const Monomial& term : merged) {
    sum->hash = mixed(sum->hash, term.coefficient);
    for (const Factor& factor : term.factors) sum->hash = mixed(sum->hash, factor->hash);
  }
  sum->terms = std::move(merged);
  sum_ = sum;
}

const std::vector<Monomial>& Extent::terms() const {
  static const std::vector<Monomial> none;
  return is_fixed() ? none : sum_->terms;
}

size_t Extent::hash() const { return mixed(is_fixed() ? 0 : sum_->hash, constant_); }

int64_t Extent::refuse_open() const {
  std::set<std::string> flags;
  for (const SizeSymbol& symbol : symbols_of(*this)) flags.insert(symbol.fixing_flag);
  if (flags.contains(""))
    throw OpenExtentError("the size {} must be fixed here, but it depends on the data", *this);
  throw OpenExtentError("the size {} must be fixed here; add {}", *this, fmt::join(flags, " "));
}

int64_t Extent::typical_of_open() const { return std::max<int64_t>(unclamped_typical(*this), 1); }

Interval Extent::bounds_of_open() const {
  std::call_once(sum_->bounds_inferred, [&] { sum_->bounds = infer_bounds({sum_->terms, 0}); });
  return sum_of(sum_->bounds, {constant_, constant_});
}

int64_t Extent::divisor() const {
  int64_t divisor = std::abs(constant_);
  for (const Monomial& term : terms()) divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

const SizeSymbol* Extent::as_symbol() const {
  const Atom* atom = as_atom(*this);
  return atom != nullptr && atom->kind == Atom::Kind::Symbol ? &atom->symbol : nullptr;
}

Extent& Extent::operator+=(const Extent& other) {
  constant_ = narrowed(__int128_t{constant_} + other.constant_);
  if (is_fixed()) {
    sum_ = other.sum_;
  } else if (other.is_open()) {
    std::vector<Monomial> all = terms();
    all.insert(all.end(), other.terms().begin(), other.terms().end());
    *this = {std::move(all), constant_};
  }
  return *this;
}

Extent& Extent::operator-=(const Extent& other) {
  if (other.is_open()) return *this += -other;
  constant_ = narrowed(__int128_t{constant_} - other.constant_);
  return *this;
}

Extent& Extent::operator*=(const Extent& other) {
  if (is_fixed() && other.is_fixed())
    return *this = narrowed(__int128_t{constant_} * other.constant_);
  if (other == 1) return *this;
  if (*this == 1) return *this = other;

  const auto with_constant = [](const Extent& extent) {
    std::vector<Monomial> all = extent.terms();
    if (extent.constant_ != 0) all.push_back({extent.constant_, {}});
    return all;
  };
  const std::vector<Monomial> right = with_constant(other);
  std::vector<Monomial> products;
  for (const Monomial& a : with_constant(*this)) {
    for (const Monomial& b : right) {
      Monomial& product = products.emplace_back(a);
      product.coefficient = narrowed(__int128_t{a.coefficient} * b.coefficient);
      product.factors.insert(product.factors.end(), b.factors.begin(), b.factors.end());
    }
  }
  return *this = {std::move(products), 0};
}

std::vector<SizeSymbol> symbols_of(const Extent& extent) {
  std::vector<SizeSymbol> symbols;
  gather_symbols(extent, symbols);
  return symbols;
}

std::string to_string(const Extent& extent) {
  if (extent.is_fixed()) return fmt::to_string(extent.fixed());
  std::vector<Monomial> terms = extent.terms();
  std::ranges::stable_partition(terms, [](const Monomial& term) { return term.coefficient > 0; });
  std::string text = terms[0].coefficient < 0 ? "-" : "";
  text += spell_term(terms[0]);
  for (size_t i = 1; i < terms.size(); ++i)
    text += (terms[i].coefficient < 0 ? " - " : " + ") + spell_term(terms[i]);
  if (const int64_t constant = extent.constant_term(); constant != 0)
    text += (constant < 0 ? " - " : " + ") + fmt::to_string(constant).substr(constant < 0 ? 1 : 0);
  return text;
}

}  // namespace onnxc
