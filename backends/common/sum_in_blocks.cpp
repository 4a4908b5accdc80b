#include "backends/common/sum_in_blocks.h"

#include <algorithm>
#include <map>
#include <utility>

namespace onnxc {
namespace {

/// A contraction's blocks are longer than a reduction's, so that ending one costs a tile only about
/// 1% of its time.
constexpr int64_t kProductsInBlock = 256;

/// The blocks of a loop up to an open extent are added up in runs of this length.
constexpr int64_t kBlocksInOpenRun = 512;

/// A chain is the run of dependent additions that a piece of code makes to one variable.
struct Chain {
  /// This is `Replace` unless the code only adds to the variable.
  Update update = Update::Replace;
  /// The most additions that follow each other.
  int64_t length = 0;
};
using Chains = std::map<VariableId, Chain>;

int64_t block_length(Update update) {
  return update == Update::AddProduct ? kProductsInBlock : kTermsInBlock;
}

int64_t longest_plain_chain(Update update) {
  return update == Update::AddProduct ? kLongestPlainProductSum : kTermsInBlock;
}

void extend(Chains& chains, const Chains& later) {
  for (const auto& [variable, more] : later) {
    Chain& chain = chains.try_emplace(variable, Chain{more.update}).first->second;
    chain.length += more.length;
    if (chain.update != more.update) chain.update = Update::Replace;
  }
}

int64_t most_trips(const Loop& loop) {
  const Interval counts = loop.counter.bounds();
  return static_cast<int64_t>(
      std::min<__int128_t>(__int128_t{counts.max} - counts.min + 1, INT64_MAX));
}

/// Returns whether the loop would need more than two levels of blocks, only because of open sizes.
bool is_unbounded(const Loop& loop) {
  return loop.end.is_open() && most_trips(loop) > kTermsInBlock * kBlocksInOpenRun;
}

class SumBlocker {
 public:
  explicit SumBlocker(Kernel& kernel) : kernel_(kernel) {}

  /// Rewrites the block's loops, the innermost first.
  Chains rewrite(Block& block) {
    Chains chains;
    for (Statement& statement : std::exchange(block, {})) {
      if (auto* loop = std::get_if<Loop>(&statement.kind)) {
        const Chains of_trip = rewrite(loop->body);
        extend(chains, append_loop(block, std::move(*loop), of_trip, longest_plain_chain));
        continue;
      }
      if (auto* branch = std::get_if<Branch>(&statement.kind)) {
        extend(chains, rewrite(branch->then));
        extend(chains, rewrite(branch->otherwise));
      } else if (const auto* assign = std::get_if<Assign>(&statement.kind)) {
        // Integer sums are exact, and templates keep sums in Float16 short by themselves.
        const ElementType type = assign->value.element();
        if (type == ElementType::Float32 || type == ElementType::Float64)
          extend(chains, {{assign->variable, {assign->update, 1}}});
      }
      block.push_back(std::move(statement));
    }
    return chains;
  }

 private:
  /// These are the ways in which the sums of a loop's blocks are added up.
  enum class Totals { InBlocks, InOneMoreLevel, OneAfterAnother };

  /// Appends the loop, in blocks if it would make a chain longer than `longest` allows.
  Chains append_loop(Block& block, Loop loop, Chains chains, int64_t (*longest)(Update)) {
    const int64_t trips = most_trips(loop);
    int64_t trips_in_block = trips;
    for (const auto& [variable, chain] : chains)
      if (chain.update != Update::Replace &&
          __int128_t{chain.length} * trips > longest(chain.update))
        trips_in_block = std::clamp<int64_t>(block_length(chain.update) / chain.length, 1, trips);
    if (trips_in_block < trips) {
      const Totals totals = is_unbounded(loop) ? Totals::InOneMoreLevel : Totals::InBlocks;
      return append_in_blocks(block, std::move(loop), std::move(chains), trips_in_block, totals);
    }
    for (auto& [variable, chain] : chains)
      chain.length = chain.update == Update::Replace ? 0 : chain.length * trips;
    block.push_back({std::move(loop)});
    return chains;
  }

  Chains append_in_blocks(Block& block, Loop loop, Chains chains, int64_t trips_in_block,
                          Totals how) {
    const Interval numbers = Interval::below((most_trips(loop) - 1) / trips_in_block + 1);
    Loop outer{kernel_.new_symbol("block", {}, numbers),
               0,
               (loop.end - loop.begin + (trips_in_block - 1)) / trips_in_block,
               {},
               Unrolling::Forbidden};
    loop.begin = loop.begin + outer.counter * trips_in_block;
    loop.end = min(loop.begin + trips_in_block, loop.end);

    std::map<VariableId, VariableId> totals;
    for (const auto& [sum, chain] : chains) {
      if (chain.update == Update::Replace) continue;
      const ExprType type = kernel_[sum].type;
      const auto total = static_cast<VariableId>(kernel_.variables.size());
      kernel_.variables.push_back({"total", type});
      totals.emplace(sum, total);
      block.push_back({Assign{total, read(block, sum)}});
      outer.body.push_back({Assign{sum, splat(literal(type.element, 0), type.lanes)}});
    }
    outer.body.push_back({std::move(loop)});
    Chains of_block;
    for (const auto& [sum, total] : totals) {
      const Expr so_far = read(outer.body, total);
      outer.body.push_back({Assign{total, so_far + read(outer.body, sum), chains[sum].update}});
      of_block[total] = {chains[sum].update, 1};
    }

    const Chains of_totals = append_totals(block, std::move(outer), std::move(of_block), how);
    for (const auto& [sum, total] : totals) {
      block.push_back({Assign{sum, read(block, total), chains[sum].update}});
      chains[sum] = of_totals.at(total);
    }
    return chains;
  }

  Chains append_totals(Block& block, Loop loop, Chains chains, Totals how) {
    if (how == Totals::InBlocks)
      return append_loop(block, std::move(loop), std::move(chains), block_length);
    if (how == Totals::InOneMoreLevel)
      return append_in_blocks(block, std::move(loop), std::move(chains), kBlocksInOpenRun,
                              Totals::OneAfterAnother);
    block.push_back({std::move(loop)});
    return chains;
  }

  Expr read(Block& block, VariableId variable) {
    Expr value = kernel_.new_symbol(kernel_[variable].name + "_", kernel_[variable].type);
    block.push_back({Read{value, variable}});
    return value;
  }

  Kernel& kernel_;
};

}  // namespace

void sum_in_blocks(Kernel& kernel) { SumBlocker(kernel).rewrite(kernel.body); }

}  // namespace onnxc
