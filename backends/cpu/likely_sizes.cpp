#include "backends/cpu/likely_sizes.h"

#include <algorithm>
#include <array>

#include "ir/sizes.h"

namespace onnxc::cpu {
namespace {

/// A likely size is a multiple of the typical one. The larger ones also have a least value, because
/// a batch or a token count that is typically 1 is often far more than a few times that.
struct Scaling {
  double factor;
  int64_t least;
  double share;
};
constexpr std::array<Scaling, 4> kScalings{
    {{1, 1, 0.4}, {0.3, 1, 0.2}, {2.7, 7, 0.3}, {8, 100, 0.1}}};

SizeValues scaled_sizes(const std::vector<SizeSymbol>& symbols, const Scaling& scaling) {
  SizeValues values;
  for (const SizeSymbol& symbol : symbols) {
    const auto scaled = static_cast<int64_t>(static_cast<double>(symbol.typical) * scaling.factor);
    values[symbol.id] =
        std::clamp(std::max(scaled, scaling.least), symbol.bounds.min, symbol.bounds.max);
  }
  return values;
}

/// Returns whether no tensor is empty or too large at these sizes.
bool can_estimate(const Graph& body, const SizeValues& values) {
  return std::ranges::all_of(body.value_ids(), [&](ValueId value) {
    double elements = 1;
    for (const Extent& extent : body.shape(value))
      elements *= static_cast<double>(std::max<int64_t>(substitute(extent, values).fixed(), 0));
    return is_fixed(body.shape(value)) || (1 <= elements && elements * 1024 <= kMaxElements);
  });
}

}  // namespace

std::vector<LikelyTask> at_likely_sizes(const Task& task) {
  const std::vector<SizeSymbol> symbols = symbols_of(task.body);
  if (symbols.empty()) return {};
  std::vector<LikelyTask> likely;
  double all_shares = 0;
  for (const Scaling& scaling : kScalings) {
    const SizeValues values = scaled_sizes(symbols, scaling);
    if (!can_estimate(task.body, values)) continue;
    likely.push_back({task, scaling.share});
    likely.back().task.body = substitute(task.body, values);
    all_shares += scaling.share;
  }
  for (LikelyTask& one : likely) one.share /= all_shares;
  return likely;
}

int64_t ample(const Extent& extent) {
  if (extent.is_fixed()) return extent.fixed();
  const Extent largest = substitute(extent, scaled_sizes(symbols_of(extent), kScalings.back()));
  return std::max(largest.fixed(), extent.typical());
}

}  // namespace onnxc::cpu
