#include "backends/cpu/access_pattern.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "backends/common/task_access.h"
#include "ir/coordinates.h"
#include "ir/index_algebra.h"

namespace onnxc::cpu {
namespace {

/// A divisor beyond the widest block of channels gets a loop or cuts, and is not unrolled.
constexpr int64_t kLargestSmallDivisor = 16;
constexpr int64_t kLongestPeriod = 1024;

bool divides_index(const Expr& expr) {
  return (expr.is(Op::Div) || expr.is(Op::Rem)) && expr.element() == ElementType::Index;
}

/// A UnitLine is `offset + x` if it rises, and else `offset - x`.
struct UnitLine {
  bool rises = true;
  Extent offset;

  /// Returns the first x at which `line < 0` has changed.
  Extent root() const { return rises ? -offset : offset + 1; }
};

std::optional<UnitLine> as_unit_line(const Expr& index, const Expr& x) {
  const LinearForm form = linear_form(index);
  int64_t slope = 0;
  Extent offset = form.constant;
  for (const auto& [factor, coefficient] : form.terms) {
    const std::optional<Extent> size = factor.as_extent();
    if (factor != x && !size) return std::nullopt;
    if (size) offset += *size * coefficient;
    if (!size) slope += coefficient;
  }
  return std::abs(slope) == 1 ? std::optional(UnitLine{slope > 0, offset}) : std::nullopt;
}

/// Returns the x at which an operation on indices changes from one simple formula to another.
std::optional<Extent> kink_of(const Expr& expr, const Expr& x) {
  const std::vector<Expr>& operands = expr.operands();
  if (operands.empty() || operands[0].type() != ExprType{}) return std::nullopt;
  std::optional<UnitLine> line;
  if (expr.is(Op::Less) || expr.is(Op::Min) || expr.is(Op::Max))
    line = as_unit_line(operands[0] - operands[1], x);
  if (expr.is(Op::LessEqual)) line = as_unit_line(operands[0] - operands[1] - 1, x);
  if (expr.is(Op::Abs)) line = as_unit_line(operands[0], x);
  if (line) return line->root();

  // A remainder that wraps around only a few times has a kink at each.
  constexpr int64_t kMostWraps = 3;
  if (!expr.is(Op::Rem) || !operands[1].constant()) return std::nullopt;
  const int64_t divisor = operands[1].constant()->integer();
  line = as_unit_line(operands[0], x);
  if (divisor <= kLargestSmallDivisor || x.bounds().max / divisor >= kMostWraps || !line ||
      !line->rises)
    return std::nullopt;
  return divisor - line->offset % divisor;
}

}  // namespace

/// A Probe is the code that computes one element.
struct AccessPattern::Probe {
  std::vector<Load> loads;
  /// This lists every expression of the code, each after those that it depends on.
  std::vector<Expr> parts;

  /// Returns, for each part, the number of steps of `x` after which its divisions leave the same
  /// remainders. That is 0 if the part does not depend on `x`.
  std::unordered_map<Expr, int64_t> periods_along(const Expr& x) const {
    std::unordered_map<Expr, Expr> offset_of;
    for (const Load& load : loads) offset_of.emplace(load.symbol, load.offset);
    std::unordered_map<Expr, int64_t> periods;
    for (const Expr& part : parts) {
      int64_t period = part == x && !x.constant() ? 1 : 0;
      if (offset_of.contains(part)) period = periods.at(offset_of.at(part));
      for (const Expr& operand : part.operands())
        if (const int64_t inner = periods.at(operand); inner != 0)
          period = std::min(std::lcm(std::max<int64_t>(period, 1), inner), kLongestPeriod);
      if (divides_index(part) && part.operand(1).constant())
        period *= std::clamp<int64_t>(part.operand(1).constant()->integer(), 1, kLongestPeriod);
      periods.emplace(part, std::min(period, kLongestPeriod));
    }
    return periods;
  }
};

AccessPattern::AccessPattern(const Task& task) : task_(task), shape_(task.result().type.shape) {
  const bool has_only_maps = task.anchor() == nullptr;
  if (has_only_maps && !shape_.empty() && !task.result().layout.is_blocked()) split_last_axis();
  for (const Extent& extent : shape_) axes_.push_back({{0, extent}});
  if (!has_only_maps) return;
  const Probe whole = probe(axis_symbols(shape_));
  find_strides(whole);

  // Each combination of pieces gets code of its own, so a long formula may have only a few.
  constexpr int64_t kMostPieces = 48;
  constexpr int64_t kOperationsInShortFormula = 32;
  const int64_t operations = std::ranges::count_if(whole.parts, [](const Expr& part) {
    return part.as<Operation>() != nullptr && !part.is(Op::Select) &&
           part.element() != ElementType::Index && part.element() != ElementType::Bool;
  });
  int64_t pieces_left = kMostPieces / (1 + operations / kOperationsInShortFormula);
  for (int axis = static_cast<int>(shape_.size()); axis-- > 0;) {
    int64_t cuts_left = pieces_left - 1;
    axes_[axis].cuts = {0};
    cut_between(axis, 0, shape_[axis], cuts_left);
    pieces_left /= std::ssize(axes_[axis].cuts) - 1;
  }
}

Coordinates AccessPattern::in_output(Coordinates at) const {
  if (at.size() == task_.result().type.shape.size()) return at;
  const Expr within = at.back();
  at.pop_back();
  at.back() = at.back() * shape_.back() + within;
  return at;
}

AccessPattern::Probe AccessPattern::probe(const Coordinates& at) const {
  KernelBuilder b;
  TaskAccess(b, task_).store(in_output(at));
  Probe found;
  const auto add = [&](const Expr& root) {
    std::ranges::copy(post_order(root), std::back_inserter(found.parts));
  };
  for (const Statement& statement : b.finish().body) {
    if (const auto* store = std::get_if<Store>(&statement.kind)) add(store->value);
    if (const auto* load = std::get_if<Load>(&statement.kind)) {
      found.loads.push_back(*load);
      add(load->offset);
      add(load->mask);
    }
  }
  return found;
}

void AccessPattern::split_last_axis() {
  const Coordinates at = axis_symbols(shape_);
  for (const Expr& part : probe(at).parts) {
    if (!divides_index(part) || part.operand(0) != at.back()) continue;
    const std::optional<Extent> divisor = part.operand(1).as_extent();
    if (!divisor || divisor->typical() <= kLargestSmallDivisor) continue;
    if (const std::optional<Extent> quotient = exact_quotient(shape_.back(), *divisor)) {
      shape_.back() = *quotient;
      shape_.push_back(*divisor);
      return;
    }
  }
}

void AccessPattern::find_strides(const Probe& whole) {
  std::vector<std::unordered_map<Expr, int64_t>> periods;
  for (const Expr& x : axis_symbols(shape_)) periods.push_back(whole.periods_along(x));
  const auto varies = [&](const Expr& expr, int axis) {
    const auto found = periods[axis].find(expr);
    return found != periods[axis].end() && found->second != 0;
  };
  const auto is_dense = [&](const Load& load, int axis) {
    return std::ranges::any_of(linear_form(load.offset).terms, [&](const auto& term) {
      return std::abs(term.second) == 1 && !term.first.is(Op::Mul) && varies(term.first, axis);
    });
  };
  int of_output = static_cast<int>(shape_.size()) - 1;
  while (of_output > 0 && shape_[of_output] == 1) --of_output;
  if (task_.result().layout.is_blocked()) of_output = kChannelAxis;

  for (int axis = 0; axis < std::ssize(axes_); ++axis) {
    for (const Expr& part : whole.parts) {
      if (part.element() != ElementType::Index) continue;
      axes_[axis].period = std::max(axes_[axis].period, periods[axis].at(part));
      axes_[axis].is_gathered |= part.is(Op::Cast) && varies(part, axis);
    }
    axes_[axis].is_transposed = std::ranges::any_of(whole.loads, [&](const Load& load) {
      return is_dense(load, axis) && varies(load.offset, of_output) && !is_dense(load, of_output);
    });
  }
}

/// Appends the cuts after `begin`, up to `end`. One cut may reveal others, as in `abs(abs(x) - n)`.
void AccessPattern::cut_between(int axis, const Extent& begin, const Extent& end,
                                int64_t& cuts_left) {
  Coordinates at = axis_symbols(shape_);
  const Expr x = index_symbol({"piece", axis}, Range::below(end - begin));
  at[axis] = x + begin;
  for (const Expr& part : cuts_left > 0 && !x.constant() ? probe(at).parts : std::vector<Expr>()) {
    const std::optional<Extent> kink = kink_of(part, x);
    if (!kink || *kink == 0 || *kink == end - begin || !always_at_most(0, *kink) ||
        !always_at_most(*kink, end - begin))
      continue;
    --cuts_left;
    cut_between(axis, begin, begin + *kink, cuts_left);
    return cut_between(axis, begin + *kink, end, cuts_left);
  }
  axes_[axis].cuts.push_back(end);
}

}  // namespace onnxc::cpu
