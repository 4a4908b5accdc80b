// This file implements the storage behind Expr: one node for each distinct live expression.

#include <algorithm>
#include <array>
#include <mutex>
#include <unordered_map>

#include "ir/expr.h"
#include "ir/match.h"
#include "ir/open_index.h"

namespace onnxc {

struct Expr::Node {
  Kind kind;
  std::vector<Expr> operands;
  ExprType type;
  Interval bounds;

  // The other members follow from those above.
  bool is_open = false;
  std::optional<Extent> extent = std::nullopt;  ///< Only an open node stores its extent.
  /// Few ranges are ever asked for, so each is inferred at its first use.
  struct LazyRange {
    std::once_flag inferred;
    Range range;
  };
  std::unique_ptr<LazyRange> lazy = nullptr;

  bool operator==(const Node& other) const {
    return kind == other.kind && operands == other.operands && type == other.type &&
           bounds == other.bounds;
  }

  void note_sizes() {
    const auto* name = std::get_if<Symbol>(&kind);
    const auto* size = std::get_if<Size>(&kind);
    is_open = size != nullptr || (name != nullptr && name->range) ||
              std::ranges::any_of(operands, &Expr::is_open);
    if (!is_open || type.element != ElementType::Index) return;
    lazy = std::make_unique<LazyRange>();
    if (size != nullptr) extent = size->atom;

    const bool adds = kind == Kind(Operation{Op::Add});
    if (!adds && kind != Kind(Operation{Op::Mul})) return;
    if (const auto a = operands[0].as_extent(), b = operands[1].as_extent(); a && b)
      extent = adds ? *a + *b : *a * *b;
  }

  size_t hash() const {
    size_t hash = kind.index();
    const auto mix = [&](size_t value) {
      hash = (hash ^ value ^ (hash >> 29)) * 0x9E3779B97F4A7C15;
    };
    match(
        kind, [&](const Literal& literal) { mix(literal.value.integer()); },
        [&](const Symbol& symbol) { mix(symbol.id); },
        [&](const Size& size) { mix(size.atom.hash()); },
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
  wanted.note_sizes();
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

Expr::Expr(const Extent& extent)
    : Expr(extent.is_fixed() ? index_literal(extent.fixed()) : spell_extent(extent)) {}

bool Expr::is_open() const { return node_->is_open; }

std::optional<Extent> Expr::as_extent() const {
  if (as<Literal>() != nullptr && element() == ElementType::Index) return bounds().min;
  return node_->extent;
}

Range Expr::range() const {
  if (node_->lazy == nullptr) return {bounds().min, bounds().max};
  std::call_once(node_->lazy->inferred, [&] { node_->lazy->range = infer_range(*this); });
  return node_->lazy->range;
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
