#include "driver/artifact/plan_builder.h"

#include "ir/match.h"
#include "ir/sizes.h"

namespace onnxc {

using runtime::SizeOp;

void PlanBuilder::bind_early(const SizeSymbol& symbol, runtime::Register source) {
  symbols_[symbol.id] = source;
}

runtime::Register PlanBuilder::bind_late(const Extent& symbol) {
  late_symbols_.insert(symbol.as_symbol()->id);
  return symbols_[symbol.as_symbol()->id] = new_register();
}

bool PlanBuilder::is_early(const Extent& extent) const {
  return late_symbols_.empty() || !uses_any(extent, late_symbols_);
}

bool PlanBuilder::knows(const std::vector<SizeSymbol>& symbols) const {
  return std::ranges::all_of(
      symbols, [&](const SizeSymbol& symbol) { return symbols_.contains(symbol.id); });
}

runtime::Size PlanBuilder::size_of(const Extent& extent) {
  if (extent.is_fixed()) return extent.fixed();
  if (const SizeSymbol* symbol = extent.as_symbol()) {
    check(symbols_.contains(symbol->id), "a size has its value before it is used");
    return symbols_.at(symbol->id);
  }
  if (const auto known = early_.find(extent); known != early_.end()) return known->second;
  for (const Scope& scope : scopes_)
    if (const auto known = scope.computed.find(extent); known != scope.computed.end())
      return known->second;

  const runtime::Size size = compute(extent);
  (is_early(extent) ? early_ : scopes_.back().computed).emplace(extent, size);
  return size;
}

runtime::Size PlanBuilder::compute(const Extent& extent) {
  if (const Atom* atom = as_atom(extent)) return compute_atom(*atom, is_early(extent));
  const auto join = [&](SizeOp op, const Extent& a, const Extent& b) {
    const runtime::Size first = size_of(a);
    return apply(op, first, size_of(b), is_early(extent));
  };
  if (const int64_t constant = extent.constant_term(); constant != 0)
    return join(SizeOp::Add, extent - constant, constant);
  if (const int64_t divisor = extent.divisor(); divisor > 1)
    return join(SizeOp::Multiply, extent / divisor, divisor);
  Monomial last = extent.terms().back();
  if (extent.terms().size() > 1) return join(SizeOp::Add, extent - Extent({last}, 0), {{last}, 0});
  if (last.coefficient < 0) return join(SizeOp::Subtract, 0, -extent);
  const Extent factor = extent_of(last.factors.back());
  last.factors.pop_back();
  return join(SizeOp::Multiply, {{last}, 0}, factor);
}

runtime::Size PlanBuilder::compute_atom(const Atom& atom, bool is_early) {
  std::vector<runtime::Size> x;
  x.reserve(atom.operands.size());
  for (const Extent& operand : atom.operands) x.push_back(size_of(operand));
  const auto step = [&](SizeOp op, runtime::Size a, runtime::Size b) {
    return apply(op, a, b, is_early);
  };
  // This gives `a` where `condition` is 1, and `b` where it is 0.
  const auto pick = [&](runtime::Size condition, runtime::Size a, runtime::Size b) {
    return step(SizeOp::Add, b, step(SizeOp::Multiply, condition, step(SizeOp::Subtract, a, b)));
  };
  switch (atom.kind) {
    case Atom::Kind::Quotient: return step(SizeOp::FloorDivide, x[0], x[1]);
    case Atom::Kind::Min: return step(SizeOp::Min, x[0], x[1]);
    case Atom::Kind::Max: return step(SizeOp::Max, x[0], x[1]);
    case Atom::Kind::Less: return step(SizeOp::Less, x[0], x[1]);
    case Atom::Kind::Equal: return step(SizeOp::Equal, x[0], x[1]);
    case Atom::Kind::Choice: return pick(step(SizeOp::Equal, x[0], 0), x[2], x[1]);
    case Atom::Kind::Broadcast:
      for (size_t i = 1; i < x.size(); ++i) x[0] = pick(step(SizeOp::Equal, x[0], 1), x[i], x[0]);
      return x[0];
    case Atom::Kind::Symbol: break;
  }
  throw InternalError("a symbol is not computed");
}

runtime::Size PlanBuilder::apply(SizeOp op, runtime::Size a, runtime::Size b, bool is_early) {
  const runtime::Register result = new_register();
  (is_early ? plan_.prologue : scopes_.back().steps)
      .push_back({runtime::step::Compute{result, op, a, b}});
  return result;
}

void PlanBuilder::emit_soonest(const Extent& operand, runtime::Step step) {
  (is_at_top() && is_early(operand) ? plan_.prologue : scopes_.back().steps)
      .push_back(std::move(step));
}

void PlanBuilder::assign(runtime::Register to, runtime::Size value) {
  emit({runtime::step::Compute{to, SizeOp::Add, value, 0}});
}

void PlanBuilder::require(const Requirement& requirement) {
  if (!requirement.condition.bounds().contains({0, 0})) return;
  runtime::step::Require step{size_of(requirement.condition), {}};
  bool is_all_early = is_early(requirement.condition);
  for (const MessagePart& part : requirement.message)
    match(
        part, [&](const std::string& text) { step.message.emplace_back(text); },
        [&](const Extent& extent) {
          step.message.emplace_back(size_of(extent));
          is_all_early &= is_early(extent);
        });
  (is_at_top() && is_all_early ? plan_.prologue : scopes_.back().steps)
      .push_back({std::move(step)});
}

std::vector<runtime::Step> PlanBuilder::capture(const std::function<void()>& body) {
  scopes_.emplace_back();
  body();
  std::vector<runtime::Step> steps = std::move(scopes_.back().steps);
  scopes_.pop_back();
  return steps;
}

runtime::Plan PlanBuilder::finish() {
  plan_.steps = std::move(scopes_.front().steps);
  return std::move(plan_);
}

}  // namespace onnxc
