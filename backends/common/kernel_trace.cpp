#include "backends/common/kernel_trace.h"

#include <algorithm>

#include "ir/match.h"

namespace onnxc {
namespace {

/// An expression of literals alone is computed while compiling, and so is in no region.
constexpr int kNoRegion = -1;

/// Estimates a loop's trips. A chunk's begin and end move together, so this compares minimum with
/// minimum and maximum with maximum.
double trip_count(const Loop& loop) {
  const Interval begin = loop.begin.bounds();
  const Interval end = loop.end.bounds();
  return static_cast<double>(std::max({end.min - begin.min, end.max - begin.max, int64_t{1}}));
}

class Tracer {
 public:
  explicit Tracer(KernelTrace& trace) : trace_(trace) {}

  void visit(const Block& block, int region) {
    for (const Statement& statement : block) visit(statement, region);
  }

 private:
  void visit(const Statement& statement, int region) {
    match(
        statement.kind,
        [&](const Let& let) {
          trace_.first_values.emplace(let.symbol, let.value);
          region_of_.emplace(let.symbol, compute(let.value));
        },
        [&](const Load& load) {
          access(region, {load.buffer, load.offset, load.symbol.lanes()}, load.mask);
          region_of_.emplace(load.symbol, region);
        },
        [&](const Store& store) {
          compute(store.value);
          access(region, {store.buffer, store.offset, store.value.lanes(), false, true},
                 store.mask);
        },
        [&](const Read& read) { region_of_.emplace(read.symbol, region); },
        [&](const Assign& assign) { compute(assign.value); },
        [&](const Loop& loop) {
          const int inner = static_cast<int>(trace_.regions.size());
          trace_.regions.push_back({trace_.regions[region].runs * trip_count(loop),
                                    loop.unrolling == Unrolling::Allowed});
          trace_.first_values.emplace(loop.counter, loop.begin);
          region_of_.emplace(loop.counter, inner);
          visit(loop.body, inner);
        },
        [&](const Branch& branch) {
          compute(branch.condition);
          visit(branch.is_rare ? branch.otherwise : branch.then, region);
        },
        [&](const Barrier&) { ++trace_.regions[region].barriers; },
        [&](const Mma& mma) {
          // Each element of this thread's fragment of A meets the 8 columns of B.
          trace_.regions[region].mma_products += int64_t{8} * mma.a.lanes();
          region_of_.emplace(mma.symbol, region);
        },
        [&](const SubgroupShuffle& shuffle) {
          compute(shuffle.value);
          trace_.regions[region].subgroup_shuffles += shuffle.value.lanes();
          region_of_.emplace(shuffle.symbol, region);
        },
        [](const Prefetch&) {}, [](const Fence&) {});
  }

  void access(int region, KernelTrace::Access access, const Expr& mask) {
    compute(access.offset);
    compute(mask);
    access.is_masked = !mask.constant();
    trace_.regions[region].accesses.push_back(std::move(access));
  }

  /// Returns the expression's region. An inner loop's number is above those of the loops around it.
  int compute(const Expr& expr) {
    if (expr.as<Literal>() != nullptr) return kNoRegion;
    if (const auto known = region_of_.find(expr); known != region_of_.end()) return known->second;
    if (expr.operands().empty()) return 0;  // This is the index of the thread or of its block.
    int region = kNoRegion;
    for (const Expr& operand : expr.operands()) region = std::max(region, compute(operand));
    if (region != kNoRegion) trace_.regions[region].operations.push_back(expr);
    region_of_.emplace(expr, region);
    return region;
  }

  KernelTrace& trace_;
  std::unordered_map<Expr, int> region_of_;
};

}  // namespace

KernelTrace::KernelTrace(const Kernel& kernel) : regions(1) { Tracer(*this).visit(kernel.body, 0); }

}  // namespace onnxc
