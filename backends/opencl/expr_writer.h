#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "backends/opencl/source.h"
#include "ir/scoped_map.h"

namespace onnxc::opencl {

/// Returns a name like "float4". A Bool is an int that holds 0 or 1, or 0 or -1 in a vector.
std::string type_name(ExprType type);

/// Appends the lane count to a name: "to_bits4" for four lanes, and "to_bits" for a scalar.
std::string with_lanes(std::string_view name, int lanes);

/// ExprWriter writes expressions in OpenCL C, and declares a constant for each that is used twice.
///
/// Repeats are known only afterwards, so each kernel is written twice. The first pass starts with
/// an empty `repeated` and fills it.
class ExprWriter {
 public:
  /// A SymbolSpeller returns the text of a symbol or a Size at the current point of the kernel.
  using SymbolSpeller = std::function<std::string(const Expr&)>;

  ExprWriter(Source& source, std::unordered_set<Expr>& repeated, SymbolSpeller spell_symbol)
      : source_(source), repeated_(repeated), spell_symbol_(std::move(spell_symbol)) {}

  std::string write(const Expr& expr) { return emit(expr).text; }
  /// Writes `expr` with parentheses where needed, so that it can be the operand of any operator.
  std::string write_atom(const Expr& expr) { return within(expr, Binding::Atom); }

  /// Runs `body`, then forgets the constants that it declared.
  void in_scope(const std::function<void()>& body) { known_.in_scope(body); }

  /// Hoists addresses and conditions whose symbols are all `is_outside` out of the loop that
  /// `write_loop` writes. Mesa's compiler would recompute them in every iteration.
  void hoisting(const std::function<bool(const Expr& symbol)>& is_outside,
                const std::function<void()>& write_loop);
  /// Runs `body` without hoisting or using outer constants, so it ties up no registers outside.
  void in_rare_branch(const std::function<void()>& body);
  /// Returns whether `expr` would be hoisted out of the loop that is being written.
  bool is_invariant(const Expr& expr);

  const std::set<ElementType>& written_types() const { return written_types_; }

  /// Gives `expr` a constant of its own, so that it is computed once and not inlined into its
  /// users.
  Expr named(const Expr& expr);

 private:
  /// Binding is operator precedence. An operand that binds too loosely gets parentheses.
  enum class Binding { Loose, Sum, Product, Atom };
  struct Text {
    std::string text;
    Binding binding = Binding::Atom;
  };

  struct OpenLoop {
    Source::Gap preheader;
    std::function<bool(const Expr& symbol)> is_outside;
    std::unordered_map<Expr, bool> is_invariant{};
    /// These expressions already have a name in the loop's preheader.
    std::unordered_map<Expr, Text> hoisted{};
  };

  Text emit(const Expr& expr);
  Text hoist(const Expr& expr);
  std::string within(const Expr& expr, Binding least);
  Text spell_shuffle(const Expr& expr, const std::vector<int>& lanes);
  Text spell_operation(Op op, const Expr& expr);
  Text spell_arithmetic(Op op, const Expr& expr);
  Text spell_division(Op op, const Expr& expr);
  Text spell_comparison(const char* sign, const Expr& expr);
  Text spell_dot_add(const Expr& expr);
  Text spell_select(const Expr& expr);
  Text spell_bitcast(const Expr& value, ExprType to);
  Text spell_cast(const Expr& value, ExprType to);
  Text call(const std::string& function, const std::vector<Expr>& arguments);
  Text infix(const Expr& left, const char* sign, const Expr& right, Binding binding);

  Source& source_;
  std::unordered_set<Expr>& repeated_;
  SymbolSpeller spell_symbol_;
  ScopedMap<Text> known_;
  std::set<ElementType> written_types_;
  std::optional<OpenLoop> loop_;
};

}  // namespace onnxc::opencl
