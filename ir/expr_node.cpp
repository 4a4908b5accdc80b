// This file implements the storage behind Expr: one node for each distinct live expression.

#include <mutex>
#include <unordered_map>

#include <algorithm>
#include "ir/expr.h"
#include "ir/match.h"

namespace onnxc {

struct Expr::Node {
  Kind kind;
  std::vector<Expr> operands;
  ExprType type;
  Interval bounds;

  bool operator==(const Node&) const = default;

  size_t hash() const {
    size_t hash = kind.index();
    const auto mix = [&](size_t value) {
      hash = (hash ^ value ^ (hash >> 29)) * 0x9E3779B97F4A7C15;
    };
    match(
        kind, [&](const Literal& literal) { mix(literal.value.integer()); },
        [&](const Symbol& symbol) { mix(symbol.id); },
        [&](const Operation& operation) { mix(static_cast<size_t>(operation.op)); },
        [&](const Element& element) { mix(element.input); },
        [&](const Shuffle& shuffle) { mix(shuffle.lanes.front()); });
    for (const Expr& operand : operands) mix(operand.hash());
    mix(static_cast<size_t>(type.element));
    mix(bounds.max);
    return hash;
  }
};

Expr Expr::intern(Kind kind, std::vector<Expr> operands, ExprType type, Interval bounds) {
  struct Entry {
    const Node* node;
    std::weak_ptr<const Node> owner;
  };
  struct Table {
    /// If an allocation fails, `forget` runs while the mutex is already held.
    std::recursive_mutex mutex;
    std::unordered_multimap<size_t, Entry> entries;
  };
  // The table is never destroyed, because static expressions may outlive any other static.
  static Table& table = *new Table;

  Node wanted{std::move(kind), std::move(operands), type, bounds};
  const size_t hash = wanted.hash();
  const std::scoped_lock lock(table.mutex);
  for (auto [entry, end] = table.entries.equal_range(hash); entry != end; ++entry) {
    if (*entry->second.node != wanted) continue;
    if (auto alive = entry->second.owner.lock()) return Expr(std::move(alive));
  }

  const auto forget = [hash](const Node* node) {
    {
      const std::scoped_lock forget_lock(table.mutex);
      const auto [first, end] = table.entries.equal_range(hash);
      const auto entry =
          std::find_if(first, end, [&](auto& one) { return one.second.node == node; });
      if (entry != end) table.entries.erase(entry);
    }
    delete node;  // This runs outside the lock, since it may release the operands too.
  };
  std::shared_ptr<const Node> node(new Node(std::move(wanted)), forget);
  table.entries.emplace(hash, Entry{node.get(), node});
  return Expr(std::move(node));
}

Expr Expr::index_literal(int64_t index) {
  return literal(ElementType::Index, Scalar::from_integer(index));
}

const Expr::Kind& Expr::kind() const { return node_->kind; }
const std::vector<Expr>& Expr::operands() const { return node_->operands; }
ExprType Expr::type() const { return node_->type; }
Interval Expr::bounds() const { return node_->bounds; }

bool Expr::is(Op op) const {
  const auto* operation = as<Operation>();
  return operation != nullptr && operation->op == op;
}

std::optional<Scalar> Expr::constant() const {
  if (is(Op::Splat)) return operand(0).constant();
  if (const auto* literal = as<Literal>()) return literal->value;
  return std::nullopt;
}

bool Expr::is_integer(int64_t value) const {
  return !is_float(element()) && constant() == Scalar::from_integer(value);
}

}  // namespace onnxc
