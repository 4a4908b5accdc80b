#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "ir/match.h"
#include "ir/printer.h"

namespace onnxc {
namespace {

/// Binding is operator precedence. An operand that binds too loosely gets parentheses.
enum class Binding { Logic, Comparison, Sum, Product, Atom };

struct Spelling {
  std::string_view text;
  Binding binding = Binding::Atom;  ///< Atom marks a function call, not an infix operator.
};

Spelling spelling_of(Op op) {
  switch (op) {
    case Op::Add: return {"+", Binding::Sum};
    case Op::Sub: return {"-", Binding::Sum};
    case Op::Mul: return {"*", Binding::Product};
    case Op::Div: return {"/", Binding::Product};
    case Op::Rem: return {"%", Binding::Product};
    case Op::Less: return {"<", Binding::Comparison};
    case Op::LessEqual: return {"<=", Binding::Comparison};
    case Op::Equal: return {"==", Binding::Comparison};
    case Op::And: return {"&", Binding::Logic};
    case Op::Or: return {"|", Binding::Logic};
    case Op::Xor: return {"^", Binding::Logic};
    case Op::Min: return {"min"};
    case Op::Max: return {"max"};
    case Op::MulAdd: return {"mul_add"};
    case Op::Neg: return {"neg"};
    case Op::Abs: return {"abs"};
    case Op::Sqrt: return {"sqrt"};
    case Op::Floor: return {"floor"};
    case Op::Round: return {"round"};
    case Op::Exp: return {"exp"};
    case Op::Log: return {"log"};
    case Op::Tanh: return {"tanh"};
    case Op::Erf: return {"erf"};
    case Op::Pow: return {"pow"};
    case Op::Sin: return {"sin"};
    case Op::Cos: return {"cos"};
    case Op::Atan: return {"atan"};
    case Op::Not: return {"not"};
    case Op::ShiftLeft: return {"shift_left"};
    case Op::ShiftRight: return {"shift_right"};
    case Op::Select: return {"select"};
    case Op::Cast: return {"cast"};
    case Op::Bitcast: return {"bitcast"};
    case Op::Splat: return {"splat"};
    case Op::Ramp: return {"ramp"};
    case Op::DotAdd: return {"dot_add"};
    case Op::PairSums: return {"pair_sums"};
    case Op::MatrixDotAdd: return {"matrix_dot_add"};
    case Op::LaneBits: return {"lane_bits"};
    case Op::CountOnes: return {"count_ones"};
    case Op::TrailingZeros: return {"trailing_zeros"};
  }
  throw InternalError("unknown operation");
}

std::string print_literal(Scalar value, ElementType type) {
  switch (type) {
    case ElementType::Index: return fmt::to_string(value.integer());
    case ElementType::Bool: return value.integer() != 0 ? "true" : "false";
    case ElementType::Float32: return fmt::format("{}f", static_cast<float>(value.floating()));
    case ElementType::Float16:
      return fmt::format("float16({})", static_cast<float>(value.floating()));
    case ElementType::Float64: return fmt::format("float64({})", value.floating());
    case ElementType::UInt64:
      return fmt::format("uint64({})", static_cast<uint64_t>(value.integer()));
    default: return fmt::format("{}({})", to_string(type), value.integer());
  }
}

class ExprPrinter {
 public:
  explicit ExprPrinter(const std::vector<std::string>& input_names) : input_names_(input_names) {}

  std::string print(const Expr& root) {
    const std::vector<Expr> order = post_order(root);
    std::unordered_map<Expr, int> uses;
    for (const Expr& expr : order)
      for (const Expr& operand : expr.operands()) ++uses[operand];

    std::vector<std::string> definitions;
    for (const Expr& expr : order) {
      Text text = spell(expr);
      if (uses[expr] > 1 && !expr.operands().empty()) {
        const std::string name = fmt::format("t{}", definitions.size());
        definitions.push_back(fmt::format("{} = {}", name, text.text));
        text = {name};
      }
      texts_.emplace(expr, std::move(text));
    }
    const std::string& main = texts_.at(root).text;
    return definitions.empty() ? main
                               : fmt::format("{} where {}", main, fmt::join(definitions, ", "));
  }

 private:
  struct Text {
    std::string text;
    Binding binding = Binding::Atom;
  };

  Text spell(const Expr& expr) const {
    return match(
        expr.kind(),
        [&](const Literal& literal) { return Text{print_literal(literal.value, expr.element())}; },
        [&](const Symbol& symbol) { return Text{fmt::format("{}{}", symbol.name, symbol.id)}; },
        [&](const Size& size) {
          return Text{size.atom.as_symbol() != nullptr ? to_string(size.atom)
                                                       : fmt::format("{{{}}}", size.atom)};
        },
        [&](const Element& read) {
          return Text{fmt::format("{}[{}]", input_names_.at(read.input), operand_list(expr))};
        },
        [&](const Shuffle& picks) {
          return Text{
              fmt::format("shuffle<{}>({})", fmt::join(picks.lanes, " "), operand_list(expr))};
        },
        [&](const Operation& operation) { return spell_operation(operation.op, expr); });
  }

  Text spell_operation(Op op, const Expr& expr) const {
    const auto [name, binding] = spelling_of(op);
    if (op == Op::Cast || op == Op::Bitcast)
      return {fmt::format("{}<{}>({})", name, to_string(expr.element()), operand_list(expr))};
    if (op == Op::Splat || op == Op::Ramp)
      return {fmt::format("{}<{}>({})", name, expr.lanes(), operand_list(expr))};
    if (binding == Binding::Atom) return {fmt::format("{}({})", name, operand_list(expr))};

    const Text& left = texts_.at(expr.operand(0));
    const Text& right = texts_.at(expr.operand(1));
    const auto enclosed = [](const Text& text, bool needed) {
      return needed ? "(" + text.text + ")" : text.text;
    };
    return {fmt::format("{} {} {}", enclosed(left, left.binding < binding), name,
                        enclosed(right, right.binding <= binding)),
            binding};
  }

  std::string operand_list(const Expr& expr) const {
    std::vector<std::string_view> operands;
    for (const Expr& operand : expr.operands()) operands.emplace_back(texts_.at(operand).text);
    return fmt::format("{}", fmt::join(operands, ", "));
  }

  const std::vector<std::string>& input_names_;
  std::unordered_map<Expr, Text> texts_;
};

}  // namespace

std::string print(const Expr& expr, const std::vector<std::string>& input_names) {
  return ExprPrinter(input_names).print(expr);
}

}  // namespace onnxc
