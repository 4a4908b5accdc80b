#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "ir/graph.h"
#include "runtime/format/plan.h"

namespace onnxc {

/// PlanBuilder writes a plan's steps in running order, and turns extents into its registers.
///
/// An extent is *early* if the shapes of the inputs decide it. Early extents are computed in the
/// prologue, once for each new set of shapes. Any other is computed where it is first needed.
class PlanBuilder {
 public:
  runtime::Register new_register() { return {plan_.registers++}; }

  /// Makes `source` the register of a symbol that an input's shape gives.
  void bind_early(const SizeSymbol& symbol, runtime::Register source);
  /// Returns a new register for a symbol that a step will set.
  runtime::Register bind_late(const Extent& symbol);

  bool is_early(const Extent& extent) const;
  /// Returns whether all of the symbols have registers.
  bool knows(const std::vector<SizeSymbol>& symbols) const;
  runtime::Size size_of(const Extent& extent);

  /// Returns whether steps now go to the top level, which every run passes through.
  bool is_at_top() const { return scopes_.size() == 1; }
  void emit(runtime::Step step) { scopes_.back().steps.push_back(std::move(step)); }
  void emit_early(runtime::Step step) { plan_.prologue.push_back(std::move(step)); }
  /// Emits a step that depends only on `operand`, in the prologue if every run could do it there.
  void emit_soonest(const Extent& operand, runtime::Step step);
  void assign(runtime::Register to, runtime::Size value);
  void require(const Requirement& requirement);

  /// Returns the steps that `body` emits, for use as a branch or the body of a loop.
  std::vector<runtime::Step> capture(const std::function<void()>& body);

  runtime::Plan finish();

 private:
  using Registers = std::map<Extent, runtime::Size, ByFormula>;

  struct Scope {
    std::vector<runtime::Step> steps;
    /// These extents have been computed by the scope's own steps.
    Registers computed;
  };

  runtime::Size compute(const Extent& extent);
  runtime::Size compute_atom(const Atom& atom, bool is_early);
  runtime::Size apply(runtime::SizeOp op, runtime::Size a, runtime::Size b, bool is_early);

  runtime::Plan plan_;
  std::map<int, runtime::Register> symbols_;
  std::set<int> late_symbols_;
  Registers early_;
  std::vector<Scope> scopes_{1};
};

}  // namespace onnxc
