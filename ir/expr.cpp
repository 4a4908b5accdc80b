#include "ir/expr.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "ir/index_algebra.h"
#include "ir/match.h"
#include "support/error.h"

namespace onnxc {
namespace {

bool is_comparison(Op op) { return op == Op::Less || op == Op::LessEqual || op == Op::Equal; }

bool accepts(Op op, ElementType type) {
  using enum Op;
  switch (op) {
    case Sqrt:
    case Floor:
    case Round:
    case Exp:
    case Log:
    case Tanh:
    case Erf:
    case Pow:
    case Sin:
    case Cos:
    case Atan: return is_float(type);
    case And:
    case Or:
    case Xor:
    case Not: return !is_float(type);
    case ShiftLeft:
    case ShiftRight: return !is_float(type) && type != ElementType::Bool;
    case Add:
    case Sub:
    case Mul:
    case Div:
    case Rem:
    case MulAdd:
    case Neg:
    case Abs: return type != ElementType::Bool;
    case Min:
    case Max:
    case Less:
    case LessEqual:
    case Equal:
    case Select: return true;
    case Cast:
    case Bitcast:
    case Splat:
    case Ramp:
    case DotAdd:
    case PairSums:
    case MatrixDotAdd:
    case LaneBits:
    case CountOnes:
    case TrailingZeros: break;
  }
  return false;
}

Expr count_bits(Op op, const Expr& bits) {
  check(bits.type() == ExprType{ElementType::UInt64, 1}, "bits are counted in one UInt64");
  return Expr::intern(Operation{op}, {bits}, {}, {0, 64});
}

/// Folds logic with a constant operand. This removes the bounds checks that cannot fail.
std::optional<Expr> simplify_logic(Op op, const std::vector<Expr>& operands) {
  const Expr& first = operands.front();
  if (first.element() != ElementType::Bool) return std::nullopt;
  if (op == Op::Select && first.constant()) return operands[first.is_integer(1) ? 1 : 2];
  if (op == Op::Select && operands[1] == operands[2]) return operands[1];
  if (op == Op::Not && first.constant()) return splat(boolean(first.is_integer(0)), first.lanes());
  if (op == Op::And || op == Op::Or) {
    const int64_t neutral = op == Op::And ? 1 : 0;
    if (first.constant()) return first.is_integer(neutral) ? operands[1] : first;
    if (operands[1].constant()) return operands[1].is_integer(neutral) ? first : operands[1];
  }
  return std::nullopt;
}

/// Returns the limits of an Int32 that is visibly clamped or masked to constants that suit an
/// Index.
std::optional<Interval> visible_limits(const Expr& value) {
  const bool is_clamp = value.is(Op::Min) && value.operand(0).is(Op::Max);
  if (value.element() != ElementType::Int32 || !(is_clamp || value.is(Op::And)))
    return std::nullopt;
  const std::optional<Scalar> low =
      is_clamp ? value.operand(0).operand(1).constant() : Scalar::from_integer(0);
  const std::optional<Scalar> high = value.operand(1).constant();
  if (!low || !high || high->integer() < low->integer()) return std::nullopt;
  const Interval limits{low->integer(), high->integer()};
  return Interval{-kLargestRunTimeIndex, kLargestRunTimeIndex}.contains(limits)
             ? std::optional(limits)
             : std::nullopt;
}

Interval bounds_as_index(const Expr& value) {
  if (value.element() == ElementType::UInt8) return {0, UINT8_MAX};
  return visible_limits(value).value_or(Interval{-kLargestRunTimeIndex, kLargestRunTimeIndex});
}

/// Builds an operation on operands that have equal lanes.
Expr make_operation(Op op, std::vector<Expr> operands, ElementType result) {
  const int lanes = operands.front().lanes();
  if (std::ranges::all_of(operands, [](const Expr& operand) { return operand.is(Op::Splat); })) {
    for (Expr& operand : operands) operand = Expr(operand.operand(0));
    return splat(make_operation(op, std::move(operands), result), lanes);
  }
  if (auto simpler = simplify_logic(op, operands)) return *simpler;
  if (auto simpler = simplify_index(op, operands)) return *simpler;

  Interval bounds;
  if (result == ElementType::Index) {
    bounds = op == Op::Cast ? bounds_as_index(operands[0]) : bounds_of(op, operands);
    if (bounds.min == bounds.max) return splat(bounds.min, lanes);
  }
  return Expr::intern(Operation{op}, std::move(operands), {result, lanes}, bounds);
}

/// Index arithmetic, and the bounds checks made of it, cost less on scalars than on vectors.
bool is_cheaper_per_lane(const Expr& vector) {
  if (vector.as<Operation>() == nullptr) return false;
  if (vector.is(Op::Cast))
    return vector.element() == ElementType::Index &&
           vector.operand(0).element() == ElementType::UInt8;
  const ElementType operand = vector.operands().back().element();
  return operand == ElementType::Index || operand == ElementType::Bool;
}

}  // namespace

Expr Term::to_expr(ElementType type_of_number) const {
  return match(
      value_, [](const Expr& expr) { return expr; },
      [&](const Extent& extent) {
        if (extent.is_open())
          return cast(type_of_number == ElementType::Index ? Expr(extent)
                                                           : cast(extent, ElementType::Int64),
                      type_of_number);
        const int64_t integer = extent.fixed();
        return literal(type_of_number, is_float(type_of_number)
                                           ? Scalar::from_float(static_cast<double>(integer))
                                           : Scalar::from_integer(integer));
      },
      [&](double floating) {
        check(is_float(type_of_number), "a float stands beside a floating-point value");
        return literal(type_of_number, Scalar::from_float(floating));
      });
}

Expr literal(ElementType type, Scalar value) {
  if (type == ElementType::Index) return value.integer();
  return Expr::intern(Literal{narrow(value, computed_type(type))}, {}, {type});
}

Expr symbol(Symbol name, ExprType type, Interval bounds) {
  if (bounds.min == bounds.max) return splat(bounds.min, type.lanes);
  return Expr::intern(std::move(name), {}, type, bounds);
}

Expr index_symbol(Symbol name, const Range& range, Interval bounds) {
  bounds.min = std::max(bounds.min, range.least.bounds().min);
  // Code with an empty range never runs, so any value serves.
  bounds.max = std::max(bounds.min, std::min(bounds.max, range.greatest.bounds().max));
  if (range.least.is_open() || range.greatest.is_open()) name.range = range;
  return symbol(std::move(name), {}, bounds);
}

Expr element(int input, ElementType type, Coordinates coordinates) {
  return Expr::intern(Element{input}, std::move(coordinates), {type});
}

Expr operate(Op op, const std::vector<Term>& terms) {
  const size_t first_value = op == Op::Select ? 1 : 0;
  ElementType type = ElementType::Index;
  int lanes = 1;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (const Expr* expr = terms[i].expr()) {
      if (i >= first_value) type = expr->element();
      lanes = std::max(lanes, expr->lanes());
    }
  }
  check(accepts(op, type), "an operation is defined for its operands' type");

  std::vector<Expr> operands;
  operands.reserve(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    operands.push_back(splat(terms[i].to_expr(type), lanes));
    check(operands[i].element() == (i < first_value ? ElementType::Bool : type),
          "an operation's operands have one type");
  }
  return make_operation(op, std::move(operands), is_comparison(op) ? ElementType::Bool : type);
}

Expr cast(const Expr& value, ElementType type) {
  if (value.element() == type) return value;
  if (type != ElementType::Index || value.element() == ElementType::UInt8 || visible_limits(value))
    return make_operation(Op::Cast, {value}, type);
  if (value.constant() && value.element() == ElementType::Int64 &&
      Interval{-kMaxElements, kMaxElements}.contains(
          {value.constant()->integer(), value.constant()->integer()}))
    return splat(value.constant()->integer(), value.lanes());
  const Expr wide = cast(value, ElementType::Int64);
  return make_operation(Op::Cast, {clamp(wide, -kLargestRunTimeIndex, kLargestRunTimeIndex)}, type);
}

Expr bitcast(const Expr& value, ElementType type) {
  check(byte_size(value.element()) == byte_size(type), "a bitcast keeps the width");
  return value.element() == type ? value : make_operation(Op::Bitcast, {value}, type);
}

Expr dot_add(const Expr& a, const Expr& b, const Expr& sum) {
  using enum ElementType;
  check(sum.element() == Int32 && (b.element() == Int8 || b.element() == Int16) &&
            (a.element() == b.element() || (a.element() == UInt8 && b.element() == Int8)),
        "a dot product is defined for its operands' types");
  const int group = byte_size(Int32) / byte_size(b.element());
  check(b.lanes() == group * sum.lanes() && (a.lanes() == group || a.lanes() == b.lanes()),
        "a dot product has a group of lanes for each sum");
  return Expr::intern(Operation{Op::DotAdd}, {a, b, sum}, sum.type());
}

Expr pair_sums(const Expr& a, const Expr& b) {
  using enum ElementType;
  const int lanes = std::max(a.lanes(), b.lanes());
  check(a.element() == UInt8 && b.element() == Int8, "pair sums are of UInt8 by Int8");
  check(lanes % 4 == 0 && (a.lanes() == b.lanes() || std::min(a.lanes(), b.lanes()) == 4),
        "the factors of pair sums have equal lanes, or one has four");
  return Expr::intern(Operation{Op::PairSums}, {a, b}, {Int16, lanes / 2});
}

Expr matrix_dot_add(const Expr& a, const Expr& b, const Expr& sum) {
  using enum ElementType;
  check(a.type() == ExprType{Int8, 16} && b.type() == a.type() && sum.type() == ExprType{Int32, 4},
        "a matrix dot product is of 2x8 by 8x2 bytes");
  return Expr::intern(Operation{Op::MatrixDotAdd}, {a, b, sum}, sum.type());
}

Expr lane_bits(const Expr& conditions) {
  check(conditions.element() == ElementType::Bool && conditions.lanes() <= 64,
        "each of the Bools has a bit");
  return Expr::intern(Operation{Op::LaneBits}, {conditions}, {ElementType::UInt64, 1});
}

Expr count_ones(const Expr& bits) { return count_bits(Op::CountOnes, bits); }

Expr trailing_zeros(const Expr& bits) { return count_bits(Op::TrailingZeros, bits); }

Expr splat(const Expr& value, int lanes) {
  if (value.lanes() == lanes) return value;
  check(value.lanes() == 1, "vectors that meet have equal lanes");
  return Expr::intern(Operation{Op::Splat}, {value}, {value.element(), lanes}, value.bounds());
}

Expr ramp(const Expr& base, int lanes, int64_t stride) {
  check(base.type() == ExprType{ElementType::Index, 1}, "a ramp starts at a scalar index");
  if (lanes == 1 || stride == 0) return splat(base, lanes);
  const Interval bounds = hull(base.bounds(), bounds_of(Op::Add, {base, stride * (lanes - 1)}));
  return Expr::intern(Operation{Op::Ramp}, {base, stride}, {ElementType::Index, lanes}, bounds);
}

Expr shuffle(const std::vector<Expr>& sources, std::vector<int> lanes) {
  const ExprType source_type = sources.at(0).type();
  Interval bounds = sources[0].bounds();
  for (const Expr& source : sources) {
    check(source.type() == source_type, "a shuffle's sources have one type");
    bounds = hull(bounds, source.bounds());
  }
  for (int lane : lanes)
    check(0 <= lane && lane < source_type.lanes * std::ssize(sources), "a shuffled lane exists");
  const ExprType type{source_type.element, static_cast<int>(lanes.size())};
  return Expr::intern(Shuffle{std::move(lanes)}, sources, type, bounds);
}

Expr pack(const std::vector<Expr>& scalars) {
  std::vector<int> lanes(scalars.size());
  if (std::ranges::count(scalars, scalars.at(0)) == std::ssize(scalars))
    return splat(scalars[0], std::ssize(lanes));
  std::iota(lanes.begin(), lanes.end(), 0);
  return shuffle(scalars, std::move(lanes));
}

Expr slice(const Expr& vector, int first, int count) {
  if (count == vector.lanes()) return vector;
  if (count == 1) return lane_of(vector, first);
  if (vector.is(Op::Splat)) return splat(vector.operand(0), count);
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return shuffle({vector}, std::move(lanes));
}

Expr lane_of(const Expr& vector, int lane) {
  if (vector.lanes() == 1) return vector;
  if (vector.is(Op::Splat)) return vector.operand(0);
  if (vector.is(Op::Ramp)) return vector.operand(0) + vector.operand(1) * lane;
  if (const auto* picks = vector.as<Shuffle>()) {
    const int width = vector.operand(0).lanes();
    return lane_of(vector.operand(picks->lanes[lane] / width), picks->lanes[lane] % width);
  }
  if (!is_cheaper_per_lane(vector)) return shuffle({vector}, {lane});
  std::vector<Expr> operands;
  for (const Expr& operand : vector.operands()) operands.push_back(lane_of(operand, lane));
  return with_operands(vector, std::move(operands));
}

std::optional<Expr> uniform_value(const Expr& vector) {
  if (vector.lanes() == 1 || vector.is(Op::Splat)) return lane_of(vector, 0);
  return std::nullopt;
}

Expr with_operands(const Expr& original, std::vector<Expr> operands) {
  if (operands == original.operands()) return original;
  if (const auto* read = original.as<Element>())
    return element(read->input, original.element(), std::move(operands));
  if (const auto* picks = original.as<Shuffle>()) return shuffle(operands, picks->lanes);
  switch (const Op op = std::get<Operation>(original.kind()).op) {
    case Op::Cast:
    case Op::Bitcast: return make_operation(op, std::move(operands), original.element());
    case Op::Splat: return splat(operands[0], original.lanes());
    case Op::Ramp: return ramp(operands[0], original.lanes(), operands[1].bounds().min);
    case Op::DotAdd: return dot_add(operands[0], operands[1], operands[2]);
    case Op::PairSums: return pair_sums(operands[0], operands[1]);
    case Op::MatrixDotAdd: return matrix_dot_add(operands[0], operands[1], operands[2]);
    case Op::LaneBits: return lane_bits(operands[0]);
    case Op::CountOnes:
    case Op::TrailingZeros: return count_bits(op, operands[0]);
    default: return operate(op, std::vector<Term>(operands.begin(), operands.end()));
  }
}

std::vector<Expr> post_order(const Expr& root) {
  std::vector<Expr> order;
  std::unordered_set<Expr> seen;
  const auto visit = [&](const auto& self, const Expr& expr) -> void {
    if (!seen.insert(expr).second) return;
    for (const Expr& operand : expr.operands()) self(self, operand);
    order.push_back(expr);
  };
  visit(visit, root);
  return order;
}

Expr rewrite(const Expr& root, const RewriteRule& rule) {
  std::unordered_map<Expr, Expr> rewritten;
  for (const Expr& expr : post_order(root)) {
    std::vector<Expr> operands;
    for (const Expr& operand : expr.operands()) operands.push_back(rewritten.at(operand));
    const std::optional<Expr> replacement = rule(expr, operands);
    rewritten.emplace(expr, replacement ? *replacement : with_operands(expr, std::move(operands)));
  }
  return rewritten.at(root);
}

}  // namespace onnxc
