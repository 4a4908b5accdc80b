#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

/// A ScopedMap remembers a fact about each expression, until the block of the kernel in which the
/// fact was added ends. The verifier and the emitters walk kernels with it.
template <typename T>
class ScopedMap {
 public:
  /// Returns null if `expr` has no entry. The pointer is valid until the entry's scope ends.
  const T* find(const Expr& expr) const {
    const auto entry = entries_.find(expr);
    return entry == entries_.end() ? nullptr : &entry->second;
  }

  /// Adds an entry to the current scope, unless `expr` has one already. Returns the entry's value.
  const T& add(const Expr& expr, T value) {
    const auto [entry, is_new] = entries_.emplace(expr, std::move(value));
    if (is_new) order_.push_back(expr);
    return entry->second;
  }

  /// Runs `body`, and then removes the entries that it added.
  template <typename Body>
  void in_scope(const Body& body) {
    const size_t outer = order_.size();
    body();
    for (; order_.size() > outer; order_.pop_back()) entries_.erase(order_.back());
  }

 private:
  std::unordered_map<Expr, T> entries_;
  std::vector<Expr> order_;
};

}  // namespace onnxc
