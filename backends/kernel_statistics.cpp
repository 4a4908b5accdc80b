#include "backends/kernel_statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/index_algebra.h"
#include "ir/match.h"

namespace onnxc {
namespace {

struct LoopCounts {
  int64_t multiply_adds = 0;
  int64_t loads = 0;
};

/// Counts what is in `block` but not in its loops, and notes the busiest loop.
LoopCounts count_work(const Block& block, LoopCounts& busiest) {
  LoopCounts counts;
  const auto add = [&](LoopCounts more) {
    counts = {counts.multiply_adds + more.multiply_adds, counts.loads + more.loads};
  };
  for (const Statement& statement : block) {
    match(
        statement.kind, [&](const Load&) { ++counts.loads; },
        [&](const Assign& assign) {
          counts.multiply_adds += assign.value.is(Op::MulAdd) && assign.value.lanes() > 1 ? 1 : 0;
        },
        [&](const Loop& loop) {
          const LoopCounts inner = count_work(loop.body, busiest);
          if (inner.multiply_adds > busiest.multiply_adds) busiest = inner;
        },
        [&](const Branch& branch) {
          add(count_work(branch.then, busiest));
          add(count_work(branch.otherwise, busiest));
        },
        [](const auto&) {});
  }
  return counts;
}

/// Finds the span of statements over which each value is live.
class Liveness {
 public:
  explicit Liveness(const Kernel& kernel) : kernel_(kernel) { visit(kernel.body); }

  int64_t most_registers() const {
    std::map<int, int64_t> changes;
    for (const Life& life : lives_) {
      changes[life.born] += life.registers;
      changes[life.last_used] -= life.registers;
    }
    int64_t most = 0;
    for (int64_t live = 0; const auto& [time, change] : changes)
      most = std::max(most, live += change);
    return most;
  }

 private:
  /// A value's register is free for the result of the statement that last uses it.
  struct Life {
    int64_t registers;
    size_t depth;  ///< The number of loops around it.
    int born;
    int last_used;
  };
  struct OpenLoop {
    int start;
    /// The values from outside that it uses, which live to its end.
    std::vector<size_t> needs;
  };

  void visit(const Block& block) {
    for (const Statement& statement : block) {
      ++time_;
      match(
          statement.kind, [&](const Let& let) { alias(let.symbol, value_of(let.value)); },
          [&](const Load& load) {
            use_address(load.offset, load.mask);
            alias(load.symbol, add_life(load.symbol.type(), loops_.size()));
          },
          [&](const Store& store) {
            use_address(store.offset, store.mask);
            use(store.value, loops_.size());
          },
          [&](const Read& read) { alias(read.symbol, variables_.at(read.variable)); },
          [&](const Assign& assign) {
            use(assign.value, loops_.size());
            if (!variables_.contains(assign.variable))
              variables_[assign.variable] = add_life(kernel_[assign.variable].type, loops_.size());
            use_life(variables_[assign.variable], loops_.size());
          },
          [&](const Mma& tiles) {
            for (const Expr& operand : {tiles.a, tiles.b, tiles.accumulators})
              use(operand, loops_.size());
            alias(tiles.symbol, add_life(tiles.symbol.type(), loops_.size()));
          },
          [&](const SubgroupShuffle& exchange) {
            use(exchange.value, loops_.size());
            alias(exchange.symbol, add_life(exchange.symbol.type(), loops_.size()));
          },
          [&](const Loop& loop) { visit_loop(loop); },
          [&](const Branch& branch) {
            use(branch.condition, loops_.size());
            for (const Block* side : {&branch.then, &branch.otherwise}) {
              const auto outside = known_;
              visit(*side);
              known_ = outside;
            }
          },
          [](const auto&) {});
    }
  }

  void visit_loop(const Loop& loop) {
    loops_.push_back({time_++, {}});
    const size_t counter = add_life({}, loops_.size());
    alias(loop.counter, counter);
    use(loop.end, loops_.size());
    visit(loop.body);
    loops_.back().needs.push_back(counter);
    ++time_;
    for (const size_t life : loops_.back().needs) lives_[life].last_used = time_;
    loops_.pop_back();
    // The epilogue works out its own addresses: keeping them through the loop would cost more.
    if (loops_.empty())
      std::erase_if(known_, [](const auto& entry) { return !entry.first.operands().empty(); });
  }

  /// The parts of an offset are summed loop by loop, the outermost first.
  void use_address(const Expr& offset, const Expr& mask) {
    std::map<size_t, Expr> parts;
    for (const auto& [factor, coefficient] : linear_form(offset).terms) {
      const std::optional<size_t> life = value_of(factor);
      Expr& part = parts.try_emplace(life ? lives_[*life].depth : 0, 0).first->second;
      part = part + factor * coefficient;
    }
    for (const auto& [depth, part] : parts) use(part, loops_.size());
    for (int lane = 0; lane < mask.lanes(); ++lane) use(lane_of(mask, lane), loops_.size());
  }

  /// Computes the expression as far out as it can be. Nothing for what needs no register.
  std::optional<size_t> value_of(const Expr& expr) {
    if (const auto known = known_.find(expr); known != known_.end()) return known->second;
    if (expr.operands().empty()) return std::nullopt;
    // A splat or a lane is a way to read a register.
    if (expr.is(Op::Splat) || (expr.as<Shuffle>() != nullptr && expr.lanes() == 1))
      return value_of(expr.operand(0));
    size_t depth = 0;
    for (const Expr& operand : expr.operands())
      if (const std::optional<size_t> life = value_of(operand))
        depth = std::max(depth, is_variable(*life) ? loops_.size()
                                                   : std::min(lives_[*life].depth, loops_.size()));
    for (const Expr& operand : expr.operands()) use(operand, depth);
    const size_t life = add_life(expr.type(), depth);
    known_.emplace(expr, life);
    return life;
  }

  bool is_variable(size_t life) const {
    return std::ranges::any_of(variables_, [&](const auto& entry) { return entry.second == life; });
  }

  /// The present moment for code that stands within only `depth` of the open loops.
  int time_at(size_t depth) const { return depth < loops_.size() ? loops_[depth].start : time_; }

  size_t add_life(ExprType type, size_t depth) {
    const bool is_wide = type.element != ElementType::Index && byte_size(type.element) == 8;
    lives_.push_back(
        {int64_t{type.lanes} * (is_wide ? 2 : 1), depth, time_at(depth), time_at(depth)});
    return lives_.size() - 1;
  }

  void alias(const Expr& symbol, std::optional<size_t> life) {
    if (life) known_.emplace(symbol, *life);
  }

  void use(const Expr& expr, size_t depth) {
    if (const std::optional<size_t> life = value_of(expr)) use_life(*life, depth);
  }

  void use_life(size_t index, size_t depth) {
    Life& life = lives_[index];
    life.last_used = std::max(life.last_used, time_at(depth));
    if (life.depth < depth) loops_[life.depth].needs.push_back(index);
  }

  const Kernel& kernel_;
  std::vector<Life> lives_;
  std::unordered_map<Expr, size_t> known_;
  std::map<VariableId, size_t> variables_;
  std::vector<OpenLoop> loops_;
  int time_ = 0;
};

}  // namespace

KernelStatistics measure_kernel(const Kernel& kernel) {
  LoopCounts busiest;
  const LoopCounts outside = count_work(kernel.body, busiest);
  if (busiest.multiply_adds == 0) busiest = outside;
  return {element_count(kernel.grid) * element_count(kernel.block), element_count(kernel.block),
          busiest.multiply_adds, busiest.loads, Liveness(kernel).most_registers()};
}

std::string to_string(const KernelStatistics& statistics) {
  return fmt::format("threads={} group={} vector_multiply_adds={} loads={} registers={}",
                     statistics.threads, statistics.threads_in_block,
                     statistics.vector_multiply_adds, statistics.loads, statistics.registers);
}

}  // namespace onnxc
