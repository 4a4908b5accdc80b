#include "frontend/size_facts.h"

#include <algorithm>

#include "frontend/messages.h"
#include "ir/sizes.h"

namespace onnxc {
namespace {

/// An upper bound above this is no limit of the model's, and only comes from the symbol's own.
constexpr int64_t kLargestTellingBound = int64_t{1} << 29;
/// Where intervals prove nothing, as for divisibility, this many small values are tried singly.
constexpr int kValuesTriedSingly = 256;

/// Returns whether the condition is known to fail for every value of the symbol within `bounds`.
bool fails_within(const Extent& condition, SizeSymbol symbol, Interval bounds) {
  symbol.bounds = bounds;
  try {
    return substitute(condition, {{symbol.id, Extent(symbol)}}) == 0;
  } catch (const UserError&) {
    return false;  // The condition overflows, which proves nothing.
  }
}

/// Returns the last number from `first` toward `limit` for which `holds`. It holds for `first`.
int64_t last_that_holds(int64_t first, int64_t limit, const std::function<bool(int64_t)>& holds) {
  const int64_t direction = limit >= first ? 1 : -1;
  for (int64_t step = 1; step > 0 && first != limit;) {
    const int64_t next = first + direction * std::min(step, std::abs(limit - first));
    if (holds(next)) {
      first = next;
      step *= 2;
    } else {
      limit = next - direction;
      step = (step + 1) / 2;
    }
  }
  return first;
}

}  // namespace

std::string describe_axis(const OpenAxis& axis) {
  return fmt::format("axis {} of the input {}", axis.axis, quote(axis.input));
}

SizeFacts::SizeFacts(const std::vector<OpenAxis>& axes) : axes_(axes) {
  for (const OpenAxis& axis : axes) settled_[axis.symbol.id] = Extent(axis.symbol);
  latest_ = settled_;
}

const OpenAxis* SizeFacts::axis_of(const SizeSymbol& symbol) const {
  return symbol.id < std::ssize(axes_) ? &axes_[symbol.id] : nullptr;
}

bool SizeFacts::are_related(const Extent& a, const Extent& b) const {
  const auto label_of = [&](const SizeSymbol& symbol) {
    return axis_of(symbol) != nullptr ? axis_of(symbol)->label : "";
  };
  for (const SizeSymbol& x : symbols_of(a))
    for (const SizeSymbol& y : symbols_of(b))
      if (x.id == y.id || (!label_of(x).empty() && label_of(x) == label_of(y))) return true;
  return false;
}

Shape SizeFacts::inside(Shape shape) const { return substitute(std::move(shape), settled_); }

Expr SizeFacts::formula_inside(const Expr& formula) const { return substitute(formula, settled_); }

Shape SizeFacts::outside(Shape shape) const { return outer_->inside(std::move(shape)); }

Extent SizeFacts::with_news(const Extent& extent) const {
  return is_settled_ ? extent : substitute(extent, latest_);
}

void SizeFacts::learn(const Extent& condition, const std::string& node) {
  Extent rest = with_news(condition);
  if (const Atom* atom = as_atom(rest); atom != nullptr && atom->kind == Atom::Kind::Equal) {
    learn_equality(atom->operands[0], atom->operands[1], node);
    learn_from_labels(with_news(rest), node);
    rest = with_news(rest);
  }
  for (const SizeSymbol& symbol : symbols_of(rest))
    if (axis_of(symbol) != nullptr) learn_bounds(rest, symbol, node);
}

void SizeFacts::learn_equality(const Extent& a, const Extent& b, const std::string& node) {
  Extent difference = a - b;
  difference = difference / difference.divisor();
  std::vector<SizeSymbol> symbols = symbols_of(difference);
  // The symbols of the first inputs are the ones that remain.
  std::ranges::sort(symbols, std::greater(), &SizeSymbol::id);
  for (const SizeSymbol& symbol : symbols)
    if (const std::optional<Extent> value = solve(difference, symbol))
      return replace(symbol, *value, node);
}

std::optional<Extent> SizeFacts::solve(const Extent& difference, const SizeSymbol& symbol) const {
  if (axis_of(symbol) == nullptr) return std::nullopt;
  const auto is_other_input = [&](const SizeSymbol& other) {
    return other.id != symbol.id && axis_of(other) != nullptr;
  };
  for (const Extent& value : {Extent(symbol) - difference, Extent(symbol) + difference})
    if (std::ranges::all_of(symbols_of(value), is_other_input) && always_at_most(0, value))
      return value;
  return std::nullopt;
}

/// An equation such as `min(a, b) = b` has other solutions than `a = b`. If the model gives both
/// axes one label, that is the solution which it means.
void SizeFacts::learn_from_labels(const Extent& condition, const std::string& node) {
  std::vector<SizeSymbol> symbols = symbols_of(condition);
  std::ranges::sort(symbols, {}, &SizeSymbol::id);
  SizeValues namesakes;
  for (const SizeSymbol& symbol : symbols) {
    const auto first = std::ranges::find_if(symbols, [&](const SizeSymbol& other) {
      return are_related(Extent(symbol), Extent(other));
    });
    if (first != symbols.end() && first->id != symbol.id) namesakes[symbol.id] = Extent(*first);
  }
  if (namesakes.empty() || substitute(condition, namesakes) != 1) return;
  for (const auto& [id, first] : namesakes) learn(is_equal(latest_.at(id), first), node);
}

void SizeFacts::learn_bounds(const Extent& condition, SizeSymbol symbol, const std::string& node) {
  // The condition may be older than the last fact about this symbol.
  const Extent latest = latest_.at(symbol.id);
  if (latest.as_symbol() == nullptr || latest.as_symbol()->id != symbol.id) return;
  symbol = *latest.as_symbol();
  Interval bounds = symbol.bounds;
  const auto fails = [&](int64_t low, int64_t high) {
    return fails_within(condition, symbol, {low, high});
  };
  if (fails(bounds.max, bounds.max)) {
    const int64_t first_failure = last_that_holds(
        bounds.max, bounds.min + 1, [&](int64_t low) { return fails(low, symbol.bounds.max); });
    if (first_failure <= kLargestTellingBound) bounds.max = first_failure - 1;
  }
  for (int tries = 0;
       tries < kValuesTriedSingly && bounds.min < bounds.max && fails(bounds.min, bounds.min);
       ++tries)
    bounds.min = 1 + last_that_holds(bounds.min, bounds.max - 1,
                                     [&](int64_t high) { return fails(bounds.min, high); });
  if (bounds == symbol.bounds) return;
  SizeSymbol narrowed = symbol;
  narrowed.bounds = bounds;
  replace(symbol, Extent(narrowed), node);
}

void SizeFacts::set_typical(SizeSymbol symbol, int64_t typical) {
  if (std::exchange(symbol.typical, typical) != typical) replace(symbol, Extent(symbol), "");
}

void SizeFacts::replace(const SizeSymbol& symbol, const Extent& value, const std::string& node) {
  const SizeValues fact{{symbol.id, value}};
  std::set<int> changed = users_[symbol.id];
  changed.insert(symbol.id);
  for (const int id : changed) latest_[id] = substitute(latest_[id], fact);
  for (const SizeSymbol& used : symbols_of(value))
    users_[used.id].insert(changed.begin(), changed.end());
  sources_[symbol.id] = node;
  is_settled_ = false;

  // A symbol that stands for another takes on the other's bounds too.
  if (value.as_symbol() == nullptr || value.as_symbol()->id == symbol.id) return;
  SizeSymbol heir = *value.as_symbol();
  heir.bounds = {std::max(heir.bounds.min, symbol.bounds.min),
                 std::min(heir.bounds.max, symbol.bounds.max)};
  heir.has_declared_range |= symbol.has_declared_range;
  if (heir != *value.as_symbol()) replace(heir, Extent(heir), node);
}

bool SizeFacts::has_news() const {
  return !is_settled_ ||
         std::ranges::any_of(scopes_, [](const auto& entry) { return entry.second->has_news(); });
}

void SizeFacts::settle() {
  // The facts of inner scopes were stated in symbols that have changed, so they are learned again.
  if (!is_settled_) scopes_.clear();
  for (const auto& [path, inner] : scopes_) inner->settle();
  settled_ = latest_;
  is_settled_ = true;
}

SizeFacts& SizeFacts::scope(const std::string& path) {
  std::unique_ptr<SizeFacts>& inner = scopes_[path];
  if (inner == nullptr) {
    inner = std::make_unique<SizeFacts>(axes_);
    inner->outer_ = this;
    inner->settled_ = inner->latest_ = settled_;
    inner->users_ = users_;
  }
  return *inner;
}

void SizeFacts::enforce(GraphBuilder& subgraph) const {
  for (const auto& [id, node] : sources_) {
    const Extent& size = outer_->settled_.at(id);
    const Extent& value = settled_.at(id);
    const std::string need = fmt::format("{} needs {} to be ", node, describe_axis(axes_[id]));
    const auto require_that = [&](const Extent& holds, const char* relation, const Extent& limit) {
      subgraph.require(holds, {need + relation, limit, ", but it is ", size});
    };
    if (const SizeSymbol* symbol = value.as_symbol(); symbol != nullptr && symbol->id == id) {
      require_that(is_at_most(symbol->bounds.min, size), "at least ", symbol->bounds.min);
      require_that(is_at_most(size, symbol->bounds.max), "at most ", symbol->bounds.max);
    } else {
      const Extent wanted = outside({value})[0];
      require_that(is_equal(size, wanted), "", wanted);
    }
  }
}

}  // namespace onnxc
