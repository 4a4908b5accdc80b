#include "backends/cpu/operation_count.h"

#include <algorithm>
#include <unordered_map>

#include "ir/match.h"

namespace onnxc {
namespace {

constexpr double kOperationsInDivision = 4;
constexpr double kOperationsInLoopStep = 2;

double operations_in(const Expr& expr) {
  if (expr.operands().empty() || expr.is(Op::Splat)) return 0;
  if (expr.as<Shuffle>() != nullptr) return static_cast<double>(expr.operands().size());
  const bool divides_integers = (expr.is(Op::Div) || expr.is(Op::Rem)) && !is_float(expr.element());
  return divides_integers ? kOperationsInDivision * expr.lanes() : 1;
}

/// For a loop over a chunk, whose ends move together, this is the length of the first chunk.
double trip_count(const Loop& loop) {
  return static_cast<double>(std::max<int64_t>(loop.end.bounds().min - loop.begin.bounds().min, 1));
}

class OperationCounter {
 public:
  double count(const Kernel& kernel) {
    const auto blocks = static_cast<double>(element_count(kernel.grid));
    for (const Expr& index : kernel.block_index)
      evaluations_.emplace(index, index.constant() ? 0 : blocks);
    count(kernel.body, blocks);
    return total_;
  }

 private:
  void count(const Block& block, double runs) {
    for (const Statement& statement : block) {
      match(
          statement.kind,
          [&](const Let& let) { evaluations_.emplace(let.symbol, count(let.value)); },
          [&](const Load& load) {
            count_access(load.offset, load.mask, runs);
            evaluations_.emplace(load.symbol, runs);
          },
          [&](const Store& store) {
            count_access(store.offset, store.mask, runs);
            count(store.value);
          },
          [&](const Prefetch&) { total_ += runs; },
          [&](const Read& read) { evaluations_.emplace(read.symbol, runs); },
          [&](const Assign& assign) { count(assign.value); },
          [&](const Loop& loop) {
            const double steps = runs * trip_count(loop);
            total_ += steps * kOperationsInLoopStep;
            evaluations_.emplace(loop.counter, steps);
            count(loop.body, steps);
          },
          [&](const Branch& branch) {
            count(branch.then, runs);
            count(branch.otherwise, runs);
          },
          [](const Barrier&) {}, [](const Fence&) {}, [](const SubgroupShuffle&) {},
          [&](const Mma& tiles) {
            total_ += runs;
            for (const Expr& operand : {tiles.a, tiles.b, tiles.accumulators}) count(operand);
            evaluations_.emplace(tiles.symbol, runs);
          });
    }
  }

  void count_access(const Expr& offset, const Expr& mask, double runs) {
    total_ += mask.constant() ? runs : 3 * runs;
    count(offset);
    count(mask);
  }

  /// Returns how often the expression's value changes.
  double count(const Expr& expr) {
    if (const auto known = evaluations_.find(expr); known != evaluations_.end())
      return known->second;
    double evaluations = 0;
    for (const Expr& operand : expr.operands()) evaluations = std::max(evaluations, count(operand));
    total_ += evaluations * operations_in(expr);
    evaluations_.emplace(expr, evaluations);
    return evaluations;
  }

  std::unordered_map<Expr, double> evaluations_;
  double total_ = 0;
};

}  // namespace

double count_operations(const Kernel& kernel) { return OperationCounter().count(kernel); }

}  // namespace onnxc
