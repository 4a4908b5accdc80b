#include "frontend/typical_sizes.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <sstream>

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
  constexpr int64_t kRoundNumber = 16;
  // The least length of a signal gives one frame, where real ones have tens.
  const int64_t room = usual == kUsualSide ? 1 : 32;
  if (usual > 1 && usual < bounds.min * room) usual = round_up(bounds.min * room, kRoundNumber);
  for (int64_t step = kRoundNumber; step > 0 && usual > bounds.max; step /= 2)
    usual = round_up(std::max(bounds.min, (bounds.min + bounds.max) / 2 / step * step), step);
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
  TypicalSearch(const std::vector<OpenAxis>& axes, const Graph& graph, const SizeFacts& facts)
      : axes_(axes) {
    for (const OpenAxis& axis : axes) {
      const Extent extent =
          extents_.emplace_back(facts.with_news(facts.inside({Extent(axis.symbol)})[0]));
      const SizeSymbol* symbol = extent.as_symbol();
      if (symbol != nullptr && symbol->id == axis.symbol.id) {
        symbols_.push_back(*symbol);
        values_.emplace(symbol->id, well_within(axis.symbol.typical, symbol->bounds));
      }
    }
    for (const Requirement& requirement : graph.requirements)
      if (Extent condition = facts.with_news(requirement.condition); condition.is_open())
        requirements_.push_back({std::move(condition), requirement.message});
    binding_count_ = requirements_.size();
    add_those_of_subgraphs(graph, 1, facts);
    // Two axes that may be broadcast against each other are usually equal.
    for (const Requirement& requirement : std::vector(requirements_))
      add_equalities_within(requirement.condition);
  }

  void run(SizeFacts& facts) {
    // A plain symbol gets the user's value before it can be moved for a formula's sake.
    for (const bool is_plain : {true, false})
      for (const OpenAxis& axis : axes_)
        if (const Extent& extent = extents_[axis.symbol.id];
            axis.user_chose_typical && (extent.as_symbol() != nullptr) == is_plain)
          grant(axis, extent);
    for (const SizeSymbol& symbol : symbols_) follow_label(symbol);
    for (size_t i = 0; i < requirements_.size(); ++i) {
      const Requirement& requirement = requirements_[i];
      if (holds(requirement, values_) || mend(requirement) || i >= binding_count_) continue;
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

  void add_equalities_within(const Extent& condition) {
    const Atom* atom = as_atom(condition);
    if (atom == nullptr) return;
    if (atom->kind == Atom::Kind::Max) {
      for (const Extent& alternative : atom->operands) add_equalities_within(alternative);
    } else if (atom->kind == Atom::Kind::Equal &&
               std::ranges::none_of(atom->operands, [](const Extent& side) { return side == 1; })) {
      requirements_.push_back({condition});
    }
  }

  /// A branch that the data picks counts as taken, so that a typical run may take either.
  void add_those_of_subgraphs(const Graph& graph, const Extent& is_reached,
                              const SizeFacts& facts) {
    const auto add = [&](const Graph& subgraph, const Extent& is_taken) {
      const bool sizes_decide = std::ranges::all_of(
          symbols_of(is_taken),
          [&](const SizeSymbol& symbol) { return facts.axis_of(symbol) != nullptr; });
      const Extent runs = sizes_decide ? min(is_reached, is_taken) : is_reached;
      for (const Requirement& requirement : subgraph.requirements)
        requirements_.push_back({facts.with_news(choose(runs, requirement.condition, 1))});
      add_those_of_subgraphs(subgraph, runs, facts);
    };
    for (const Node& node : graph.nodes) {
      if (const auto* loop = node.as<While>()) add(*loop->body, 1);
      if (const auto* branch = node.as<If>()) {
        add(*branch->branches[0], 1 - is_equal(branch->condition, 0));
        add(*branch->branches[1], is_equal(branch->condition, 0));
      }
    }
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

  /// Gives an axis with a label such as "past + new" the sum of those axes' values. The model may
  /// not require that, but its data will have it.
  void follow_label(const SizeSymbol& symbol) {
    std::string label = axes_[symbol.id].label;
    if (pinned_.contains(symbol.id) || label.find('+') == std::string::npos) return;
    std::erase(label, ' ');
    std::istringstream terms(label);
    Extent sum = 0;
    for (std::string term; std::getline(terms, term, '+');) {
      const auto axis = std::ranges::find(axes_, term, &OpenAxis::label);
      // Exporters also write "past + 1" where the new tokens may be many.
      sum += axis != axes_.end() ? substitute(extents_[axis->symbol.id], values_) : kUsualLength;
    }
    values_[symbol.id] = std::clamp(sum.fixed(), symbol.bounds.min, symbol.bounds.max);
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

  const std::vector<OpenAxis>& axes_;
  Shape extents_;  ///< Each axis has this extent, in the remaining symbols.
  std::vector<SizeSymbol> symbols_;
  SizeValues values_;

  std::set<int> pinned_;
  /// The first `binding_count_` requirements hold in every run. The others are only wishes.
  std::vector<Requirement> requirements_;
  size_t binding_count_ = 0;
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
  if (says({"total"})) return kUsualCache + kUsualLength;
  if (says({"past", "cache"})) return kUsualCache;
  if (says({"sample", "audio"})) return kUsualSamples;
  if (says({"height", "width"})) return kUsualSide;
  if (says({"seq", "len", "time", "token", "frame", "step"})) return kUsualLength;
  if (axis == 0 && rank > 1) return 1;
  if (rank == 4) return kUsualSide;
  return kUsualLength;
}

void choose_typical_sizes(const std::vector<OpenAxis>& axes, const Graph& graph, SizeFacts& facts) {
  TypicalSearch(axes, graph, facts).run(facts);
}

}  // namespace onnxc
