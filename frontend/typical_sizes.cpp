#include "frontend/typical_sizes.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "frontend/messages.h"
#include "ir/sizes.h"

namespace onnxc {
namespace {

constexpr int64_t kUsualSide = 256;
constexpr int64_t kUsualLength = 64;
constexpr int64_t kUsualCache = 256;
constexpr int64_t kUsualSamples = 16'000;

/// Moves a usual extent well inside its bounds, where no layer shrinks to a single pixel or frame.
int64_t well_within(int64_t usual, Interval bounds) {
  constexpr int64_t kRoom = 8;
  constexpr int64_t kRoundNumber = 16;
  if (usual > 1 && usual < bounds.min * kRoom) usual = round_up(bounds.min * kRoom, kRoundNumber);
  if (usual > bounds.max) usual = (bounds.min + bounds.max) / 2 / kRoundNumber * kRoundNumber;
  return std::clamp(usual, bounds.min, bounds.max);
}

/// Lists numbers around `usual`. Round ones come first, since models often halve their inputs.
std::vector<int64_t> numbers_around(int64_t usual) {
  constexpr int64_t kTriesOnEachSide = 64;
  std::vector<int64_t> numbers;
  for (const int64_t step : usual > 1 ? std::vector<int64_t>{32, 1} : std::vector<int64_t>{1})
    for (int64_t distance = 0; distance <= kTriesOnEachSide * step; distance += step)
      for (const int64_t number : {usual / step * step + distance, usual / step * step - distance})
        if (number > 0) numbers.push_back(number);
  return numbers;
}

class TypicalSearch {
 public:
  TypicalSearch(const std::vector<OpenAxis>& axes, const std::vector<Requirement>& requirements,
                const SizeFacts& facts) {
    for (const OpenAxis& axis : axes) {
      const Extent extent = facts.with_news(facts.inside({Extent(axis.symbol)})[0]);
      const SizeSymbol* symbol = extent.as_symbol();
      if (symbol != nullptr && symbol->id == axis.symbol.id) {
        symbols_.push_back(*symbol);
        values_.emplace(symbol->id, well_within(axis.symbol.typical, symbol->bounds));
      }
      if (axis.user_chose_typical) wishes_.emplace_back(&axis, extent);
    }
    for (const Requirement& requirement : requirements)
      if (Extent condition = facts.with_news(requirement.condition); condition.is_open())
        requirements_.push_back({std::move(condition), requirement.message});
    // A plain symbol is granted its wish before it can be moved for a formula's sake.
    std::ranges::stable_partition(
        wishes_, [](const auto& wish) { return wish.second.as_symbol() != nullptr; });
  }

  void run(SizeFacts& facts) {
    for (const auto& [axis, extent] : wishes_) grant(*axis, extent);
    for (const Requirement& requirement : requirements_) {
      if (holds(requirement, values_) || mend(requirement)) continue;
      const bool is_users_fault = std::ranges::any_of(
          symbols_of(requirement.condition),
          [&](const SizeSymbol& symbol) { return pinned_.contains(symbol.id); });
      require(!is_users_fault, "the model does not take the sizes that --typical gives: {}",
              message_of(requirement, values_));
    }
    for (const SizeSymbol& symbol : symbols_)
      facts.set_typical(symbol, values_.at(symbol.id).fixed());
  }

 private:
  static bool holds(const Requirement& requirement, const SizeValues& values) {
    return substitute(requirement.condition, values) != 0;
  }

  std::vector<SizeSymbol> free_symbols_of(const Extent& extent) const {
    std::vector<SizeSymbol> symbols = symbols_of(extent);
    std::erase_if(symbols, [&](const SizeSymbol& symbol) {
      return pinned_.contains(symbol.id) || !values_.contains(symbol.id);
    });
    // A batch of 1 is the last thing to change.
    std::ranges::stable_partition(
        symbols, [&](const SizeSymbol& symbol) { return values_.at(symbol.id) != 1; });
    return symbols;
  }

  void grant(const OpenAxis& axis, const Extent& extent) {
    const int64_t wish = axis.symbol.typical;
    if (const std::vector<SizeSymbol> free = free_symbols_of(extent); !free.empty()) {
      const SizeSymbol& symbol = free.back();
      const Extent moved = values_.at(symbol.id) + wish - substitute(extent, values_);
      values_[symbol.id] = std::clamp(moved.fixed(), symbol.bounds.min, symbol.bounds.max);
      for (const SizeSymbol& other : free) pinned_.insert(other.id);
    }
    const Extent nearest = substitute(extent, values_);
    require(
        nearest == wish,
        "--typical gives {} the extent {}, which the model and the other flags rule out; try {}",
        describe_axis(axis), wish, nearest);
  }

  /// Moves one symbol of a broken requirement, or else all of them alike, as for a square image.
  bool mend(const Requirement& broken) {
    const std::vector<SizeSymbol> free = free_symbols_of(broken.condition);
    return std::ranges::any_of(free, [&](const SizeSymbol& one) { return move(broken, {one}); }) ||
           (free.size() > 1 && move(broken, free));
  }

  bool move(const Requirement& broken, const std::vector<SizeSymbol>& symbols) {
    for (const int64_t number : numbers_around(values_.at(symbols[0].id).fixed())) {
      SizeValues moved = values_;
      for (const SizeSymbol& symbol : symbols)
        moved[symbol.id] = std::clamp(number, symbol.bounds.min, symbol.bounds.max);
      const auto is_no_worse = [&](const Requirement& other) {
        return holds(other, moved) || !holds(other, values_);
      };
      if (holds(broken, moved) && std::ranges::all_of(requirements_, is_no_worse)) {
        values_ = std::move(moved);
        return true;
      }
    }
    return false;
  }

  std::vector<SizeSymbol> symbols_;
  SizeValues values_;
  /// Each wish is an axis that --typical names, with its extent in the remaining symbols.
  std::vector<std::pair<const OpenAxis*, Extent>> wishes_;
  std::set<int> pinned_;
  std::vector<Requirement> requirements_;
};

}  // namespace

int64_t usual_extent(std::string_view label, size_t axis, size_t rank) {
  std::string name(label);
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  const auto says = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(
        words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
  };
  if (says({"batch"})) return 1;
  if (says({"past", "cache", "total"})) return kUsualCache;
  if (says({"sample", "audio"})) return kUsualSamples;
  if (says({"height", "width"})) return kUsualSide;
  if (says({"seq", "len", "time", "token", "frame", "step"})) return kUsualLength;
  if (axis == 0 && rank > 1) return 1;
  if (rank == 4) return kUsualSide;
  return kUsualLength;
}

void choose_typical_sizes(const std::vector<OpenAxis>& axes,
                          const std::vector<Requirement>& requirements, SizeFacts& facts) {
  TypicalSearch(axes, requirements, facts).run(facts);
}

}  // namespace onnxc
