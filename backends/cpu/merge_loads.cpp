#include "backends/cpu/merge_loads.h"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "backends/common/lanes.h"
#include "ir/index_algebra.h"
#include "ir/match.h"

namespace onnxc::cpu {
namespace {

/// Returns the expressions that a statement evaluates, without those of its inner blocks.
std::vector<Expr*> evaluated_by(Statement& statement) {
  using Exprs = std::vector<Expr*>;
  return match(
      statement.kind, [](Let& let) { return Exprs{&let.value}; },
      [](Load& load) { return Exprs{&load.offset, &load.mask}; },
      [](Store& store) { return Exprs{&store.offset, &store.value, &store.mask}; },
      [](Prefetch& prefetch) { return Exprs{&prefetch.offset}; },
      [](Assign& assign) { return Exprs{&assign.value}; },
      [](Loop& loop) { return Exprs{&loop.begin, &loop.end}; },
      [](Branch& branch) { return Exprs{&branch.condition}; }, [](auto&) { return Exprs{}; });
}

std::vector<Block*> blocks_of(Statement& statement) {
  if (auto* loop = std::get_if<Loop>(&statement.kind)) return {&loop->body};
  if (auto* branch = std::get_if<Branch>(&statement.kind))
    return {&branch->then, &branch->otherwise};
  return {};
}

void add_parts(std::unordered_set<Expr>& parts, const Expr& root) {
  if (!parts.insert(root).second) return;
  for (const Expr& operand : root.operands()) add_parts(parts, operand);
}

/// Adds what the block evaluates to `used`, and removes the loads whose results are not among that.
void remove_unused_loads(Block& block, std::unordered_set<Expr>& used) {
  Block all = std::exchange(block, {});
  for (auto statement = all.rbegin(); statement != all.rend(); ++statement) {
    const auto* load = std::get_if<Load>(&statement->kind);
    if (load != nullptr && !used.contains(load->symbol)) continue;
    for (Block* inner : blocks_of(*statement)) remove_unused_loads(*inner, used);
    for (const Expr* root : evaluated_by(*statement)) add_parts(used, *root);
    block.push_back(std::move(*statement));
  }
  std::ranges::reverse(block);
}

bool is_pack(const Expr& expr) {
  return expr.as<Shuffle>() != nullptr && expr.lanes() > 1 && expr.operand(0).lanes() == 1;
}

/// Returns a vector of conditions lane by lane, if they are all constant or all the same.
std::optional<std::vector<Expr>> simple_lanes(const Expr& conditions) {
  if (uniform_value(conditions)) return std::nullopt;
  std::vector<Expr> lanes;
  for (int lane = 0; lane < conditions.lanes(); ++lane) {
    lanes.push_back(lane_of(conditions, lane));
    if (lanes.back() != lanes[0] && !(lanes.back().constant() && lanes[0].constant()))
      return std::nullopt;
  }
  return lanes;
}

/// Turns a Select into a shuffle if each lane's choice is known.
std::optional<Expr> decide_lanes(const Expr& expr, const std::vector<Expr>& operands) {
  const auto conditions = expr.is(Op::Select) ? simple_lanes(operands[0]) : std::nullopt;
  if (!conditions) return std::nullopt;
  if (const auto same = uniform_value(pack(*conditions)))
    return select(*same, operands[1], operands[2]);
  std::vector<int> picks;
  std::vector<Expr> scalars;
  for (int lane = 0; lane < expr.lanes(); ++lane) {
    const int side = (*conditions)[lane].is_integer(1) ? 0 : 1;
    picks.push_back(side * expr.lanes() + lane);
    if (const Expr& chosen = operands[1 + side]; is_pack(chosen) || chosen.is(Op::Splat))
      scalars.push_back(lane_of(chosen, lane));
  }
  return scalars.size() == picks.size() ? pack(scalars)
                                        : shuffle({operands[1], operands[2]}, picks);
}

/// A Pick is one lane of a vector.
struct Pick {
  Expr vector;
  int lane = 0;
};

/// Returns a vector that has the picks from `sources` in their places, and anything in the others.
Expr shuffle_by_halves(const std::vector<Pick>& picks, std::span<const Expr> sources) {
  const int lanes = static_cast<int>(picks.size());
  const auto first_half = sources.first((sources.size() + 1) / 2);
  std::vector<int> numbers;
  for (int lane = 0; lane < lanes; ++lane) {
    const int side = std::ranges::count(first_half, picks[lane].vector) > 0 ? 0 : 1;
    const bool is_direct =
        sources.size() <= 2 && std::ranges::count(sources, picks[lane].vector) > 0;
    numbers.push_back(side * lanes + (is_direct ? picks[lane].lane : lane));
  }
  if (sources.size() <= 2) return shuffle({sources.front(), sources.back()}, numbers);
  return shuffle({shuffle_by_halves(picks, first_half),
                  shuffle_by_halves(picks, sources.subspan(first_half.size()))},
                 numbers);
}

/// Returns the vector of the picks, whose sources have as many lanes as there are picks.
Expr picked_vector(const std::vector<Pick>& picks) {
  constexpr size_t kFewestRowsToTranspose = 4;
  std::vector<Expr> rows;
  std::vector<Expr> sources;
  std::map<int, Expr> source_of_lane;
  std::vector<int> lanes;
  for (const Pick& pick : picks) {
    rows.push_back(pick.vector);
    lanes.push_back(pick.lane);
    if (std::ranges::count(sources, pick.vector) == 0) sources.push_back(pick.vector);
    if (!pick.vector.is(Op::Splat)) source_of_lane.emplace(pick.lane, pick.vector);
  }
  // The columns of a square share the steps of its transposition, since expressions are interned.
  if (source_of_lane.size() == 1 && sources.size() >= kFewestRowsToTranspose &&
      std::has_single_bit(picks.size()))
    return transposed_square(rows)[source_of_lane.begin()->first];
  if (source_of_lane.size() < picks.size() || sources.size() <= 2)
    return shuffle_by_halves(picks, sources);
  // No two picks have the same lane, so cheap blends and then one permutation will do.
  std::vector<Pick> in_place;
  in_place.reserve(picks.size());
  for (const auto& [lane, source] : source_of_lane) in_place.push_back({source, lane});
  return shuffle({shuffle_by_halves(in_place, sources)}, lanes);
}

/// LoadMerger merges the loads among the statements of one block.
class LoadMerger {
 public:
  LoadMerger(Kernel& kernel, Block& block) : kernel_(kernel), block_(block) {}

  void run() {
    for (Statement& statement : block_) {
      for (Block* inner : blocks_of(statement)) LoadMerger(kernel_, *inner).run();
      for (Expr* root : evaluated_by(statement)) decide(*root);
    }
    for (const Group& group : find_groups()) merge(group);
    if (picks_.empty()) return;
    for (size_t position = 0; Statement & statement : std::exchange(block_, {})) {
      for (const Load& load : loads_before_[position++]) block_.push_back({load});
      block_.push_back(std::move(statement));
    }
    for (Statement& statement : block_)
      for (Expr* root : evaluated_by(statement))
        *root = rewrite(*root, std::bind_front(&LoadMerger::from_vectors, this));
  }

 private:
  /// A Group holds scalar loads whose offsets differ only by constants. They have one mask, so if
  /// any of them is made, all that lies between them is in the buffer.
  struct Group {
    BufferId buffer;
    Expr base;
    Expr mask;
    int lanes = 1;  ///< The loads are packed into vectors of this many.
    /// This gives the positions in the block of the loads at each distance from the base.
    std::multimap<int64_t, size_t> members;
  };

  struct Span {
    int64_t start = 0;
    int size = 1;
  };

  /// Simplifies what is known lane by lane, and notes the scalars that are packed into vectors.
  void decide(Expr& root) {
    root = rewrite(root, decide_lanes);
    if (root.element() == ElementType::Bool)
      if (const auto lanes = simple_lanes(root)) root = pack(*lanes);
    for (const Expr& part : post_order(root))
      if (is_pack(part))
        for (const Expr& scalar : part.operands()) packed_lanes_.emplace(scalar, part.lanes());
  }

  std::vector<Group> find_groups() const {
    std::vector<Group> groups;
    for (size_t position = 0; position < block_.size(); ++position) {
      const auto* load = std::get_if<Load>(&block_[position].kind);
      if (load == nullptr || kernel_[load->buffer].writable ||
          !packed_lanes_.contains(load->symbol))
        continue;
      const Displaced offset = as_displaced(load->offset);
      const Group wanted{load->buffer, offset.variable, load->mask, packed_lanes_.at(load->symbol)};
      auto group = std::ranges::find_if(groups, [&](const Group& one) {
        return one.base == wanted.base && one.buffer == wanted.buffer && one.mask == wanted.mask &&
               one.lanes == wanted.lanes;
      });
      if (group == groups.end()) group = groups.insert(group, wanted);
      group->members.emplace(offset.constant, position);
    }
    return groups;
  }

  /// Returns the widest load that covers the member at `distance` and is sure to be in the buffer.
  Span widest_span(const Group& group, int64_t distance) const {
    const int64_t first = group.members.begin()->first;
    const int64_t end = group.members.rbegin()->first + 1;
    for (int size = group.lanes; size > 1; size /= 2) {
      if (size <= end - first) return {std::min(distance, end - size), size};
      if (known_divisor(group.base) % size == 0 && kernel_[group.buffer].size.is_multiple_of(size))
        return {distance - (distance % size + size) % size, size};
    }
    return {distance, 1};
  }

  static bool is_isolated(const Group& group, int64_t distance) {
    return group.members.lower_bound(distance - group.lanes + 1)->first ==
           std::prev(group.members.lower_bound(distance + group.lanes))->first;
  }

  void merge(const Group& group) {
    for (auto member = group.members.begin(); member != group.members.end();) {
      const Span span = widest_span(group, member->first);
      const auto end = group.members.lower_bound(span.start + span.size);
      const auto covered = std::ranges::subrange(std::exchange(member, end), end);
      // A scalar that is far from all others is best left alone.
      if (is_isolated(group, covered.front().first) || span.size == 1) continue;

      const Buffer& buffer = kernel_[group.buffer];
      const Expr loaded = kernel_.new_symbol(buffer.name + "_", {buffer.element, span.size});
      std::vector<int> repeated(group.lanes);
      for (int lane = 0; lane < group.lanes; ++lane) repeated[lane] = lane % span.size;
      const Expr whole = span.size == group.lanes ? loaded : shuffle({loaded}, repeated);
      size_t earliest = block_.size();
      for (const auto& [distance, position] : covered) {
        picks_.emplace(std::get<Load>(block_[position].kind).symbol,
                       Pick{whole, static_cast<int>(distance - span.start)});
        earliest = std::min(earliest, position);
      }
      loads_before_[earliest].push_back(
          {loaded, group.buffer, group.base + span.start, splat(group.mask, span.size)});
    }
  }

  std::optional<Expr> from_vectors(const Expr& expr, const std::vector<Expr>& operands) const {
    const auto is_merged = [&](const Expr& scalar) {
      return picks_.contains(scalar) && picks_.at(scalar).vector.lanes() == expr.lanes();
    };
    if (!is_pack(expr) || std::ranges::none_of(operands, is_merged)) return std::nullopt;
    std::vector<Pick> picks;
    for (const int operand : expr.as<Shuffle>()->lanes) {
      const Expr& scalar = operands[operand];
      picks.push_back(is_merged(scalar)
                          ? picks_.at(scalar)
                          : Pick{splat(scalar, expr.lanes()), static_cast<int>(picks.size())});
    }
    return picked_vector(picks);
  }

  Kernel& kernel_;
  Block& block_;
  std::unordered_map<Expr, int> packed_lanes_;
  /// This gives the lane that takes the place of each scalar load's symbol.
  std::unordered_map<Expr, Pick> picks_;
  std::map<size_t, std::vector<Load>> loads_before_;
};

bool depends_on(const Expr& root, const std::unordered_set<Expr>& symbols) {
  return std::ranges::any_of(post_order(root),
                             [&](const Expr& part) { return symbols.contains(part); });
}

/// Takes the loads out of a loop's body that depend on nothing that the loop binds.
Block take_invariant_loads(const Kernel& kernel, Loop& loop) {
  std::unordered_set<Expr> bound{loop.counter};
  Block invariant;
  for (Statement& statement : std::exchange(loop.body, {})) {
    const auto* load = std::get_if<Load>(&statement.kind);
    const bool stays = load == nullptr || kernel[load->buffer].writable ||
                       depends_on(load->offset, bound) || depends_on(load->mask, bound);
    std::visit(
        [&](const auto& kind) {
          if constexpr (requires { kind.symbol; })
            if (stays) bound.insert(kind.symbol);
        },
        statement.kind);
    (stays ? loop.body : invariant).push_back(std::move(statement));
  }
  return invariant;
}

/// If all the masked loads of an innermost loop share a mask that the loop does not change, as
/// those of a gathered row do, tests that once and runs a copy of the loop without it.
Statement unswitched(Loop loop) {
  std::unordered_set<Expr> masks;
  std::unordered_set<Expr> bound{loop.counter};
  Loop unmasked = loop;
  for (Statement& statement : unmasked.body) {
    if (std::holds_alternative<Store>(statement.kind)) continue;
    if (const auto* let = std::get_if<Let>(&statement.kind)) {
      bound.insert(let->symbol);
      continue;
    }
    auto* load = std::get_if<Load>(&statement.kind);
    if (load == nullptr) return {std::move(loop)};
    bound.insert(load->symbol);
    if (!load->mask.constant())
      masks.insert(std::exchange(load->mask, splat(boolean(true), load->mask.lanes())));
  }
  const std::optional<Expr> mask = masks.size() == 1 ? uniform_value(*masks.begin()) : std::nullopt;
  if (!mask || depends_on(*mask, bound)) return {std::move(loop)};
  return {Branch{*mask, {{std::move(unmasked)}}, {{std::move(loop)}}}};
}

void hoist_loads_in(const Kernel& kernel, Block& block) {
  for (Statement& statement : block) {
    for (Block* inner : blocks_of(statement)) hoist_loads_in(kernel, *inner);
    auto* loop = std::get_if<Loop>(&statement.kind);
    if (loop == nullptr) continue;
    Block hoisted = take_invariant_loads(kernel, *loop);
    if (hoisted.empty()) continue;
    // A load may lack a mask only because the loop's counter has a value at all.
    const Expr has_trips = loop->begin < loop->end;
    hoisted.push_back(unswitched(std::move(*loop)));
    statement = {Branch{has_trips, std::move(hoisted), {}}};
  }
}

}  // namespace

void merge_loads(Kernel& kernel) {
  LoadMerger(kernel, kernel.body).run();
  std::unordered_set<Expr> used;
  remove_unused_loads(kernel.body, used);
}

void hoist_loads(Kernel& kernel) { hoist_loads_in(kernel, kernel.body); }

}  // namespace onnxc::cpu
