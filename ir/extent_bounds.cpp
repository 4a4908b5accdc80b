// This file bounds an open extent from below. Every proof about sizes comes down to that: `a <= b`
// holds if `b - a` is at least 0. Terms that cancel defeat interval arithmetic, so the atoms that
// hide a cancellation are replaced by their operands, one after another.

#include <array>
#include <utility>

#include "ir/extent.h"
#include "ir/polynomial.h"

namespace onnxc {
namespace {

/// One proof replaces at most this many atoms in a row. Each may double its work.
constexpr int kMostReplacements = 6;

/// Longer formulas and larger coefficients are left to intervals, so that no proof overflows.
constexpr size_t kMostTermsInProof = 48;
constexpr size_t kHighestDegreeInProof = 6;
constexpr int64_t kLargestCoefficientInProof = int64_t{1} << 32;
constexpr int64_t kLargestDivisorInProof = int64_t{1} << 24;

constexpr size_t kRememberedProofs = 256;

Interval interval_of(const Monomial& term) {
  Interval bounds{term.coefficient, term.coefficient};
  for (const Factor& factor : term.factors) bounds = product_of(bounds, factor->bounds);
  return bounds;
}

Interval interval_of(const Extent& extent) {
  Interval bounds{extent.constant_term(), extent.constant_term()};
  for (const Monomial& term : extent.terms()) bounds = sum_of(bounds, interval_of(term));
  return bounds;
}

bool is_small(const Extent& extent, int64_t limit = kLargestCoefficientInProof) {
  const auto fits = [&](int64_t value) { return -limit <= value && value <= limit; };
  return extent.terms().size() <= kMostTermsInProof && fits(extent.constant_term()) &&
         std::ranges::all_of(extent.terms(), [&](const Monomial& term) {
           return fits(term.coefficient) && term.factors.size() <= kHighestDegreeInProof;
         });
}

/// A Split writes an extent as `slope * atom + rest`, where `rest` lacks the atom.
struct Split {
  Extent slope;
  Extent rest;
};

Split split_at(const Extent& extent, const Atom& atom) {
  std::vector<Monomial> with;
  std::vector<Monomial> without;
  for (Monomial term : extent.terms()) {
    const auto found = std::ranges::find_if(
        term.factors, [&](const Factor& factor) { return compare(*factor, atom) == 0; });
    const bool has_atom = found != term.factors.end();
    if (has_atom) term.factors.erase(found);
    (has_atom ? with : without).push_back(std::move(term));
  }
  return {{std::move(with), 0}, {std::move(without), extent.constant_term()}};
}

/// Returns the atom with the longest formula, which may hold the others. Of symbols, it returns one
/// that is multiplied by another atom.
const Atom* atom_to_replace(const Extent& extent) {
  const Atom* chosen = nullptr;
  for (const Monomial& term : extent.terms())
    for (const Factor& factor : term.factors)
      if ((factor->weight > 1 || term.factors.size() > 1) &&
          (chosen == nullptr || factor->weight > chosen->weight))
        chosen = factor.get();
  return chosen;
}

int64_t lower_bound_of(const Extent& extent, int replacements);

/// Bounds `slope * atom + rest` from below, by bounding the atom on the side that matters.
int64_t lower_bound_without(const Atom& atom, const Split& split, int replacements) {
  const auto at = [&](const Extent& value, int64_t scale = 1) {
    if (!is_small(value, kLargestDivisorInProof)) return INT64_MIN;
    return lower_bound_of(split.slope * value + split.rest * scale, replacements);
  };
  const bool rises = lower_bound_of(split.slope, replacements) >= 0;
  const bool falls = !rises && lower_bound_of(-split.slope, replacements) >= 0;
  const int64_t at_end = rises || falls ? at(rises ? atom.bounds.min : atom.bounds.max) : INT64_MIN;

  const std::vector<Extent>& operands = atom.operands;
  switch (atom.kind) {
    case Atom::Kind::Min:
    case Atom::Kind::Max: {
      // The atom equals one operand, and lies to one side of both.
      const auto [worse, better] = std::minmax({at(operands[0]), at(operands[1])});
      return std::max(at_end, (atom.kind == Atom::Kind::Min ? falls : rises) ? better : worse);
    }
    case Atom::Kind::Choice: return std::max(at_end, std::min(at(operands[1]), at(operands[2])));
    case Atom::Kind::Quotient: {
      if (operands[1].is_open() || operands[1].fixed() > kLargestDivisorInProof) return at_end;
      // The divisor times the quotient lies less than one divisor below the dividend.
      const int64_t divisor = operands[1].fixed();
      const int64_t scaled = std::min(falls ? INT64_MAX : at(operands[0] - divisor + 1, divisor),
                                      rises ? INT64_MAX : at(operands[0], divisor));
      if (scaled == INT64_MIN) return at_end;
      return std::max(at_end, static_cast<int64_t>(-divide_down(-__int128_t{scaled}, divisor)));
    }
    default: return at_end;
  }
}

int64_t lower_bound_of(const Extent& extent, int replacements) {
  const int64_t plain = interval_of(extent).min;
  const bool may_cancel =
      extent.terms().size() > 1 && std::ranges::any_of(extent.terms(), [](const Monomial& term) {
        return term.coefficient < 0 || interval_of(term).min < 0;
      });
  if (!may_cancel || replacements == 0 || !is_small(extent)) return plain;
  const Atom* atom = atom_to_replace(extent);
  if (atom == nullptr) return plain;
  int64_t best = lower_bound_without(*atom, split_at(extent, *atom), replacements - 1);
  if (atom->weight > 1) return std::max(plain, best);

  // In `w * h - w`, only the slope of `w` is sure of its sign if `w` may be negative, and only that
  // of `h` if `h` may be zero. So each factor of the highest term is tried.
  for (const Factor& other : extent.terms().back().factors)
    if (best < 0 && other.get() != atom)
      best =
          std::max(best, lower_bound_without(*other, split_at(extent, *other), replacements / 2));
  return std::max(plain, best);
}

/// Raises the bound to a value that the extent can have. `2 * (n / 4) - 8 * (n / 16)` is even, so
/// if it is at least -1, it is at least 0.
int64_t attainable_lower_bound(const Extent& extent) {
  const int64_t bound = lower_bound_of(extent, kMostReplacements);
  const int64_t step = extent.divisor();
  if (step <= 1 || bound == INT64_MIN) return bound;
  const __int128_t raised = -divide_down(-__int128_t{bound}, step) * step;
  return static_cast<int64_t>(std::min<__int128_t>(raised, INT64_MAX));
}

}  // namespace

Interval infer_bounds(const Extent& extent) {
  const Interval plain = interval_of(extent);
  if (extent.terms().size() == 1 || !is_small(extent)) return plain;
  // The unrolled accesses of a tile differ only in their constants, and so need the same few
  // proofs.
  thread_local std::array<std::pair<Extent, Interval>, kRememberedProofs> remembered;
  auto& [known, bounds] = remembered[(extent.hash() >> 32) % remembered.size()];
  if (known == extent) return bounds;
  const __int128_t highest = -__int128_t{attainable_lower_bound(-extent)};
  bounds = {attainable_lower_bound(extent),
            static_cast<int64_t>(std::min<__int128_t>(highest, plain.max))};
  known = extent;
  return bounds;
}

}  // namespace onnxc
