#include "passes/localize_sizes.h"

#include <fmt/format.h>

#include "ir/sizes.h"

namespace onnxc {
namespace {

/// Returns the least value of `symbol` at which no extent of `shape` is sure to be 0.
int64_t least_for_elements(const SizeSymbol& symbol, const Shape& shape) {
  // An image is seldom reduced by more than this, and a looser bound only costs a check.
  constexpr int64_t kMostTried = 128;
  // The symbol stays open, so that the task keeps the axes that its stages were joined by.
  const int64_t end = std::min(symbol.bounds.min + kMostTried, symbol.bounds.max - 1);
  int64_t least = symbol.bounds.min;
  const auto is_empty = [&](const Extent& extent) {
    return substitute(extent, {{symbol.id, least}}).bounds().max <= 0;
  };
  while (least < end && std::ranges::any_of(shape, is_empty)) ++least;
  return least;
}

}  // namespace

void localize_sizes(TaskGraph& program) {
  for (Task& task : program.tasks) {
    if (task.is_control()) continue;
    SizeValues own;
    for (const SizeSymbol& symbol : symbols_of(task.body)) {
      SizeSymbol local = symbol;
      local.id = static_cast<int>(own.size());
      local.name = fmt::format("n{}", local.id);
      local.bounds.min = least_for_elements(symbol, task.result().type.shape);
      task.sizes[local.id] = Extent(symbol);
      own[symbol.id] = Extent(local);
    }
    if (!own.empty()) task.body = substitute(std::move(task.body), own);
  }
}

}  // namespace onnxc
