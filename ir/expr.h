#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/scalar.h"
#include "ir/type.h"

namespace onnxc {

/// Operations act lane by lane, on operands of one type unless stated otherwise. Integers wrap.
/// Floats follow IEEE 754, including NaN and infinity, and nothing is reassociated.
enum class Op {
  Add,
  Sub,
  Mul,
  Div,     ///< Integer division rounds toward zero, and x / 0 is 0.
  Rem,     ///< Rem is exact and has the dividend's sign. x % 0 is 0, or NaN for floats.
  Min,     ///< Min is NaN if either operand is.
  Max,     ///< Max is NaN if either operand is.
  MulAdd,  ///< MulAdd is a * b + c, rounded once where the target can do so.
  Neg,
  Abs,

  // The operations of this group take only floats.
  Sqrt,
  Floor,
  Round,  ///< Round gives the nearest integer, with ties to even.
  // MathExpander expands this group and the float Rem, so only PTX's Exp reaches an emitter.
  Exp,
  Log,
  Tanh,
  Erf,
  Pow,
  Sin,
  Cos,
  Atan,

  // Comparisons give a Bool, which is false if an operand is NaN.
  Less,
  LessEqual,
  Equal,

  // The logic operations are bitwise on integers, and logical on Bool.
  And,
  Or,
  Xor,
  Not,
  ShiftLeft,   ///< The count must be below the type's width, for both shifts.
  ShiftRight,  ///< The right shift is arithmetic for signed types.

  Select,  ///< Select is `condition ? a : b`, and evaluates both sides.
  /// Cast converts a value. Float to integer truncates and saturates, and NaN gives 0. A Cast to
  /// Bool is `!= 0`.
  Cast,
  Bitcast,  ///< Bitcast reinterprets the bits as another type of the same width.

  // The remaining operations occur only in kernels.
  Splat,  ///< Splat repeats a scalar in every lane.
  Ramp,   ///< Ramp gives the indices base, base + stride, ..., for a literal stride.
  // The functions `dot_add`, `pair_sums` and `matrix_dot_add` describe these three.
  DotAdd,
  PairSums,
  MatrixDotAdd,
  // The functions of the same names describe these three.
  LaneBits,
  CountOnes,
  TrailingZeros,
};

struct ExprType {
  ElementType element = ElementType::Index;
  int lanes = 1;

  bool operator==(const ExprType&) const = default;
};

/// A Range holds every integer from `least` to `greatest`, both included. Unlike those of an
/// Interval, its ends may be open.
struct Range {
  Extent least;
  Extent greatest;

  static Range below(const Extent& extent) { return {0, extent - 1}; }
  bool operator==(const Range&) const = default;
};

struct Literal {
  Scalar value;
  bool operator==(const Literal&) const = default;
};

/// A Symbol is an immutable value that is bound outside the expression: an axis of a graph node, or
/// a loop counter or loaded value of a kernel.
struct Symbol {
  std::string name;
  int id = 0;  ///< The id is unique within its node or kernel.
  /// `index_symbol` sets this if an end is open. The symbol lies within it wherever it is used.
  std::optional<Range> range = std::nullopt;
  bool operator==(const Symbol&) const = default;
};

/// A Size is the value of one atom of an open extent. It is the same throughout a node or a launch.
struct Size {
  Extent atom;
  bool operator==(const Size&) const = default;
};

struct Operation {
  Op op = Op::Add;
  bool operator==(const Operation&) const = default;
};

/// An Element reads the graph node's input number `input` at the coordinates in its operands.
/// Coordinates outside the tensor read zero, so no index can touch other memory. Kernels have no
/// Elements.
struct Element {
  int input = 0;
  bool operator==(const Element&) const = default;
};

/// A Shuffle picks lanes from its operands laid end to end. It occurs only in kernels.
struct Shuffle {
  std::vector<int> lanes;
  bool operator==(const Shuffle&) const = default;
};

/// An Expr is a pure scalar or vector expression. The graph IR and the kernel IR share it.
///
/// Expressions are immutable and interned: equal ones are the same object, so `==` and hashing take
/// constant time, and common subexpressions are always shared. The functions that build them
/// simplify index arithmetic, and leave all other arithmetic as written.
class Expr {
 public:
  using Kind = std::variant<Literal, Symbol, Operation, Element, Shuffle, Size>;

  /// Returns the expression exactly as given, without simplifying it.
  static Expr intern(Kind kind, std::vector<Expr> operands, ExprType type, Interval bounds = {});

  /// A C++ integer converts to an Index literal.
  template <std::integral T>
  Expr(T index) : Expr(index_literal(index)) {}
  /// An extent converts to an Index too.
  Expr(const Extent& extent);

  const Kind& kind() const;
  const std::vector<Expr>& operands() const;
  const Expr& operand(int position) const { return operands().at(position); }
  ExprType type() const;
  ElementType element() const { return type().element; }
  int lanes() const { return type().lanes; }
  /// Returns an interval that holds the value of every lane of an Index.
  Interval bounds() const;
  /// Returns a range that holds the value of every lane of an Index. It is often tighter than the
  /// bounds if the expression is open.
  Range range() const;
  /// Returns whether the expression has a Size, or a symbol with an open range.
  bool is_open() const;
  /// Returns a scalar Index as an extent, if it is made of nothing but sizes and constants.
  std::optional<Extent> as_extent() const;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&kind());
  }
  bool is(Op op) const;
  /// Returns the value of a literal or a splat of one, and else nothing.
  std::optional<Scalar> constant() const;
  /// Returns whether this is an integer or Bool constant with the given value.
  bool is_integer(int64_t value) const;

  bool operator==(const Expr& other) const = default;
  size_t hash() const { return std::hash<std::shared_ptr<const Node>>{}(node_); }

 private:
  struct Node;
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  static Expr index_literal(int64_t index);

  std::shared_ptr<const Node> node_;
};

/// Coordinates hold one Index for each axis of a tensor.
using Coordinates = std::vector<Expr>;

/// A Term is an operand: an Expr, or a C++ number or an extent, which takes the type of the Expr
/// beside it.
class Term {
 public:
  Term(Expr expr) : value_(std::move(expr)) {}
  Term(Extent extent) : value_(std::move(extent)) {}
  template <std::integral T>
  Term(T value) : value_(Extent(value)) {}
  template <std::floating_point T>
  Term(T value) : value_(static_cast<double>(value)) {}

  const Expr* expr() const { return std::get_if<Expr>(&value_); }
  Expr to_expr(ElementType type_of_number) const;

 private:
  std::variant<Expr, Extent, double> value_;
};

Expr literal(ElementType type, Scalar value);
/// `literal(Float32, 2)` and `literal(Int32, 2)` both mean two.
inline Expr literal(ElementType type, const Term& number) { return number.to_expr(type); }
inline Expr boolean(bool value) { return literal(ElementType::Bool, value); }
Expr symbol(Symbol name, ExprType type, Interval bounds = {});
/// Returns a scalar Index that lies within `range`, and within `bounds` too.
Expr index_symbol(Symbol name, const Range& range, Interval bounds = {});
Expr element(int input, ElementType type, Coordinates coordinates);

/// Builds any operation whose type follows from its operands. Scalars beside vectors are splatted.
Expr operate(Op op, const std::vector<Term>& terms);

inline Expr operator+(const Term& a, const Term& b) { return operate(Op::Add, {a, b}); }
inline Expr operator-(const Term& a, const Term& b) { return operate(Op::Sub, {a, b}); }
inline Expr operator*(const Term& a, const Term& b) { return operate(Op::Mul, {a, b}); }
inline Expr operator/(const Term& a, const Term& b) { return operate(Op::Div, {a, b}); }
inline Expr operator%(const Term& a, const Term& b) { return operate(Op::Rem, {a, b}); }
inline Expr operator<(const Term& a, const Term& b) { return operate(Op::Less, {a, b}); }
inline Expr operator>(const Term& a, const Term& b) { return b < a; }
inline Expr operator<=(const Term& a, const Term& b) { return operate(Op::LessEqual, {a, b}); }
inline Expr operator>=(const Term& a, const Term& b) { return b <= a; }
inline Expr operator&(const Term& a, const Term& b) { return operate(Op::And, {a, b}); }
inline Expr operator|(const Term& a, const Term& b) { return operate(Op::Or, {a, b}); }
inline Expr operator^(const Term& a, const Term& b) { return operate(Op::Xor, {a, b}); }
inline Expr operator<<(const Expr& a, const Term& b) { return operate(Op::ShiftLeft, {a, b}); }
inline Expr operator>>(const Expr& a, const Term& b) { return operate(Op::ShiftRight, {a, b}); }
inline Expr operator-(const Expr& a) { return operate(Op::Neg, {a}); }
inline Expr operator!(const Expr& a) { return operate(Op::Not, {a}); }
inline Expr equal(const Term& a, const Term& b) { return operate(Op::Equal, {a, b}); }
inline Expr is_nan(const Expr& a) { return !equal(a, a); }
inline Expr min(const Term& a, const Term& b) { return operate(Op::Min, {a, b}); }
inline Expr max(const Term& a, const Term& b) { return operate(Op::Max, {a, b}); }
/// If `low` exceeds `high`, the result is `high`.
inline Expr clamp(const Expr& a, const Term& low, const Term& high) {
  return min(max(a, low), high);
}
inline Expr mul_add(const Term& a, const Term& b, const Term& c) {
  return operate(Op::MulAdd, {a, b, c});
}
inline Expr abs(const Expr& a) { return operate(Op::Abs, {a}); }
inline Expr sqrt(const Expr& a) { return operate(Op::Sqrt, {a}); }
inline Expr floor(const Expr& a) { return operate(Op::Floor, {a}); }
inline Expr ceil(const Expr& a) { return -floor(-a); }
inline Expr round(const Expr& a) { return operate(Op::Round, {a}); }
inline Expr exp(const Expr& a) { return operate(Op::Exp, {a}); }
inline Expr log(const Expr& a) { return operate(Op::Log, {a}); }
inline Expr tanh(const Expr& a) { return operate(Op::Tanh, {a}); }
inline Expr erf(const Expr& a) { return operate(Op::Erf, {a}); }
inline Expr sin(const Expr& a) { return operate(Op::Sin, {a}); }
inline Expr cos(const Expr& a) { return operate(Op::Cos, {a}); }
inline Expr atan(const Expr& a) { return operate(Op::Atan, {a}); }
inline Expr pow(const Term& a, const Term& b) { return operate(Op::Pow, {a, b}); }
inline Expr select(const Expr& condition, const Term& a, const Term& b) {
  return operate(Op::Select, {condition, a, b});
}

/// A run-time value cast to Index is clamped to this magnitude, which keeps arithmetic on it from
/// overflowing on any target.
constexpr int64_t kLargestRunTimeIndex = int64_t{1} << 30;

Expr cast(const Expr& value, ElementType type);
Expr bitcast(const Expr& value, ElementType type);

/// Adds to each lane of the Int32 `sum` the exact dot product of 32 bits of `a` with 32 bits of
/// `b`: four lanes of Int8 or UInt8 by four of Int8, or two of Int16 by two of Int16. `a` may have
/// just one such group of lanes, which then serves all.
Expr dot_add(const Expr& a, const Expr& b, const Expr& sum);

/// Multiplies the UInt8 lanes of `a` by the Int8 lanes of `b`, and adds each two neighbouring
/// products in one lane of Int16. The caller must know that those sums fit. Either operand may have
/// just four lanes, which are then repeated. Only CPUs have this.
Expr pair_sums(const Expr& a, const Expr& b);

/// Adds the product of two matrices of Int8 to a 2x2 matrix of Int32, which is in row-major order.
/// `a` holds two rows of eight, and `b` two columns of eight. Only CPUs with i8mm have this.
Expr matrix_dot_add(const Expr& a, const Expr& b, const Expr& sum);

// Only CPUs have the next three.

/// Returns a UInt64 whose bit `i` is lane `i` of the Bools.
Expr lane_bits(const Expr& conditions);
/// Returns, as an Index, how many bits of a UInt64 are set.
Expr count_ones(const Expr& bits);
/// Returns, as an Index, the place of the lowest set bit of a UInt64, or 64 if it has none.
Expr trailing_zeros(const Expr& bits);

/// Repeats a scalar in `lanes` lanes. A value that already has that many is returned unchanged.
Expr splat(const Expr& value, int lanes);
Expr ramp(const Expr& base, int lanes, int64_t stride = 1);
Expr shuffle(const std::vector<Expr>& sources, std::vector<int> lanes);
Expr pack(const std::vector<Expr>& scalars);
/// Returns `count` consecutive lanes, from lane `first` on.
Expr slice(const Expr& vector, int first, int count);
/// Returns one lane as a scalar. Index arithmetic is recomputed on scalars rather than extracted.
Expr lane_of(const Expr& vector, int lane);
/// Returns the scalar that all lanes hold, if the expression's structure shows that there is one.
std::optional<Expr> uniform_value(const Expr& vector);

/// Rebuilds and simplifies `original` with other operands, which may have more lanes.
Expr with_operands(const Expr& original, std::vector<Expr> operands);

/// Lists each distinct subexpression once, operands before their users, so `root` comes last.
std::vector<Expr> post_order(const Expr& root);

/// A RewriteRule is applied bottom-up. It gets each subexpression with its rewritten operands, and
/// returns a replacement, or nothing to keep the operation.
using RewriteRule = std::function<std::optional<Expr>(const Expr&, const std::vector<Expr>&)>;
Expr rewrite(const Expr& root, const RewriteRule& rule);

}  // namespace onnxc

template <>
struct std::hash<onnxc::Expr> {
  size_t operator()(const onnxc::Expr& expr) const { return expr.hash(); }
};
