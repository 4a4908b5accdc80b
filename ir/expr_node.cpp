// This file implements the storage behind Expr: one node for each distinct live expression.

#include <algorithm>
#include <array>
#include <mutex>
#include <unordered_map>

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
  /// The table is in shards, so that threads which lower kernels seldom wait for each other.
  struct Shard {
    /// If an allocation fails, a node is destroyed while the mutex is already held.
    std::recursive_mutex mutex;
    std::unordered_multimap<size_t, std::pair<const Node*, std::weak_ptr<const Node>>> entries;
  };
  /// A node leaves the table before its operands are released, which happens outside the lock.
  struct ListedNode : Node {
    ListedNode(Node node, Shard& shard, size_t key)
        : Node(std::move(node)), shard(shard), key(key) {}
    ListedNode(const ListedNode&) = delete;
    ~ListedNode() {
      const std::scoped_lock lock(shard.mutex);
      const auto [first, end] = shard.entries.equal_range(key);
      const auto entry =
          std::find_if(first, end, [&](auto& one) { return one.second.first == this; });
      if (entry != end) shard.entries.erase(entry);
    }
    Shard& shard;
    size_t key;
  };
  // The shards are never destroyed, because static expressions may outlive any other static.
  static auto& shards = *new std::array<Shard, 64>;

  Node wanted{std::move(kind), std::move(operands), type, bounds};
  const size_t hash = wanted.hash();
  Shard& shard = shards[(hash >> 32) % shards.size()];
  const std::scoped_lock lock(shard.mutex);
  for (auto [entry, end] = shard.entries.equal_range(hash); entry != end; ++entry) {
    if (*entry->second.first != wanted) continue;
    if (auto alive = entry->second.second.lock()) return Expr(std::move(alive));
  }
  std::shared_ptr<const Node> node = std::make_shared<ListedNode>(std::move(wanted), shard, hash);
  shard.entries.emplace(hash, std::pair(node.get(), node));
  return Expr(std::move(node));
}

Expr Expr::index_literal(int64_t index) {
  const auto make = [](int64_t value) {
    return intern(Literal{Scalar::from_integer(value)}, {}, {ElementType::Index}, {value, value});
  };
  // Half of all the expressions that a template builds are small indices, so those are kept for
  // ever.
  static const auto& small = *new std::vector<Expr>([&] {
    std::vector<Expr> all;
    for (int64_t value = 0; value <= 1024; ++value) all.push_back(make(value));
    return all;
  }());
  return index >= 0 && index < std::ssize(small) ? small[index] : make(index);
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
