#include "backends/llvm/interleave.h"

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "ir/match.h"

namespace onnxc {
namespace {

/// A core overlaps shorter chains by itself.
constexpr int kShortestChain = 10;

bool is_straight_line(const Statement& statement) {
  return match(statement.kind, []<typename Kind>(const Kind&) {
    return std::same_as<Kind, Let> || std::same_as<Kind, Load> || std::same_as<Kind, Read> ||
           std::same_as<Kind, Store> || std::same_as<Kind, Assign> || std::same_as<Kind, Prefetch>;
  });
}

/// Finds the operations that each statement is the first to need, if they make a long chain.
/// Operands come before their users.
class ChainFinder {
 public:
  std::vector<Expr> chain_of(const Statement& statement) {
    fresh_.clear();
    depths_.clear();
    int depth = 0;
    if (const auto* store = std::get_if<Store>(&statement.kind)) depth = visit(store->value);
    if (const auto* assign = std::get_if<Assign>(&statement.kind)) depth = visit(assign->value);
    return depth >= kShortestChain ? fresh_ : std::vector<Expr>();
  }

 private:
  int visit(const Expr& expr) {
    if (expr.operands().empty() || expr.element() == ElementType::Index || expr.constant())
      return 0;
    if (!seen_.insert(expr).second) return depths_[expr];
    int depth = 0;
    for (const Expr& operand : expr.operands()) depth = std::max(depth, visit(operand));
    fresh_.push_back(expr);
    return depths_[expr] = depth + 1;
  }

  std::unordered_set<Expr> seen_;
  std::unordered_map<Expr, int> depths_;  ///< An earlier statement's operations count as 0.
  std::vector<Expr> fresh_;
};

/// Tells which statements can run ahead of the stores and assignments that came before them.
class Hoisting {
 public:
  /// The statements must come in order.
  bool can_hoist(const Statement& statement) {
    const auto binds = [&](const Expr& symbol, bool is_free) {
      is_late_.emplace(symbol, !is_free);
      return is_free;
    };
    return match(
        statement.kind, [&](const Let& let) { return binds(let.symbol, !is_late(let.value)); },
        [&](const Load& load) {
          return binds(load.symbol, !stored_.contains(load.buffer) && !is_late(load.offset) &&
                                        !is_late(load.mask));
        },
        [&](const Read& read) { return binds(read.symbol, !assigned_.contains(read.variable)); },
        [&](const Store& store) {
          stored_.insert(store.buffer);
          return false;
        },
        [&](const Assign& assign) {
          assigned_.insert(assign.variable);
          return false;
        },
        [](const auto&) { return false; });
  }

  /// Returns whether the expression needs a statement that cannot be hoisted.
  bool is_late(const Expr& expr) {
    if (const auto known = is_late_.find(expr); known != is_late_.end()) return known->second;
    const bool late =
        std::ranges::any_of(expr.operands(), [&](const Expr& operand) { return is_late(operand); });
    return is_late_[expr] = late;
  }

 private:
  std::set<BufferId> stored_;
  std::set<VariableId> assigned_;
  std::unordered_map<Expr, bool> is_late_;
};

/// Holds statements back, in order, until the last link of their chain has had its turn.
class Interleaver {
 public:
  void add(const Statement& statement) {
    std::vector<Expr> chain = finder_.chain_of(statement);
    if (!is_straight_line(statement)) drain();
    if (waiting_.empty()) hoisting_ = {};
    if ((waiting_.empty() && chain.empty()) || hoisting_.can_hoist(statement)) {
      steps_.emplace_back(&statement);
      return;
    }
    std::erase_if(chain, [&](const Expr& link) { return hoisting_.is_late(link); });
    waiting_.push_back({&statement, {chain.begin(), chain.end()}});
    if (!chain.empty()) take_turn();
  }

  std::vector<EmissionStep> finish() {
    drain();
    return std::move(steps_);
  }

 private:
  struct Waiting {
    const Statement* statement;
    std::deque<Expr> links;
  };

  void take_turn() {
    for (Waiting& waiting : waiting_) {
      if (waiting.links.empty()) continue;
      steps_.emplace_back(waiting.links.front());
      waiting.links.pop_front();
    }
    for (; !waiting_.empty() && waiting_.front().links.empty(); waiting_.pop_front())
      steps_.emplace_back(waiting_.front().statement);
  }

  void drain() {
    while (!waiting_.empty()) take_turn();
  }

  ChainFinder finder_;
  Hoisting hoisting_;
  std::deque<Waiting> waiting_;
  std::vector<EmissionStep> steps_;
};

}  // namespace

std::vector<EmissionStep> interleave_chains(const Block& block) {
  Interleaver interleaver;
  for (const Statement& statement : block) interleaver.add(statement);
  return interleaver.finish();
}

}  // namespace onnxc
